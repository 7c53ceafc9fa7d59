"""What a simulation of a blueprint leaves out or makes up."""

from collections.abc import Collection, Iterator

from phasegate.blueprints.arns import account_in
from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Late, Secret
from phasegate.sandbox.records import StandIn


def outside_alarms(blueprint: Blueprint) -> Iterator[tuple[str, str | None, str]]:
    """The account, region and name of each alarm that a bake watches and its step does not make."""
    for name, step in blueprint.steps.items():
        own = blueprint.templates[name].resources if name in blueprint.templates else ()
        for entry in _gates(step):
            for alarm in entry.bake.alarms if entry.bake else ():
                if alarm not in own and not isinstance(alarm, Late):
                    yield account_in(step.role_arn), step.region, alarm


def unmodelled(blueprint: Blueprint, stand_ins: Collection[StandIn]) -> Iterator[str]:
    """A sentence for each thing."""
    for name, step in blueprint.steps.items():
        for entry in _gates(step):
            if entry.gate.reaches_outside or entry.approval:
                yield f"The gate '{entry.gate.title()}' of {name} is taken to pass at once."
    if alarms := sorted({alarm for *_, alarm in outside_alarms(blueprint)}):
        yield f"These alarms are taken to exist and stay quiet: {', '.join(alarms)}."
    values = (value for step in blueprint.steps.values() for value in step.parameters.values())
    if secrets := sorted({value.secret for value in values if isinstance(value, Secret)}):
        yield f"These secrets are made up unless the simulation has them: {', '.join(secrets)}."
    if types := sorted({one.type for one in stand_ins}):
        yield f"These types are inert stand-ins, which only take time: {', '.join(types)}."
    yield "No script is run, no permission is checked, and no scaling policy or schedule acts."


def _gates(step: Step) -> list[GateEntry]:
    return [*step.ready, *(entry for one in step.rollout.values() for entry in one.between)]
