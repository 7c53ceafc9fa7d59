import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from cyclopts import App

from phasegate.blueprints.hazards.formats import as_text
from phasegate.blueprints.hazards.scan import scan
from phasegate.blueprints.language.loader import load
from phasegate.blueprints.language.schema import json_schema
from phasegate.blueprints.problems import InputError
from support.paths import ROOT

SAMPLES = ROOT.parent / "shared" / "templates"
SHOP = """\
inputs:
  value: {}
  other: {default: x}
steps:
  db:
    template: any.yaml
    parameters: {Value: "${{ inputs.value }}${{ inputs.other }}", Password: very-secret}
  end: {after: [db], ready: [bake: 1]}
"""


@pytest.fixture
def run(capsys):
    app = App(result_action="return_value")
    for name in ("validate", "schema", "render", "graph", "init"):
        app.command(f"phasegate.cli.commands.{name}:{name}", name=name)

    def run(*arguments):
        assert app(arguments, exit_on_error=False) == 0
        return capsys.readouterr().out

    return run


def test_validate_names_the_inputs_that_a_deploy_needs(project, run):
    project.blueprint(SHOP)
    assert "is valid: 2 steps, 1 stack.\nTo deploy it, add -i value=VALUE" in run("validate")
    assert json.loads(run("validate", "--json"))["missing_inputs"] == ["value"]


@pytest.mark.parametrize("value", ["a,b", "a=b", "-x", '["a"]', "", "a b"])
def test_a_flag_overrides_the_file_and_keeps_its_value_whole(project, run, value):
    project.blueprint(SHOP)
    project.write("in.yaml", "value: old\nother: '!'")
    output = run("render", "-i", f"value={value}", "--json", "--inputs", "in.yaml", ".")
    parameters = json.loads(output)["steps"]["db"]["parameters"]
    assert parameters == {"Value": f"{value}!", "Password": "****"}


def test_render(project, run):
    project.blueprint(SHOP)
    assert run("render", "--step", "db") == Path("any.yaml").read_text()
    assert "# Step db: stack shop-db" in run("render")
    with pytest.raises(InputError, match="Did you mean 'db'"):
        run("render", "--step", "dbs")


def test_graph(project, run):
    project.blueprint(SHOP)
    lines = ["flowchart LR", '  s0["db"]', '  s1(["end<br>bake"])', "  s0 --> s1"]
    assert run("graph").splitlines() == lines


def test_the_schema_accepts_what_validate_accepts(project, run):
    file = project.blueprint("""\
        inputs:
          bare:
          n: {type: integer, default: 200, choices: [200, 204]}
          mode: {default: stop}
        on_failure: ${{ inputs.mode }}
        defaults:
        x-common: &common {template: any.yaml}
        steps:
          a:
            <<: *common
            protect: "yes"
            timeout: 900
            tags:
            parameters: {Value: [1, b], Size: 2, Password: {secret: "env:X"}}
            rollout: {Group: {batches: [1, 25%], between: [bake: 60]}}
            ready:
              - http: {url: "http://x", status: "${{ inputs.n }}"}
              - command: [sleep, 1]
              - target_health: Targets
        """)
    load(file, partial=True)
    jsonschema.validate(yaml.safe_load(file.read_text()), json.loads(run("schema")))


@pytest.mark.parametrize("step", [{"templte": "x"}, {"protect": "maybe"}, {"ready": [{"x": 1}]}])
def test_the_schema_refuses_mistakes(step):
    validator = jsonschema.Draft202012Validator(json_schema())
    assert not validator.is_valid({"version": 1, "name": "a", "steps": {"a": step}})


