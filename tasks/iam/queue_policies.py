"""The IAM permissions that the engine needs to migrate and repair queue policies."""

from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.iam import Statement, allow
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.tasks.queue_policies.ownership import has_queue_policies


def statements(
    blueprint: Blueprint, step: str, *, partition: str, account: str, region: str
) -> list[Statement]:
    """A step with no policy of its own may still be the one that hands a queue over."""
    template = blueprint.templates.get(step)
    if template is None or not any(map(has_queue_policies, blueprint.templates.values())):
        return []
    place = Place(partition, account, region)
    # Queues are often named by CloudFormation or by a parameter, so they cannot be listed.
    needed = [allow(["sqs:GetQueueAttributes", "sqs:SetQueueAttributes"], place.arn("sqs", "*"))]
    if "ImportValue" in template.text:
        needed.append(allow(["cloudformation:ListExports"], "*"))
    if template.ssm_parameters:
        needed.append(allow(["ssm:GetParameter"], place.arn("ssm", "parameter/*")))
    return needed
