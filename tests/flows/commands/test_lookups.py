"""Values that are looked up, templates in S3 and `steps.NAME.stack`, judged by the cloud."""

import json

import pytest

from phasegate.blueprints.checks.every_environment import load_each
from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.flows.commands.rehearse import rehearse
from phasegate.runtime import clock
from phasegate.tasks.iam.policy import permissions
from support.artifacts import child
from support.plans import (
    HIDDEN,
    TEXT,
    every_format,
    held,
    resource,
    saved,
    setting,
    shown,
    template,
    without_phasegate,
)

HOLDER = template({"Value": TEXT}, Thing=setting({"Ref": "Value"}))
ROLE = "arn:aws:iam::111111111111:role/read"


def holding(value, body=HOLDER, **more):
    return {"template": body, "parameters": {"Value": value}, **more}


def put(site, value, name="/image", kind="String", **where):
    client = site.box.client("ssm", **where)
    client.put_parameter(Name=name, Value=value, Type=kind, Overwrite=True)


def host(site, body, key="app.json"):
    s3 = site.box.client("s3")
    s3.create_bucket(Bucket="hosted")
    s3.put_object(Bucket="hosted", Key=key, Body=body if type(body) is bytes else json.dumps(body))


def refusal(act):
    with pytest.raises(InputError) as caught:
        act()
    return str(caught.value)


def stored_text(site):
    return "".join(path.read_text() for path in site.home.rglob("*") if path.is_file())


def test_an_ssm_typed_parameter_cannot_go_back_and_a_lookup_can(site):
    typed = template(
        {"Value": {"Type": "AWS::SSM::Parameter::Value<String>"}}, **HOLDER["Resources"]
    )
    site.blueprint({"typed": holding("/image", typed), "looked": holding({"ssm": "/image"})})
    for image in ("ami-1", "ami-2"):
        put(site, image)
        site.deployed()
    site.box.client("ssm").delete_parameter(Name="/image")
    put(site, "ami-2")

    assert site.rollback().state == "rolled_back"

    assert (held(site, "typed", "Thing"), held(site, "looked", "Thing")) == ("ami-2", "ami-1")


def test_a_value_is_read_once_and_shown_and_recorded(site):
    put(site, "ami-1")
    site.blueprint({"a": holding({"ssm": "/image"}), "b": holding({"ssm": "/image"}, after=["a"])})
    plans = []

    def confirm(plan):
        plans.append(plan)
        put(site, "ami-2")

    record = site.deployed(confirm=confirm)

    assert [held(site, step, "Thing") for step in "ab"] == ["ami-1", "ami-1"]
    assert len([one for one in site.calls("GetParameter") if one.params["Name"] == "/image"]) == 1
    assert "Value is ami-1, from the SSM parameter /image." in shown(plans[0])
    assert [one.model_dump() for one in record.steps[0].lookups] == [
        {"name": "Value", "source": "the SSM parameter /image", "value": "ami-1"}
    ]


def test_a_new_value_is_a_new_release_and_the_same_one_is_no_change(site):
    site.blueprint({"a": holding({"ssm": "/image"})})
    prints = []
    for image in ("ami-1", "ami-1", "ami-2"):
        put(site, image)
        prints.append(site.deployed().fingerprint)
    assert prints[0] == prints[1] != prints[2]
    assert len(site.operations()) == 2


def test_going_back_and_destroying_need_no_lookup(site):
    site.blueprint({"a": holding({"ssm": "/${{ inputs.which }}"})}, inputs={"which": {}})
    for image in ("ami-1", "ami-2"):
        put(site, image)
        site.deployed({"which": "image"})
    site.box.client("ssm").delete_parameter(Name="/image")

    assert site.rollback().state == "rolled_back"
    assert held(site, "a", "Thing") == "ami-1"
    assert site.destroy().state == "succeeded"
    assert site.stack("a") is None


def test_a_resumed_run_says_that_a_value_has_changed(site):
    site.blueprint({"a": holding({"ssm": "/image"})})
    put(site, "ami-1")
    site.deployed()
    put(site, "ami-2")
    site.kill_in_update("a")
    put(site, "ami-3")

    assert "Value was ami-2 when the run that is resumed began" in shown(site.plan())
    site.deployed()
    assert held(site, "a", "Thing") == "ami-3"
    site.rollback()
    assert held(site, "a", "Thing") == "ami-1"


