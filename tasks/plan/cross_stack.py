"""What a plan says of the values that templates take from other stacks by themselves."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from phasegate.blueprints.cfn.cross_stack import exported
from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.parameter_store import ssm_name, ssm_writes
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.blueprints.digraph import reachable
from phasegate.blueprints.problems import did_you_mean
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.plan.inflow_reader import InflowReader
from phasegate.tasks.plan.inflows import (
    Foreseen,
    Inflow,
    earlier_steps,
    foresee,
    inflows,
    nested_inflows,
)
from phasegate.tasks.plan.model import IDLE
from phasegate.tasks.plan.supposition import merged, with_dependents
from phasegate.tasks.run.bulletins import Shared
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change, estimate_changes
from phasegate.tasks.stacks.nesting import Nested, read_nested
from phasegate.tasks.stacks.snapshot import present_state, previous_state


def review_inflows(
    steps: Steps, outside: InflowReader, nested: Mapping[str, Mapping[str, Nested]]
) -> None:
    """Call it once every step is planned. A new stack's change set would notice none of this."""
    changing = [one for one in steps.values() if one.planned.action not in IDLE]
    for name, desired in steps.plan.desired.items():
        step = steps[name]
        if not step.is_chosen:
            continue
        _review_nested(step, desired, nested_inflows(step, nested.get(name, {})), changing)
        if not (wanted := inflows(step, desired, step.stack.look())):
            continue
        earlier = earlier_steps(step)
        others = [one for one in changing if one is not step and one not in earlier]
        coming = {one.inflow: one for one in foresee(wanted, earlier)}
        racing = {one.inflow: one for one in foresee(wanted, others) if one.inflow not in coming}
        for inflow in wanted if step.planned.action not in IDLE else ():
            _review_inflow(steps, step, inflow, coming.get(inflow) or racing.get(inflow), outside)
        # An export that is imported already cannot change under its importer.
        _warn_of_races(
            step, desired, [one for one in racing.values() if one.inflow.shared.kind != "export"]
        )


def _review_nested(
    step: StepRun, desired: Desired, wanted: Mapping[Inflow, str], changing: list[StepRun]
) -> None:
    """No change set can show what a nested stack will make of a value that is yet to change."""
    read = [one for one in wanted if one.shared.kind != "export"]
    if not (read and (foreseen := foresee(read, [one for one in changing if one is not step]))):
        return
    earlier = earlier_steps(step)
    for one in (one for one in foreseen if one.source not in earlier):
        _warn_of_order(step, one)
    names = sorted({wanted[one.inflow] for one in foreseen})
    step.planned.known_later += sorted({str(one.inflow) for one in foreseen})
    _add_estimate(step, desired, [Change("may modify", name, NESTED_STACK) for name in names])


def _review_inflow(
    steps: Steps,
    step: StepRun,
    inflow: Inflow,
    foreseen: Foreseen | None,
    outside: InflowReader,
) -> None:
    planned, about = step.planned, [inflow.written]
    if foreseen and foreseen.value is None and inflow.is_certain:
        planned.refuse(
            "missing-value",
            f"It reads the {inflow}, which the step {foreseen.source.name} removes. Keep it there, "
            "or stop reading it.",
            about=about,
        )
    elif not foreseen and inflow.is_certain and outside.value(step, inflow) is None:
        is_certain = not (
            step.plan.desired[step.name].template.has_macros
            or _waits_for_others(steps, step.name)
            or _may_be_made_unseen(steps, step, inflow)
        )
        message = _missing(steps, step, inflow, outside)
        planned.add("refusal" if is_certain else "warning", "missing-value", message, about=about)


def _missing(steps: Steps, step: StepRun, inflow: Inflow, outside: InflowReader) -> str:
    if wanted := inflow.output:
        try:
            stack = step.stack.reader.describe(wanted.stack)
        except AwsError:
            stack = None
        known = {
            *(stack.outputs if stack else ()),
            *(name.partition(".")[2] for name in _offered(steps, inflow.shared)),
        }
        return (
            f"It reads the output {wanted.output} of the stack {wanted.stack}, which will not "
            f"be there. {did_you_mean(wanted.output, known) or 'Deploy that output first.'}"
        )
    if inflow.shared.kind == "ssm":
        return (
            f"No SSM parameter named {inflow.written} is in {step.aws.region}, and no earlier "
            "step shows one. Store it first, or correct the name."
        )
    known = {*(outside.exports(step) or ()), *_offered(steps, inflow.shared)}
    return (
        f"No export named {inflow.written} is in {step.aws.region}, and no step of this run "
        f"shows one. {did_you_mean(inflow.written, known) or 'Deploy its stack first.'}"
    )


def _offered(steps: Steps, like: Shared) -> Iterator[str]:
    for step in steps.values():
        yield from (one.name for one in step.result.now.offers if one[:3] == like[:3])


