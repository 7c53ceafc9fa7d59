"""What a simulation of a blueprint leaves out or makes up."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from botocore.exceptions import ClientError

from phasegate.blueprints.arns import account_in
from phasegate.blueprints.cfn.types import ALARM, INSTANCE
from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Late, Secret
from phasegate.sandbox.records import StandIn
from phasegate.sandbox.virtual import VirtualSandbox


def make_outside_resources(box: VirtualSandbox, blueprint: Blueprint, default_region: str) -> None:
    """Make the alarms and the template buckets that the blueprint names and no step of it makes."""
    for step, alarm in _outside_alarms(blueprint):
        make_alarm(box, alarm, step.region or default_region, account_in(step.role_arn))
    for step in blueprint.steps.values():
        account = account_in(step.role_arn)
        if step.template_bucket:
            # In us-east-1 a bucket needs no location, and the sandbox serves it in every region.
            with suppress(ClientError):  # Another step may have named it too.
                box.client("s3", account=account).create_bucket(Bucket=step.template_bucket)


def make_alarm(box: VirtualSandbox, name: str, region: str, account: str | None) -> None:
    box.client("cloudwatch", region, account).put_metric_alarm(
        AlarmName=name, EvaluationPeriods=1, ComparisonOperator="GreaterThanThreshold"
    )


def _outside_alarms(blueprint: Blueprint) -> Iterator[tuple[Step, str]]:
    """Each with the step in whose place it is looked for."""

    def alarms(entry: GateEntry) -> list[str]:
        named = entry.gate.named_resources()
        return [name for name, kind in named if kind == ALARM and not isinstance(name, Late)]

    for name, step in blueprint.steps.items():
        own = blueprint.templates[name].resources if name in blueprint.templates else ()
        yield from ((step, one) for entry in step.gates for one in alarms(entry) if one not in own)
    for entry in blueprint.wave.gates if blueprint.wave else ():
        place = blueprint.steps.get(blueprint.host_of(entry.gate), blueprint.wave_place)
        yield from ((place, one) for one in alarms(entry) if not blueprint.holders_of(one))


def unmodelled(blueprint: Blueprint, stand_ins: Collection[StandIn]) -> Iterator[str]:
    """A sentence for each thing."""
    for name, step in blueprint.steps.items():
        for title, _ in blueprint.actions(name):
            yield f"The action '{title}' of {name} is not run."
        for entry in step.gates:
            if entry.gate.reaches_outside or entry.approval:
                yield f"The gate '{entry.gate.title()}' of {name} is taken to pass at once."
    for entry in blueprint.wave.gates if blueprint.wave else ():
        if entry.gate.reaches_outside or entry.approval:
            yield f"The gate '{entry.gate.title()}' of a wave is taken to pass at once."
    if alarms := sorted({name for _, name in _outside_alarms(blueprint)}):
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
