"""Templates that other people wrote, deployed unmodified with made-up parameters."""

import re
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from phasegate.blueprints.templates import read_template

FOLDER = Path(__file__).parents[3] / "shared" / "templates"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="The public templates are not here.")

SIGNALLING = {
    "InstanceWithCfnInit.yaml": 1,
    "ec2_with_waitcondition_template.yaml": 1,
    "ELBGuidedAutoScalingRollingUpgrade.yaml": 2,
    "ELBGuidedAutoScalingRollingUpgrade.json": 2,
}
# Their nested templates are in buckets that the sandbox does not have.
UNDEPLOYABLE = dict.fromkeys(
    [
        "VPCPeering-Requester.main.cfn.json",
        "SQL_AlwaysOn_Master.template",
        "sql-main.template.yaml",
    ],
    "S3 error",
)
# One joins its UserData without line breaks, so that all of it is the `#!` line. The other is
# signalled by an SSM automation, which is a stand-in here.
NEVER_SIGNALLED = {"AutoScalingScheduledAction.json", "sql.template.yaml"}
GUESSES = [
    *("sample", "Sample-Passw0rd", "10.0.0.0/16", "a@example.com", "example.com", "1", "10.0.0.5"),
    *("123456789012", "vpc-0123456789abcdef0", "d-0123456789", "o-0123456789", "ami-12345678"),
    *("arn:aws:iam::123456789012:role/sample", "sg-0123456789abcdef0", "rtb-0123456789abcdef0", ""),
]


def made_up(declared):
    if "AllowedValues" in declared:
        return str(declared["AllowedValues"][0])
    if declared["Type"] == "Number":
        return str(declared.get("MinValue", 1))
    if "List" in declared["Type"]:
        return "one,two,three,four"
    for guess in GUESSES:
        fits = int(declared.get("MinLength", 0)) <= len(guess) <= int(declared.get("MaxLength", 99))
        if fits and re.fullmatch(declared.get("AllowedPattern", ".*"), guess):
            return guess
    return "sample"


def has_usable_default(declared):
    allowed = declared.get("AllowedValues")
    return "Default" in declared and not (
        allowed and str(declared["Default"]) not in map(str, allowed)
    )


def request_for(aws, path):
    template = read_template(path)
    declared = template.parameters.items()
    return {
        "parameters": {name: made_up(one) for name, one in declared if not has_usable_default(one)},
        "TemplateURL": aws.upload("template", template.text),
        "Capabilities": ["CAPABILITY_NAMED_IAM", "CAPABILITY_AUTO_EXPAND"],
    }


@pytest.mark.parametrize(
    "path",
    sorted(path for path in FOLDER.rglob("*") if path.suffix in (".yaml", ".json", ".template")),
    ids=lambda path: path.name,
)
def test_creates_redeploys_as_a_no_op_and_deletes(aws, path):
    request = request_for(aws, path)
    if path.name in NEVER_SIGNALLED:
        aws.create(None, wait=False, **request)
        aws.until(lambda: aws.moments(what="configured"))
        assert (aws.failures(), aws.moments(what="signal")) == ([], [])
        assert aws.delete() == "DELETE_COMPLETE"
        return
    try:
        status = aws.create(None, **request)
        why = [*aws.failures(), *(m.detail for m in aws.moments(what="ROLLBACK_IN_PROGRESS"))]
    except ClientError as error:
        status, why = "refused", [str(error)]
    if path.name in UNDEPLOYABLE:
        assert UNDEPLOYABLE[path.name] in why[0]
        return
    assert status == "CREATE_COMPLETE", why
    if path.name in SIGNALLING:
        assert len(aws.moments(what="signal", detail="SUCCESS")) == SIGNALLING[path.name]
    assert "didn't contain changes" in aws.plan(None, **request)["StatusReason"]
    assert aws.delete() == "DELETE_COMPLETE"
    assert len(aws.moments(what="launch")) == len(aws.moments(what="terminated"))