def test_init_wires_templates_together(project, run):
    project.write("my stacks/notes.yaml", "a: b")
    project.write(
        "my stacks/1 Network.template",
        """\
        Parameters: {Host: {Type: String}}
        Resources: {Subnet: {Type: AWS::EC2::Subnet}}
        Outputs: {SubnetId: {Value: !Ref Subnet}}
        """,
    )
    project.write(
        "my stacks/web.yaml",
        """\
        Parameters:
          SubnetID: {Type: String}
          DBPassword: {Type: String, NoEcho: true}
          Size: {Type: String, AllowedValues: ["010", big], Description: "How: big"}
        Resources:
          Role: {Type: AWS::IAM::Role}
          Balancer: {Type: AWS::ElasticLoadBalancing::LoadBalancer}
          Group:
            Type: AWS::AutoScaling::AutoScalingGroup
            Properties: {LoadBalancerNames: [!Ref Balancer]}
        """,
    )
    output = run("init", "my stacks")
    assert "phasegate deploy -i Host=VALUE -i Size=VALUE --sandbox" in output
    web = load("blueprint.yaml", {"Host": "x", "Size": "010"}).steps["web"]
    assert web.parameters["SubnetID"] == "${{ steps.stack-1-network.outputs.SubnetId }}"
    assert web.parameters["DBPassword"].secret == "env:DB_PASSWORD"
    assert web.capabilities == ["CAPABILITY_IAM"]
    assert web.ready[0].gate.load_balancer == "Balancer"


def test_init_wires_a_parameter_that_names_a_parent_stack(project, run):
    for name, export in (("vpc", "VPC"), ("alerts", "Topic")):
        project.write(
            f"{name}.yaml",
            "Resources: {R: {Type: X}}\n"
            f"Outputs: {{Id: {{Value: x, Export: {{Name: !Sub '${{AWS::StackName}}-{export}'}}}}}}",
        )
    project.write(
        "app.yaml",
        """\
        Parameters: {ParentVpc: {Type: String}, ParentZone: {Type: String}}
        Resources:
          R:
            Type: X
            Properties:
              Vpc: {Fn::ImportValue: !Sub '${ParentVpc}-VPC'}
              Zone: {Fn::ImportValue: !Join ['-', [!Ref ParentZone, Zone]]}
        """,
    )
    run("init", "app.yaml", "vpc.yaml", "alerts.yaml", "--name", "shop")
    blueprint = load(".", {"ParentZone": "dns"})
    assert blueprint.steps["app"].parameters == {"ParentVpc": "shop-vpc", "ParentZone": "dns"}
    assert blueprint.needs("app") == {"vpc"}


def test_commands_that_call_no_aws_say_that_a_template_in_s3_was_not_read(project, run):
    project.write("blueprint.yaml", "version: 1\nname: a\nsteps: {b: {template: 's3://bucket/t'}}")
    assert "1 step, 1 stack.\nThe template of b is in S3, and was not checked" in run("validate")
    assert "s3://bucket/t: it is in S3, and was not checked." in as_text(scan([Path()]))
    with pytest.raises(InputError, match="is in S3, and this command does not call AWS"):
        run("render", "--step", "b")


def test_init_never_wires_a_cycle(project, run):
    for own, other in ("AB", "BC", "CA"):
        project.write(
            f"ring/{own}.yaml",
            f"Parameters: {{{other}: {{Type: String}}}}\nResources: {{R: {{Type: X}}}}\n"
            f"Outputs: {{{own}: {{Value: x}}}}",
        )
    run("init", "ring")
    assert list(load(".", partial=True).declared_inputs) == ["A"]


def test_init_never_overwrites(project, run):
    project.write("blueprint.yaml", "mine")
    with pytest.raises(InputError, match="exists already"):
        run("init")
    assert Path("blueprint.yaml").read_text() == "mine"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public templates are not beside the checkout")
def test_init_gives_a_valid_blueprint_for_the_public_templates(project, run):
    files = [file for file in SAMPLES.rglob("*") if file.suffix in (".yaml", ".json", ".template")]
    assert json.loads(run("init", "--json", *map(str, files)))["problems"] == []
    assert len(yaml.safe_load(Path("blueprint.yaml").read_text())["steps"]) == len(files)
