"""Templates that other people wrote, and made-up parameters for them."""

import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[3] / "shared" / "templates"
needs_public_templates = pytest.mark.skipif(
    not FOLDER.is_dir(), reason="The public templates are not here."
)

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


def parameters_for(template):
    declared = template.parameters.items()
    return {name: made_up(one) for name, one in declared if not has_usable_default(one)}


TEMPLATES = sorted(
    path for path in FOLDER.rglob("*") if path.suffix in (".yaml", ".json", ".template")
)