def test_an_output_of_a_stack_outside_the_blueprint(site):
    without_phasegate(site, "network", template(None, {"VpcId": "vpc-1"}, Thing=setting("x")))
    site.blueprint({"a": holding({"output": {"stack": "network", "name": "VpcId"}})})
    site.deployed()
    assert held(site, "a", "Thing") == "vpc-1"

    site.blueprint({"a": holding({"output": {"stack": "network", "name": "VpcID"}})})
    assert "Did you mean 'VpcId'?" in refusal(site.deploy)


def test_an_output_in_another_account_and_region(site):
    there = site.box.client("cloudformation", "eu-west-1", "111111111111")
    body = template(None, {"VpcId": "vpc-far"}, Thing=setting("x"))
    there.create_stack(StackName="network", TemplateBody=json.dumps(body))
    clock.sleep(5)
    wanted = {"stack": "network", "name": "VpcId", "region": "eu-west-1", "role_arn": ROLE}
    site.blueprint({"a": holding({"output": wanted})})

    site.deployed()

    assert held(site, "a", "Thing") == "vpc-far"
    policies = permissions(load(site.path), None, account="*", region="*").policies
    assert "eu-west-1:111111111111:stack/network/*" in json.dumps(policies[ROLE])
    assert ROLE in json.dumps(policies[None])


@pytest.mark.parametrize(
    "content",
    [b"a: ${{ b }}\nc", b"\xef\xbb\xbfa: ${{ b }}\r\nc\r\n", "a: ${{ b }}\nc\n".encode("utf-16")],
)
def test_a_file_is_text_however_it_was_saved(site, content):
    (site.folder / "settings.txt").write_bytes(content)
    site.blueprint({"a": holding({"file": "settings.txt"})})
    site.deployed()
    assert site.parameters("a") == {"Value": "a: ${{ b }}\nc"}


def test_what_goes_to_a_no_echo_parameter_is_shown_and_stored_nowhere(site):
    put(site, "hunter2-from-ssm")
    site.write("key.txt", "hunter2-from-a-file")
    body = template({"Value": HIDDEN}, Thing=setting("x"))
    site.blueprint({"a": holding({"ssm": "/image"}, body), "b": holding({"file": "key.txt"}, body)})

    plan = site.plan()
    site.deployed()

    assert "hunter2" not in every_format(plan) + site.said() + stored_text(site)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ({"ssm": "/absent"}, "which is not there in us-east-1 of the account 123456789012"),
        ({"ssm": "/secure"}, "Write {secret: 'ssm:/secure'}"),
        ({"ssm": "/long"}, "It must be at most 5 characters long"),
        ({"output": {"stack": "absent", "name": "X"}}, "there is no such stack in us-east-1"),
        ({"output": {"stack": "app-first", "name": "X"}}, "Write ${{ steps.first.outputs.X }}"),
        ({"output": {"stack": "s", "name": "X", "region": "europe"}}, "'region' cannot be"),
        ({"output": {"stack": "s", "nmae": "X"}}, "Did you mean 'name'?"),
        ({"output": "network.VpcId"}, "'output' takes a mapping"),
        ({"ssm": "/written"}, "The step 'first' writes /written"),
        ({"ssm": "/a", "file": "b"}, "A lookup names one of"),
        ({"ssm": ""}, "A lookup names one of"),
        ({"ssm": "/${{ steps.first.outputs.X }}"}, "must be known before the run starts"),
        ({"file": "absent.txt"}, "There is no file at"),
    ],
)
def test_a_bad_lookup_is_refused_at_its_line_with_nothing_changed(site, value, said):
    put(site, "sssh", "/secure", "SecureString")
    put(site, "far too long", "/long")
    first = template(None, {"X": "x"}, Thing=setting("x", Name="/written"))
    short = template({"Value": TEXT | {"MaxLength": 5}}, Thing=setting("x"))
    site.blueprint({"first": {"template": first}, "a": holding(value, short)})

    message = refusal(site.deploy)

    assert said in message
    assert message.startswith(f"{site.path}:") and "\n" not in message and "sssh" not in message
    assert site.operations() == []


def test_only_does_not_need_another_steps_lookup(site):
    site.blueprint({"a": holding("plain"), "b": holding({"ssm": "/absent"})})
    site.deployed(only=["a"])
    assert (held(site, "a", "Thing"), site.stack("b")) == ("plain", None)


