"""The capabilities that CloudFormation asks for."""

from typing import Literal

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import IAM_POLICY, IAM_ROLE, INSTANCE_PROFILE

Capability = Literal["CAPABILITY_IAM", "CAPABILITY_NAMED_IAM", "CAPABILITY_AUTO_EXPAND"]

# Each type that needs CAPABILITY_IAM, with the property that makes it need CAPABILITY_NAMED_IAM.
_IAM = {
    "AWS::IAM::AccessKey": None,
    "AWS::IAM::Group": "GroupName",
    "AWS::IAM::GroupPolicy": None,
    INSTANCE_PROFILE: "InstanceProfileName",
    "AWS::IAM::ManagedPolicy": "ManagedPolicyName",
    IAM_POLICY: None,
    IAM_ROLE: "RoleName",
    "AWS::IAM::RolePolicy": None,
    "AWS::IAM::User": "UserName",
    "AWS::IAM::UserPolicy": None,
    "AWS::IAM::UserToGroupAddition": None,
}


def needed_capability(template: Template) -> tuple[Capability, str] | None:
    """The strongest capability that the template's own resources need, and one that needs it.

    CAPABILITY_AUTO_EXPAND is never needed: a change set expands macros without it.
    """
    needed: tuple[Capability, str] | None = None
    for name, resource in template.resources.items():
        if (kind := str(resource.get("Type"))) in _IAM:
            properties = resource.get("Properties")
            if isinstance(properties, dict) and _IAM[kind] in properties:
                return "CAPABILITY_NAMED_IAM", name
            needed = needed or ("CAPABILITY_IAM", name)
    return needed
