"""Values that are made up for the sandbox, where a real account would have its own."""

from collections.abc import Mapping
from typing import Any

from phasegate.blueprints.syntax.scalars import as_text

_ID = "0123456789abcdef0"
_BY_TYPE = {
    "Number": "1",
    "AWS::EC2::AvailabilityZone::Name": "us-east-1a",
    "AWS::EC2::Image::Id": f"ami-{_ID}",
    "AWS::EC2::Instance::Id": f"i-{_ID}",
    "AWS::EC2::SecurityGroup::Id": f"sg-{_ID}",
    "AWS::EC2::Subnet::Id": f"subnet-{_ID}",
    "AWS::EC2::Volume::Id": f"vol-{_ID}",
    "AWS::EC2::VPC::Id": f"vpc-{_ID}",
}


def made_up_value(declaration: Mapping[str, Any]) -> str:
    """One that a template's parameter is likely to take."""
    allowed = declaration.get("AllowedValues")
    for value in (declaration.get("Default"), *(allowed if isinstance(allowed, list) else ())):
        if isinstance(value, str | int | float) and value != "":
            return as_text(value)
    kind = str(declaration.get("Type")).removeprefix("List<").removesuffix(">")
    return _BY_TYPE.get(kind, "made-up")
