"""What callers may and may not decide through a served blueprint's inputs."""

import json
import subprocess

import jsonschema
import pytest
import yaml

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.deployments.forms import parameter_schema
from phasegate.deployments.local_server import check_binding
from phasegate.deployments.offers import read_offer, read_offers
from phasegate.deployments.promotion_offer import promoted_release, with_promotions
from phasegate.flows.commands.deploy import deploy
from support.paths import ROOT
from support.stacks import SERVER, VALUE
from support.tools import system_program
from support.virtual_site import VirtualSite

EXAMPLE = ROOT / "deployments" / "example"
X = "${{ inputs.x }}"
ROLE = f"arn:aws:iam::123456789012:role/{X}"
WORD = {"default": "one", "pattern": "[a-z]+"}


def using(text, **parameter):
    thing = {"Type": "AWS::SSM::Parameter", "Properties": {"Type": "String", "Value": text}}
    return {"Parameters": {"Value": {"Type": "String", **parameter}}, "Resources": {"T": thing}}


FILES = {
    "one.yaml": VALUE,
    "server.yaml": SERVER,
    "one.sh": "true\n",
    "sub.yaml": using({"Fn::Sub": "{{resolve:secretsmanager:${Value}}}"}),
    "join.yaml": using({"Fn::Join": ["", ["{{resolve:ssm:", {"Ref": "Value"}, "}}"]]}),
    "beside.yaml": using({"Fn::Sub": "${Value} {{resolve:ssm:/fixed}}"}),
    "hidden.yaml": using({"Ref": "Value"}, NoEcho=True),
    "include.yaml.j2": "{% set name = inputs.x ~ '.yaml' %}{% include name %}",
    "outer.yaml.j2": "{% include 'named.yaml.j2' %}",
    "named.yaml.j2": yaml.safe_dump(using("{{resolve:ssm:/{{ inputs.x }}}}")),
    "plain.yaml.j2": yaml.safe_dump(using("{{ inputs.x }} {{resolve:ssm:/fixed}}")),
}