def test_a_private_sandbox_makes_up_what_it_lacks_and_says_so(site):
    body = template({"Value": {"Type": "AWS::EC2::Image::Id"}}, Thing=setting("x"))
    site.scenario(existing={"outputs": {"network": {"VpcId": "vpc-given"}}})
    output = {"output": {"stack": "network", "name": "VpcId"}}
    site.blueprint({"a": holding({"ssm": "/absent"}, body), "b": holding(output)})

    record = site.deployed(sandboxed=True)

    assert site.parameters("a")["Value"].startswith("ami-")
    assert site.parameters("b") == {"Value": "vpc-given"}
    assert [one.step for one in record.remarks if "made up" in one.text] == ["a"]


@pytest.mark.real_time
def test_an_action_takes_a_lookup(site):
    put(site, "ami-1")
    action = {"command": ["sh", "-c", 'echo "$IMAGE" > seen'], "env": {"IMAGE": {"ssm": "/image"}}}
    site.blueprint({"a": {"run": [action]}})
    site.deployed()
    assert (site.folder / "seen").read_text() == "ami-1\n"


@pytest.mark.parametrize("what", ["ssm", "file", "template"])
def test_a_saved_plan_is_stale_once_what_it_read_has_changed(site, what):
    put(site, "ami-1")
    site.write("value.txt", "1")
    host(site, HOLDER)
    steps = {"a": holding({"ssm": "/image"}), "b": holding({"file": "value.txt"})}
    site.blueprint(steps | {"c": holding("1", "s3://hosted/app.json")})
    plan = saved(site)
    {
        "ssm": lambda: put(site, "ami-2"),
        "file": lambda: site.write("value.txt", "2"),
        "template": lambda: host(site, HOLDER | {"Description": "Another"}),
    }[what]()

    assert "The plan is stale" in refusal(lambda: site.deploy(saved_plan=plan))
    assert site.operations() == []


@pytest.mark.parametrize(
    "address",
    [
        "s3://hosted/my app.json",
        "https://hosted.s3.amazonaws.com/my%20app.json",
        "https://hosted.s3.us-east-1.amazonaws.com/my%20app.json",
        "https://s3-us-east-1.amazonaws.com/hosted/my%20app.json",
    ],
)
def test_a_template_in_s3_is_read_once_and_rolled_back_without_it(site, address):
    def version(text):
        host(site, template(None, {"Version": text}, Thing=setting(text)), "my app.json")

    reader = holding("${{ steps.a.outputs.Version }}")
    site.blueprint({"a": {"template": address}, "b": reader})
    version("1")
    site.deployed()
    version("2")
    site.deployed(confirm=lambda plan: version("3"))
    assert [held(site, step, "Thing") for step in "ab"] == ["2", "2"]
    site.box.client("s3").delete_object(Bucket="hosted", Key="my app.json")

    assert [one.status for one in site.status().steps] == ["UPDATE_COMPLETE"] * 2
    assert site.rollback().state == "rolled_back"
    assert [held(site, step, "Thing") for step in "ab"] == ["1", "1"]
    assert site.destroy().state == "succeeded"


def test_a_template_in_s3_takes_bootstrap_and_is_checked_once_it_is_read(site):
    server = resource("EC2::Instance", ImageId={"Ref": "Value"})
    host(site, template({"Value": TEXT}, Server=server))
    site.write("run.sh", "true\n")
    more = {"bootstrap": {"Server": {"configure": "run.sh"}}, "capabilities": ["CAPABILITY_IAM"]}
    for image in ("ami-1", "ami-2"):
        site.blueprint({"a": holding(image, "s3://hosted/app.json", **more)})
        site.deployed()
    assert "s3:::hosted/app.json" in str(
        permissions(load(site.path), None, account="*", region="*")
    )
    assert site.rollback().state == "rolled_back"
    assert site.parameters("a")["Value"] == "ami-1"
    assert site.destroy().state == "succeeded"
    assert site.box.client("ssm").describe_parameters()["Parameters"] == []

    site.blueprint({"a": {"template": "s3://hosted/app.json", "parameters": {"Vlaue": "1"}}})
    assert "has no parameter 'Vlaue'. Did you mean 'Value'?" in refusal(site.deploy)


