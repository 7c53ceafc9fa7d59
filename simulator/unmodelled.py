"""What a simulation of a blueprint leaves out or makes up."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from botocore.exceptions import ClientError

from phasegate.blueprints.arns import account_in
from phasegate.blueprints.cfn.types import INSTANCE
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.values import Late, Secret
from phasegate.sandbox.records import StandIn
from phasegate.sandbox.virtual import VirtualSandbox


def make_outside_resources(box: VirtualSandbox, blueprint: Blueprint, default_region: str) -> None:
    """Make the alarms and the template buckets that the blueprint names and no step of it makes."""
    for name, step in blueprint.steps.items():
        region, account = step.region or default_region, account_in(step.role_arn)
        for alarm in _outside_alarms(blueprint, name):
            box.client("cloudwatch", region, account).put_metric_alarm(
                AlarmName=alarm, EvaluationPeriods=1, ComparisonOperator="GreaterThanThreshold"
            )
        if step.template_bucket:
            # In us-east-1 a bucket needs no location, and the sandbox serves it in every region.
            with suppress(ClientError):  # Another step may have named it too.
                box.client("s3", account=account).create_bucket(Bucket=step.template_bucket)


def _outside_alarms(blueprint: Blueprint, step: str) -> list[str]:
    own = blueprint.templates[step].resources if step in blueprint.templates else ()
    bakes = (entry.bake for entry in blueprint.steps[step].gates if entry.bake)
    named = (alarm for bake in bakes for alarm in bake.alarms)
    return [alarm for alarm in named if alarm not in own and not isinstance(alarm, Late)]


def unmodelled(blueprint: Blueprint, stand_ins: Collection[StandIn]) -> Iterator[str]:
    """A sentence for each thing."""
    for name, step in blueprint.steps.items():
        for title, _ in blueprint.actions(name):
            yield f"The action '{title}' of {name} is not run."
        for entry in step.gates:
            if entry.gate.reaches_outside or entry.approval:
                yield f"The gate '{entry.gate.title()}' of {name} is taken to pass at once."
    if alarms := sorted(
        {one for step in blueprint.steps for one in _outside_alarms(blueprint, step)}
    ):
        yield f"These alarms are taken to exist and stay quiet: {', '.join(alarms)}."
    values = (value for step in blueprint.steps.values() for value in step.parameters.values())
    if secrets := sorted({value.secret for value in values if isinstance(value, Secret)}):
        yield f"These secrets are made up unless the simulation has them: {', '.join(secrets)}."
    if lookups := sorted(
        {str(one) for step in blueprint.steps.values() for _, one in step.unread()}
    ):
        yield f"These are made up unless the simulation has them: {', '.join(lookups)}."
    if types := sorted({one.type for one in stand_ins}):
        yield f"These types are inert stand-ins, which only take time: {', '.join(types)}."
    if any(template.of_type(INSTANCE) for template in blueprint.templates.values()):
        yield "Capacity is counted for Auto Scaling groups, and not for single instances."
    yield "No script is run, no permission is checked, and no scaling policy acts."
