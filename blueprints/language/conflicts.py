"""Steps that cannot be deployed together: two on one stack, or a cycle of waits.

Both depend on where the steps are, so they are looked for again once the caller is known.
"""

from collections.abc import Iterator, Mapping

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.graph import Location, Needs, Point, deadlocks, location
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.source import BlueprintSource, Keys
from phasegate.blueprints.problems import Problem


def shared_stacks(
    source: BlueprintSource, steps: Mapping[str, Step], caller: Location
) -> Iterator[Problem]:
    owners: dict[tuple[str, Location], str] = {}
    for name, step in steps.items():
        owner = owners.setdefault((step.stack, location(step, caller)), name)
        if step.stack and owner != name:
            places = [
                ("steps", one, key) for one in (owner, name) for key in ("region", "role_arn")
            ]
            if not any(source.is_faulty(*keys) for keys in places):
                message = f"Steps '{owner}' and '{name}' both deploy the stack {step.stack}."
                yield source.problem(
                    ("steps", name, "stack"), message, "Give each its own 'stack'."
                )


def cycles(
    source: BlueprintSource,
    steps: Mapping[str, Step],
    templates: Mapping[str, Template],
    needs: Needs,
) -> Iterator[Problem]:
    for cycle in deadlocks(steps, templates, needs):
        if any(point.resource for point in cycle):
            shown = [f"{one.step}.{one.resource}".rstrip(".") + f" ({one.moment})" for one in cycle]
            remedy = "Remove one of these waits, or wait for one resource: step.Resource."
        else:
            shown = [point.step for point in cycle if point.moment == "launch"]
            remedy = "Remove an 'after', a reference or an import between two of them."
        message = f"There is a cycle, in which each waits for the next: {' -> '.join(shown)}."
        yield source.problem(_cause(source, *cycle[:2]), message, remedy)


def _cause(source: BlueprintSource, waiter: Point, awaited: Point) -> Keys:
    """Where in the blueprint the one is made to wait for the other."""
    step: Keys = ("steps", waiter.step)
    if waiter.resource:
        return (*step, "bootstrap", waiter.resource)
    for keys, late in source.late.items():
        if keys[:2] == step and any(one.step == awaited.step for one in late.references):
            return keys
    return (*step, "after")