@pytest.mark.parametrize(
    ("address", "body", "said"),
    [
        ("s3://hosted/absent.json", HOLDER, "which is not there"),
        ("s3://hosted/app.json", b"#" * (2 << 20), "over CloudFormation's 1 MB"),
        ("s3://hosted/app.json", b"[1]", "s3://hosted/app.json:1: This is not a CloudFormation"),
        ("https://example.com/app.json", HOLDER, "This is no address in S3"),
        ("https://hosted.s3.amazonaws.com/app.json?X-Amz-Signature=abc", HOLDER, "no address in"),
        (
            "s3://hosted/app.json",
            template(Function=resource("Lambda::Function", Code="/etc")),
            "a template in S3 has no local files",
        ),
    ],
    ids=["absent", "huge", "no template", "elsewhere", "presigned", "local path"],
)
def test_a_bad_template_in_s3_is_refused(site, address, body, said):
    host(site, body)
    site.blueprint({"a": {"template": address}})
    assert said in refusal(site.deploy)
    assert site.operations() == []


def test_a_stacks_name_orders_the_steps_and_is_the_copys_own_in_a_rehearsal(site):
    export = {"Value": "vpc-1", "Export": {"Name": {"Fn::Sub": "${AWS::StackName}-Vpc"}}}
    importer = template({"Value": TEXT}, Thing=setting({"Fn::ImportValue": {"Ref": "Value"}}))
    site.scenario(resource_time={"app-net": 30, "default": 1})
    site.blueprint(
        {
            "web": holding("${{ steps.net.stack }}-Vpc", importer),
            "both": holding("${{ steps.net.stack }}/${{ steps.net.outputs.Vpc }}"),
            "net": {"template": template(None, {"Vpc": export}, Thing=setting("x"))},
        }
    )

    site.deployed()
    record = rehearse(load(site.path), site.options())

    assert (held(site, "web", "Thing"), held(site, "both", "Thing")) == ("vpc-1", "app-net/vpc-1")
    assert record.state == "succeeded", record.message
    copy = next(step.stack for step in record.steps if step.name == "net")
    sent = [
        call.params for call in site.calls("CreateChangeSet") if "-dr-" in call.params["StackName"]
    ]
    values = {one["ParameterValue"] for call in sent for one in call.get("Parameters", [])}
    assert values == {f"{copy}-Vpc", f"{copy}/vpc-1"}


def test_a_step_with_no_stack_has_no_name_of_one(site):
    site.blueprint({"gate": {"ready": [{"bake": "PT1S"}]}, "a": holding("${{ steps.gate.stack }}")})
    assert "Step 'gate' has no template, so it has no stack." in refusal(site.deploy)


def test_a_rehearsal_looks_up_in_its_own_region_and_refuses_an_outside_stack(site):
    put(site, "ami-west", region="us-west-2")
    site.scenario(existing={"outputs": {"network": {"VpcId": "vpc-1"}}})
    steps = {"a": holding({"ssm": "/image"})}
    site.blueprint(steps, rehearsal={"region": "us-west-2"})
    record = rehearse(load(site.path), site.options())
    assert (record.state, site.calls("GetParameter")[0].region) == ("succeeded", "us-west-2")

    steps["b"] = holding({"output": {"stack": "network", "name": "VpcId"}})
    site.blueprint(steps, rehearsal={"region": "us-west-2"})
    message = refusal(lambda: rehearse(load(site.path), site.options()))
    assert "It reads an output of the stack network, which is not in the copy." in message


def nesting(site, inner, where):
    """A template that passes its Value two templates down, to `inner`."""
    passing = {"Value": {"Ref": "Value"}}
    address = "inner.yaml" if where == "local" else "https://hosted.s3.amazonaws.com/inner.json"
    site.write("inner.yaml", inner)
    host(site, inner, "inner.json")
    site.write("middle.yaml", template({"Value": TEXT}, Inner=child(address, **passing)))
    return template({"Value": TEXT}, Middle=child("middle.yaml", **passing))


@pytest.mark.parametrize("address", ["s3://hosted/app.json", "absent.yaml"])
def test_an_input_for_a_skipped_step_whose_template_is_unread_is_not_stored(site, address):
    host(site, template({"Value": HIDDEN, "Image": TEXT}, Thing=setting("x")))
    given = {"Value": "${{ inputs.key }}", "Image": "${{ inputs.image }}"}
    skipped = {"template": address, "parameters": given, "when": False}
    steps = {"a": holding("${{ inputs.image }}"), "b": skipped}
    site.blueprint(steps, inputs={"key": {}, "image": {}})
    inputs = {"key": "hunter2-skipped", "image": "ami-1"}

    plan = saved(site, inputs)
    record = site.deployed(inputs)

    assert record.inputs == {"key": "****", "image": "ami-1"}
    assert "hunter2" not in stored_text(site) + site.said() + str(plan)


