"""The latches of a stack operation that an interrupted run left in flight."""

from dataclasses import fields

from phasegate.blueprints.bootstrap.names import generation_parameter
from phasegate.tasks.bootstrap.generations import (
    NO_GENERATION,
    Stamp,
    current_generations,
    is_group,
    stamped,
    stamped_resources,
)
from phasegate.tasks.bootstrap.latch import Latch
from phasegate.tasks.bootstrap.latch_store import LatchStore
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.notes import BOOT_NOTES


def stamps_in_flight(step: StepRun, stack: Stack, store: LatchStore) -> dict[str, Stamp]:
    """The stamps of the generations that the busy stack is launching.

    The journal has those of its own run. For any other, a latch that is still closed tells.
    """
    notes, template, stamps = BOOT_NOTES.read(step.record), step.stack.template(stack), {}
    for name, generation in current_generations(stack).items():
        if name in notes and notes[name].generation == generation:
            stamps[name] = Stamp(
                **{one.name: getattr(notes[name], one.name) for one in fields(Stamp)}
            )
        elif generation != NO_GENERATION and store.get(name, generation).state == "closed":
            stamps[name] = Stamp(
                name, is_group(template, name), generation, opens=True, launches=True
            )
    return stamps


def as_in_flight(
    step: StepRun, desired: Desired, stack: Stack, stamps: dict[str, Stamp]
) -> Desired:
    """The desired state, with the generations that the operation in flight has."""
    template, deployed = desired.template, step.stack.template_as_sent(stack)
    others = [
        Stamp(
            name,
            is_group(template, name),
            stack.parameters.get(generation_parameter(name), NO_GENERATION),
            pinned=not is_group(template, name) and name in deployed.resources,
        )
        for name in stamped_resources(template)
        if name not in stamps
    ]
    return stamped(desired, deployed, [*stamps.values(), *others])


def leads_to(step: StepRun, stack: Stack, desired: Desired) -> bool:
    """Whether the operation in flight sent this template and these parameters."""
    return desired.template.text == step.stack.template_as_sent(stack).text and all(
        value is None or stack.parameters.get(name) in (value, "****")
        for name, value in desired.parameters.items()
    )


def fail_closed_latches(step: StepRun, reason: str) -> None:
    """An operation in flight would wait for hours at latches that nobody is going to open."""
    stack = step.stack.look()
    if not (stack and stack.busy):
        return
    store = LatchStore(step.aws, step.stack.name)
    for name, generation in current_generations(stack).items():
        if generation != NO_GENERATION and store.get(name, generation).state == "closed":
            store.put(name, generation, Latch("failed", reason=reason))