def _may_be_made_unseen(steps: Steps, step: StepRun, inflow: Inflow) -> bool:
    if inflow.shared.kind == "ssm":  # Any instance or custom resource can write one.
        return bool(earlier_steps(step)) or inflow.shared in step.result.now.offers
    return inflow.shared.kind == "export" and any(
        _hides_exports(other, desired)
        for name, desired in steps.plan.desired.items()
        if (other := steps[name]) is not step and other.planned.action not in IDLE
        if (other.aws.account, other.aws.region) == (step.aws.account, step.aws.region)
    )


def _hides_exports(step: StepRun, desired: Desired) -> bool:
    view = desired.view(None, step.place)
    return _is_expanded_by_aws(desired.template) or exported(view) is None


def _is_expanded_by_aws(template: Template) -> bool:
    return template.has_macros or template.has_nested_stacks or template.has_modules


def _waits_for_others(steps: Steps, name: str) -> bool:
    """Whether an action or a gate before the step may be there to have what it needs deployed."""
    earlier = [steps[one].spec for one in reachable(steps.upstream, [name]) - {name}]
    return any(spec.run for spec in earlier) or any(
        entry.approval or entry.command or (entry.resource and entry.resource.stack)
        for spec in earlier
        for entry in spec.ready
    )


def _warn_of_races(step: StepRun, desired: Desired, racing: list[Foreseen]) -> None:
    """The step may launch before or after such a value changes, so it is not called unchanged."""
    for one in racing:
        _warn_of_order(step, one)
    if racing and (stack := step.stack.look()) and stack.deployed:
        template, moving = desired.template, {one.inflow.used_as for one in racing}
        _add_estimate(
            step, desired, estimate_changes(template, template, desired.values(stack), moving)
        )


def _warn_of_order(step: StepRun, foreseen: Foreseen) -> None:
    inflow = foreseen.inflow
    step.planned.warn(
        "unordered-read",
        f"It reads {inflow.output.output if inflow.output else inflow.written} of "
        f"{foreseen.source.name} without coming after it, so it may get the value from before "
        "this run. Add `after`, or deploy a second time.",
        about=[inflow.written],
    )


def _add_estimate(step: StepRun, desired: Desired, guessed: list[Change]) -> None:
    planned = step.planned
    view = desired.view(step.stack.look(), step.place)
    planned.changes = merged(planned.changes, [], with_dependents(view, guessed))
    planned.action = "may update" if planned.action == "unchanged" else planned.action
    planned.note("estimated", "What those values change is estimated from the templates.")


def outside_sources(step: StepRun, desired: Desired) -> list[str]:
    """The stacks whose outputs the template reads, and that no step of the run could restore."""
    if not desired.template.reads_stack_outputs:
        return []
    ours = {
        (one.aws.account, one.aws.region, one.stack.name)
        for one in step.peers.values()
        if one is not step
    }
    return sorted(
        {
            one.output.stack
            for one in inflows(step, desired, None)
            if one.output and (one.shared.account, one.shared.region, one.output.stack) not in ours
        }
    )


def altered_sources(steps: Steps) -> set[str]:
    """The steps in which the run has altered a value that another's earlier template reads.

    They must be rolled back first, or the reader would be restored with the altered value.
    """
    earlier = {
        name: previous_state(step, step.record.before)
        for name, step in steps.items()
        if step.record.before
    }
    read = {
        (name, one.shared)
        for name, state in earlier.items()
        for one in (*inflows(steps[name], state, None), *_read_inside(steps[name], state))
    }
    return {
        name
        for name, state in (earlier.items() if read else ())
        for shared in _altered(steps[name], state)
        if any(one == shared and reader != name for reader, one in read)
    }


def _read_inside(step: StepRun, earlier: Desired) -> Collection[Inflow]:
    """What its nested stacks read now, which is the best guess at what they read before."""
    with suppress(AwsError):
        if earlier.template.has_nested_stacks and (stack := step.stack.look()):
            return nested_inflows(step, read_nested(step.stack.reader, stack, earlier.template))
    return ()


def _altered(step: StepRun, earlier: Desired) -> Iterator[Shared]:
    """What the stack gave before the run, and may not give now. A masked output counts."""
    record, here = step.record, (step.aws.account, step.aws.region)
    assert record.before
    view = earlier.view(None, step.place)
    outputs = {
        key
        for key, old in record.before.outputs.items()
        if MASK in old or record.outputs.get(key) != old
    }
    yield from (Shared("output", *here, f"{step.stack.name}.{key}") for key in outputs)
    exports, parameters = exported(view) or {}, ssm_writes(view)
    try:
        stack = step.stack.look() if exports or parameters else None
        now = present_state(step, stack) if stack and stack.deployed and not stack.busy else None
    except AwsError:
        stack = now = None
    for name, key in exports.items():
        if not (
            stack
            and now
            and name in stack.exports
            and stack.outputs[stack.exports[name]] == record.before.outputs.get(key)
        ):
            yield Shared("export", *here, name)
    present = now.view(stack, step.place) if now else None
    for resource, path in parameters.items():
        value = view.value_at(resource, "Properties")
        is_same = (
            present
            and present.exists(resource)
            and present.value_at(resource, "Properties") == value
        )
        if not is_same or UNKNOWN in (value or {}).values():
            yield Shared("ssm", *here, ssm_name(path))