@pytest.mark.parametrize("where", ["local", "hosted"])
def test_a_lookup_of_what_a_nested_template_writes_is_refused(site, where):
    writer = nesting(
        site, template({"Value": TEXT}, Thing=setting("x", Name={"Ref": "Value"})), where
    )
    site.blueprint({"w": holding("/written", writer)})
    put(site, "stale", "/written")
    site.blueprint(
        {"w": holding("/written", writer), "a": holding({"ssm": "/written"}, after=["w"])}
    )

    assert "The step 'w' writes /written" in refusal(site.deploy)
    assert site.operations() == []


def test_only_a_command_that_deploys_or_checks_needs_a_file(site):
    site.blueprint({"a": holding({"file": "value.txt"})})
    for value in "12":
        site.write("value.txt", value)
        site.deployed()
    (site.folder / "value.txt").unlink()

    assert "There is no file at" in refusal(site.deploy)
    assert "There is no file at" in refusal(lambda: load_each(site.path, {}))
    assert [one.status for one in site.status().steps] == ["UPDATE_COMPLETE"]
    assert site.rollback().state == "rolled_back"
    assert held(site, "a", "Thing") == "1"
    assert (site.destroy().state, site.stack("a")) == ("succeeded", None)


@pytest.mark.parametrize("where", ["local", "hosted"])
def test_a_lookup_for_a_nested_no_echo_parameter_is_not_shown_and_goes_back(site, where):
    body = nesting(site, template({"Value": HIDDEN}, Thing=setting("x")), where)
    site.blueprint({"a": holding({"ssm": "/image"}, body)})
    for value in ("hunter2-first", "hunter2-second"):
        put(site, value)
        plan, record = site.plan(), site.deployed()
        assert "hunter2" not in every_format(plan) + site.said() + str(record.steps[0].lookups)
        assert "is not NoEcho itself" in shown(plan)

    site.rollback()
    assert site.parameters("a") == {"Value": "hunter2-first"}


@pytest.mark.parametrize("unread", ["templates", "lookup"])
def test_a_destroy_with_no_record_takes_the_order_from_the_stacks(site, unread):
    export = {"V": {"Value": "v", "Export": {"Name": "shared"}}}
    net = template(None, export, Thing=setting("x"))
    web = template({"Value": TEXT}, Thing=setting({"Fn::ImportValue": {"Ref": "Value"}}))
    steps = {"web": holding({"ssm": "/image"}, web), "net": {"template": net}}
    if unread == "templates":
        host(site, net, "net.json")
        host(site, web, "web.json")
        steps = {
            "web": holding("shared", "s3://hosted/web.json"),
            "net": {"template": "s3://hosted/net.json"},
        }
    put(site, "shared")
    site.scenario(resource_time={"default": 5})
    site.blueprint(steps)
    site.deployed()
    site.lose_state()
    host(site, b"", "web.json")

    assert site.destroy().state == "succeeded"
    assert (site.stack("web"), site.stack("net")) == (None, None)


def test_only_does_not_need_another_steps_template(site):
    site.blueprint({"a": holding("plain"), "b": holding({"ssm": "/x"}, "s3://hosted/absent.json")})
    record = site.deployed(only=["a"], saved_plan=saved(site, only=["a"]))
    assert (held(site, "a", "Thing"), site.stack("b")) == ("plain", None)
    assert "absent.json cannot be read" in str(record.remarks)
    assert "which is not there" in refusal(lambda: site.deploy(only=["b"]))


def test_a_value_that_the_sandbox_cannot_make_up_is_asked_of_a_scenario(site):
    body = template({"Value": TEXT | {"AllowedPattern": "vpc-.+"}}, Thing=setting("x"))
    site.blueprint({"a": holding({"ssm": "/vpc"}, body)})
    assert "`existing.parameters` in a --scenario" in refusal(lambda: site.deploy(sandboxed=True))


def test_a_rehearsal_masks_what_a_skipped_step_gives_to_no_echo(site):
    hidden = template({"Value": HIDDEN}, Thing=setting("x"))
    steps = {"a": holding("plain"), "b": holding("${{ inputs.key }}", hidden, when=False)}
    site.blueprint(steps, inputs={"key": {}})
    record = rehearse(load(site.path, {"key": "hunter2-skipped"}), site.options())
    assert record.state == "succeeded" and "hunter2" not in stored_text(site)
