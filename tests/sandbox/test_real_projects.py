"""What real projects need of the sandbox: SAM, objects in S3, and ids of the real shape."""

import re

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.sandbox import load_scenario
from phasegate.sandbox.cloudformation import serverless
from support.artifacts import child
from support.plans import held, resource, setting, template
from support.virtual_site import VirtualSite

SAM = {"Transform": "AWS::Serverless-2016-10-31"}
CAPABLE = {"capabilities": ["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"]}


@pytest.fixture
def site(tmp_path):
    with VirtualSite(tmp_path) as site:
        yield site


def write_api(site, **more):
    """Its output uses a resource that only SAM's expansion has."""
    site.write("src/main.py", "pass\n")
    events = {"Get": {"Type": "Api", "Properties": {"Path": "/", "Method": "get"}}}
    properties = {"CodeUri": "src", "Handler": "main.go", "Runtime": "python3.13", "Events": events}
    function = resource("Serverless::Function", **properties | more)
    body = SAM | template(None, {"Api": {"Ref": "ServerlessRestApi"}}, Function=function)
    site.blueprint({"a": {"template": body, **CAPABLE}})


def test_sam_is_expanded_and_a_second_deploy_changes_nothing(site):
    write_api(site)
    site.deployed()
    site.deployed()
    assert re.fullmatch(r"[a-z0-9]{10}", site.outputs("a")["Api"])
    assert site.physical_id("a", "FunctionRole")
    assert len(site.operations()) == 1


def test_what_sam_refuses_is_refused(site):
    write_api(site, Hanlder="main.go")
    assert "property Hanlder not defined" in site.deploy().message


def test_without_the_translator_the_failure_says_how_to_get_it(site, monkeypatch):
    monkeypatch.setattr(serverless, "can_expand", lambda: False)
    write_api(site)
    assert "Install phasegate[sam]" in site.deploy().message


def test_an_application_is_nested_if_it_is_local_and_a_stand_in_if_it_is_published(site):
    site.write("inner.yaml", template(Table=resource("DynamoDB::Table")))
    published = {"ApplicationId": "arn:aws:serverlessrepo:us-east-1:1:applications/x"}
    applications = {
        "Local": resource("Serverless::Application", Location="inner.yaml"),
        "Far": resource("Serverless::Application", Location=published | {"SemanticVersion": "1"}),
    }
    site.blueprint({"a": {"template": SAM | template(**applications), **CAPABLE}})
    site.deployed()
    assert {one.type for one in site.box.stand_ins} == {
        "AWS::DynamoDB::Table",
        "AWS::Serverless::Application",
    }

    site.write("inner.yaml", template(Thing=setting("x")))
    with pytest.raises(InputError, match=r"Local\.Table"):
        site.deploy()


def test_a_scenario_puts_texts_files_and_folders_in_s3(site):
    site.write("quickstart/parts/inner.yaml", template(Thing=setting("x")))
    nested = child("https://shared.s3.amazonaws.com/v1/parts/inner.yaml")
    site.write("root.yaml", template(Inner=nested))
    objects = {
        "s3://shared/v1/": {"file": "quickstart"},
        "s3://shared/root.yaml": {"file": "root.yaml"},
        "s3://other/note": "hello",
    }
    site.box.scenario = load_scenario(
        site.write("scenario.yaml", {"existing": {"objects": objects}})
    )
    site.blueprint({"a": {"template": "s3://shared/root.yaml"}})

    site.deployed()

    assert site.box.client("s3").get_object(Bucket="other", Key="note")["Body"].read() == b"hello"


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ({"s3://shared/a": {"file": "absent"}}, "There is nothing at"),
        ({"s3://shared/a": {"flie": "scenario.yaml"}}, "Did you mean 'file'?"),
        ({"shared/a": "text"}, "Write it like s3://bucket/key"),
    ],
)
def test_a_bad_object_is_refused(site, objects, said):
    with pytest.raises(InputError, match=re.escape(said)):
        load_scenario(site.write("scenario.yaml", {"existing": {"objects": objects}}))


@pytest.mark.parametrize(
    ("kind", "attribute", "shape"),
    [
        ("KMS::Key", "Arn", r"arn:aws:kms:us-east-1:\d{12}:key/[0-9a-f-]{36}"),
        ("Lambda::Function", "Arn", r"arn:aws:lambda:us-east-1:\d{12}:function:[\w-]+"),
        ("Route53::HostedZone", "", r"Z[0-9A-Z]+"),
        ("CertificateManager::Certificate", "", r"arn:aws:acm:us-east-1:\d{12}:certificate/.{36}"),
        ("Cognito::UserPool", "", r"us-east-1_\w{9}"),
        ("StepFunctions::StateMachine", "Name", r"[\w-]+"),
        ("EC2::EIP", "AllocationId", r"eipalloc-[0-9a-f]{17}"),
        ("IAM::ManagedPolicy", "", r"arn:aws:iam::\d{12}:policy/[\w-]+"),
    ],
)
def test_a_stand_ins_id_has_the_real_shape(site, kind, attribute, shape):
    value = {"Fn::GetAtt": ["It", attribute]} if attribute else {"Ref": "It"}
    site.blueprint({"a": {"template": template(It=resource(kind), Seen=setting(value)), **CAPABLE}})
    site.deployed()
    assert re.fullmatch(shape, held(site, "a", "Seen"))


def include(location):
    return {"Fn::Transform": {"Name": "AWS::Include", "Parameters": {"Location": location}}}


def test_an_include_is_resolved_before_sam(site):
    site.write("api.yaml", "openapi: 3.0.1\ninfo: {title: a}\npaths:\n  /a:\n    get: {}\n")
    api = resource("Serverless::Api", StageName="a", Cors="'*'", DefinitionBody=include("api.yaml"))
    site.blueprint({"a": {"template": SAM | template(Api=api), **CAPABLE}})
    site.deployed()
    site.deployed()
    assert site.physical_id("a", "ApiaStage")
    assert len(site.operations()) == 1


def test_an_include_joins_its_siblings_and_an_edit_of_it_is_deployed(site):
    thing = resource("SSM::Parameter", Type="String", **include("value.yaml"))
    site.blueprint({"a": {"template": template(Thing=thing), **CAPABLE}})
    for value in ("one", "two"):
        site.write("value.yaml", f"Value: {value}\n")
        site.deployed()
        assert held(site, "a", "Thing") == value


def test_an_include_that_is_not_there_fails(site):
    thing = resource("SSM::Parameter", Type="String", **include("s3://parts/absent.yaml"))
    site.blueprint({"a": {"template": template(Thing=thing), **CAPABLE}})
    assert "Transform AWS::Include failed with: S3 error" in site.deploy().message
