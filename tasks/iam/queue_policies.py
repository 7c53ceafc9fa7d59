"""The IAM permissions that the engine needs to migrate and repair queue policies."""

from typing import Any

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.tasks.queue_policies.ownership import has_queue_policies


def statements(
    blueprint: Blueprint, step: str, *, partition: str, account: str, region: str
) -> list[dict[str, Any]]:
    """A step with no policy of its own may still be the one that hands a queue over."""
    template = blueprint.templates.get(step)
    if template is None or not any(map(has_queue_policies, blueprint.templates.values())):
        return []
    # Queues are often named by CloudFormation or by a parameter, so they cannot be listed.
    needed = {
        f"arn:{partition}:sqs:{region}:{account}:*": [
            "sqs:GetQueueAttributes",
            "sqs:SetQueueAttributes",
        ]
    }
    if "ImportValue" in template.text:
        needed["*"] = ["cloudformation:ListExports"]
    if template.ssm_parameters:
        needed[f"arn:{partition}:ssm:{region}:{account}:parameter/*"] = ["ssm:GetParameter"]
    return [
        {"Effect": "Allow", "Action": actions, "Resource": [resource]}
        for resource, actions in needed.items()
    ]