@pytest.fixture
def write(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_text(content if type(content) is str else yaml.safe_dump(content))

    def write(step, x=WORD, **top):
        steps = {"a": {"template": "one.yaml"} | step}
        document = {"version": 1, "name": "app", "inputs": {"x": x}, "steps": steps} | top
        (tmp_path / "blueprint.yaml").write_text(yaml.safe_dump(document))
        return tmp_path / "blueprint.yaml"

    return write


def fed(template, value=X):
    return {"template": template, "parameters": {"Value": value}}


def command(*run, **more):
    return {"ready": [{"command": {"run": list(run), **more}}]}


def booting(**bootstrap):
    server = {"template": "server.yaml", "parameters": {"Image": "ami-12345678"}}
    return server | {"capabilities": ["CAPABILITY_IAM"], "bootstrap": {"Server": bootstrap}}


@pytest.mark.parametrize(
    ("step", "top", "chosen"),
    [
        ({"template": f"{X}.yaml"}, {}, "a file"),
        ({"template": "${{ inputs['x'] }}.yaml"}, {}, "a file"),
        ({"template": "${{ inputs.get('x') }}.yaml"}, {}, "a file"),
        (booting(boot=f"{X}.sh"), {}, "a file"),
        (booting(configure="one.sh", env={"A": {"secret": f"ssm:/{X}"}}), {}, "a secret"),
        ({"template": "include.yaml.j2"}, {}, "a file or a secret"),
        (fed("outer.yaml.j2", "v"), {}, "a file or a secret"),
        (command(X), {}, "a command"),
        ({"run": [{"command": ["sh", "-c", X]}]}, {}, "a command"),
        ({"run": [{"command": ["./up.sh"], "undo": [X]}]}, {}, "a command"),
        ({"run": [{"command": ["./up.sh"], "env": {"PATH": X}}]}, {}, "what a command loads"),
        ({"run": [{"command": ["./up.sh"], "env": {"A": {"secret": f"env:{X}"}}}]}, {}, "a secret"),
        (command("sh", "-c", X), {}, "a command"),
        ({"ready": [{"command": ["env", X]}]}, {}, "a command"),
        (command("./check.sh", env={"PATH": X}), {}, "what a command loads"),
        (fed("hidden.yaml", {"secret": f"env:{X}"}), {}, "a secret"),
        ({"parameters": {"Value": "{{resolve:ssm:/" + X + "}}"}}, {}, "a secret"),
        (fed("sub.yaml"), {}, "a secret"),
        (fed("join.yaml"), {}, "a secret"),
        ({"role_arn": ROLE}, {}, "a role"),
        ({}, {"defaults": {"service_role": ROLE}}, "a role"),
        ({}, {"rehearsal": {"role_arn": ROLE}}, "a role"),
        ({}, {"state": f"s3://bucket-{X}/state"}, "a bucket"),
    ],
)
def test_an_input_that_chooses_more_than_a_value_needs_choices(write, step, top, chosen):
    path = write(step, **top)
    assert load(path).steps  # at a terminal, the user could do all of this anyway
    with pytest.raises(InputError, match=rf"blueprint.yaml:\d+: The input 'x' lets .* {chosen}"):
        read_offers([path], {})
    assert read_offers([path], {"x": "one"})
    assert read_offers([write(step, {"choices": ["one"], "default": "one"}, **top)], {})


@pytest.mark.parametrize(
    "step",
    [
        fed("one.yaml"),
        fed("beside.yaml"),
        fed("plain.yaml.j2", "v"),
        {"stack": f"app-{X}", "tags": {"secret": X}},
        command("./check.sh", X),
        {"run": [{"command": ["./up.sh", X], "undo": ["./down.sh", X], "once_per": X}]},
        command("sh", "check.sh", env={"ENV": X, "GIT_SHA": X, "AWS_REGION": X}),
        {"ready": [{"http": f"https://{X}.example.com/"}]},
    ],
)
def test_an_input_that_stays_a_value_is_served(write, step):
    assert read_offers([write(step)], {})[0].name == "app"


@pytest.mark.parametrize("step", [command("./check.sh", X), {"ready": [{"http": f"http://{X}/"}]}])
def test_arguments_and_addresses_need_at_least_a_pattern(write, step):
    with pytest.raises(InputError, match="lets callers choose"):
        read_offers([write(step, {"default": "one"})], {})


@pytest.mark.parametrize(
    "code", ["src", "{{ inputs.x }}", "{% set x = inputs.x %}{{ 'src' if x == 'one' else x }}"]
)
def test_a_caller_cannot_choose_a_path_to_upload(write, tmp_path, code):
    (tmp_path / "own.yaml.j2").write_text(
        "Resources:\n  Own:\n    Type: AWS::Lambda::Function\n    Properties:\n"
        f"      Code: {code}\n      Description: {{{{ inputs.x }}}}\n"
    )
    path = write({"template": "own.yaml.j2"}, {"default": "one"})
    if code == "src":
        assert read_offers([path], {})[0].blueprint_for("deploy", {"x": ".."})
    else:
        with pytest.raises(InputError, match="Code is a local path that callers could choose"):
            read_offers([path], {})[0].blueprint_for("deploy", {"x": ".."})


@pytest.mark.parametrize(
    "lookup", [{"file": X}, {"ssm": f"/app/{X}"}, {"output": {"stack": X, "name": "Id"}}]
)
def test_a_caller_cannot_choose_what_is_looked_up(write, lookup):
    for step in (
        fed("plain.yaml.j2", lookup),
        {"run": [{"command": ["./up.sh"], "env": {"VALUE": lookup}}]},
    ):
        with pytest.raises(InputError, match="lets callers choose"):
            read_offers([write(step, {"pattern": "[a-z]+"})], {})


def test_an_input_cannot_feed_a_no_echo_parameter(write):
    path = write(fed("hidden.yaml") | {"stack": f"app-{X}"}, {})
    with pytest.raises(InputError, match="stores inputs in clear"):
        read_offers([path], {})


@pytest.mark.parametrize("text", ["{{resolve:secretsmanager:db}}", "a{", "resolve:ssm:/a}}"])
def test_a_dynamic_reference_is_refused_whole_or_in_pieces(write, text):
    path = write(fed("one.yaml"), {})
    assert load(path, {"x": text}).steps["a"].parameters["Value"] == text
    (offer,) = read_offers([path], {})
    with pytest.raises(InputError, match="dynamic reference"):
        offer.blueprint_for("deploy", {"x": text})
    assert offer.blueprint_for("deploy", {"x": '{"a": {"b": 1}}'})


def test_a_blueprint_edited_while_it_is_served_is_vetted_again(write):
    (offer,) = read_offers([write({})], {})
    write(command(X))
    with pytest.raises(InputError, match="choose a command"):
        offer.blueprint_for("deploy", {})


def test_a_fixed_input_binds_callers_but_stays_out_of_the_rehearsal():
    (offer,) = read_offers([EXAMPLE], {"env": "prod"})
    image = {"image": "ami-12345678"}
    assert offer.blueprint_for("deploy", image).steps["web"].stack == "storefront-prod-web"
    assert offer.blueprint_for("rehearse", {}).inputs["env"] == "drill"
    with pytest.raises(InputError, match="'env' is fixed"):
        offer.blueprint_for("deploy", image | {"env": "staging"})
    for flow in ("rollback", "rehearse"):
        jsonschema.validate({}, parameter_schema(offer, flow))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({}, parameter_schema(offer, "deploy"))


def test_a_form_has_true_defaults_and_choices(write):
    size = {"type": "integer", "choices": [1, 2], "default": 1}
    top = {"inputs": {"x": WORD, "size": size}, "rehearsal": {"inputs": {"x": "drill"}}}
    (offer,) = read_offers([write({"stack": f"app-{X}"}, **top)], {})

    def form(flow):
        return parameter_schema(offer, flow)["properties"]["inputs"]

    assert form("deploy")["properties"]["x"]["description"] == "Default: one"
    assert form("rehearse")["properties"]["x"]["description"] == "Default: drill"
    takes = jsonschema.Draft202012Validator(form("deploy")).is_valid
    assert [takes({"size": one}) for one in (2, "2", 3, "3")] == [True, True, False, False]
    assert list(form("rollback")["properties"]) == ["x"]
    takes = jsonschema.Draft202012Validator(form("rollback")).is_valid
    assert takes({"size": 2}) and not takes({"sizes": 2})


def test_a_required_input_may_name_the_stacks(write):
    (offer,) = read_offers([write({"stack": f"app-{X}"}, {"pattern": "[a-z]+"})], {})
    assert offer.blueprint_for("deploy", {"x": "prod"}).steps["a"].stack == "app-prod"


@pytest.mark.parametrize(
    ("step", "top", "fixed", "said"),
    [
        ({"template": "gone.yaml"}, {}, {}, "no template"),
        ({}, {}, {"y": "1"}, "No blueprint declares the input 'y'"),
        ({}, {}, {"x": "UP"}, "must match"),
        ({}, {"name": f"app-{X}"}, {}, "-i x=VALUE"),
        ({}, {"inputs": {"x": "bare"}}, {}, "An input is a mapping"),
        ({}, {"inputs": {"x": {}}, "rehearsal": {"schedule": {"cron": "@daily"}}}, {}, "no caller"),
    ],
)
def test_a_faulty_blueprint_is_not_served(write, step, top, fixed, said):
    with pytest.raises(InputError, match=said):
        read_offers([write(step, **top)], fixed)


def test_two_blueprints_cannot_share_a_name(write):
    with pytest.raises(InputError, match="named 'app' too"):
        read_offers([write({}), write({})], {})


def test_binding_beyond_loopback_needs_an_auth_string():
    for host in ("0.0.0.0", "::", "", "deploy.example.com"):
        with pytest.raises(InputError, match="PREFECT_API_AUTH_STRING"):
            check_binding(host, None)
        check_binding(host, "user:password")
    for host in ("127.0.0.1", "::1", "localhost"):
        check_binding(host, None)


def test_workers_need_shared_state_and_a_blueprint_that_git_has(write, tmp_path):
    from phasegate.deployments.placement import place_on_pool

    with pytest.raises(InputError, match="state: s3://"):
        place_on_pool(read_offers([write({})], {})[0], "pool", None, None)
    (offer,) = read_offers([write({}, state="s3://bucket/state")], {})
    with pytest.raises(InputError, match="credentials") as refused:
        place_on_pool(offer, "pool", "https://t0ken@git.example.com/app.git", None)
    assert "t0ken" not in str(refused.value)
    git = system_program("git")
    subprocess.run([git, "init", "-q"], cwd=tmp_path, check=True)
    with pytest.raises(InputError, match="does not track"):
        place_on_pool(offer, "pool", "git@git.example.com:app.git", None)
    subprocess.run([git, "add", "."], cwd=tmp_path, check=True)
    placed = place_on_pool(offer, "pool", "git@git.example.com:app.git", "v1")
    assert placed.blueprint == "blueprint.yaml"


@pytest.mark.parametrize(
    ("file", "said"),
    [("sub.yaml", "lets callers choose a secret"), ("hidden.yaml", "feeds the NoEcho parameter")],
)
def test_a_template_in_s3_is_guarded_once_a_run_has_read_it(tmp_path, file, said):
    with VirtualSite(tmp_path) as site:
        s3 = site.box.client("s3")
        s3.create_bucket(Bucket="hosted")
        site.blueprint({"a": fed("s3://hosted/app.json")}, inputs={"x": WORD})

        def served(body):
            s3.put_object(Bucket="hosted", Key="app.json", Body=json.dumps(body))
            blueprint = read_offer(site.path, {}, None).blueprint_for("deploy", {"x": "two"})
            return deploy(blueprint, site.options())

        with pytest.raises(InputError, match=said):
            served(FILES[file])
        assert site.operations() == []
        assert served(using({"Ref": "Value"})).state == "succeeded"


def staged(write, *gates):
    path = write({})
    document = yaml.safe_load(path.read_text()) | {
        "inputs": {"x": {}, "size": {"default": "1"}},
        "environments": {"one": {}, "two": {"inputs": {"size": "2"}}},
        "waves": [{"environments": ["one"]}, {"environments": ["two"], "before": list(gates)}],
    }
    path.write_text(yaml.safe_dump(document))
    return path


@pytest.mark.parametrize("gate", [{"command": ["sh", "-c", X]}, {"http": f"https://{X}/"}])
def test_a_caller_cannot_choose_the_command_or_address_of_a_waves_gate(write, gate):
    with pytest.raises(InputError, match="lets callers choose"):
        read_offers([staged(write, gate)], {})


def test_a_promotions_caller_cannot_set_what_any_environment_sets(write):
    path = staged(write)
    *_, offer = with_promotions(read_offers([path], {}))
    assert list(parameter_schema(offer, "promote")["properties"]["inputs"]["properties"]) == ["x"]
    with pytest.raises(InputError, match="'size' is fixed"):
        promoted_release(path, {"phasegate.fixed-inputs": "{}"}, {"x": "1", "size": "9"})
