"""Old and new values for a step's finished plan."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from phasegate.blueprints.bootstrap.names import GENERATION
from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.tasks.plan.access import widenings
from phasegate.tasks.plan.contexts import Described, Sides, sides_of
from phasegate.tasks.plan.forecast import view_as_deployed, view_to_be
from phasegate.tasks.plan.inflow_reader import InflowReader
from phasegate.tasks.plan.inflows import earlier_steps, foresee, inflows
from phasegate.tasks.plan.secret_trail import SecretTrail
from phasegate.tasks.plan.shown_stack import ShownStack
from phasegate.tasks.plan.supposition import KNOWN_LATER
from phasegate.tasks.plan.value_diff import differences, shown
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired, default_of
from phasegate.tasks.stacks.diff import Change, ValueChange
from phasegate.tasks.stacks.facts import Stack

_NEW_GENERATION = "(new generation)"


def add_values(
    step: StepRun, described: Described, outside: InflowReader, trail: SecretTrail
) -> None:
    planned, desired, stack = step.planned, step.plan.desired.get(step.name), step.stack.look()
    live = stack if stack and stack.deployed else None
    deployed, to_be = trail.uses(step.name)
    old = new = None
    if live and deployed:
        old = ShownStack(_knowing(view_as_deployed(step, live), live.resolved), deployed)
    if desired and to_be:
        view = _knowing(view_to_be(step, desired, live), _resolved(step, desired, live, outside))
        new = ShownStack(view, to_be, dict.fromkeys(desired.later, KNOWN_LATER))
    if not (old or new):
        return
    planned.changes = [
        _with_values(step, change, sides_of(change.resource, described, old, new))
        for change in planned.changes
    ]
    if desired and new:
        planned.parameters = list(_parameters(desired, live, old, new))
        planned.outputs = list(_outputs(step, live, old, new))
        later = {key: KNOWN_LATER for key in step.spec.tags if key not in desired.tags}
        before, after = live.own_tags if live else {}, desired.tags_over(live) | later
        planned.tags = list(_changed(before, after, trail.given(step, "tags")))


def _resolved(
    step: StepRun, desired: Desired, stack: Stack | None, outside: InflowReader
) -> dict[str, Any]:
    """What the template's SSM parameters will come to."""
    wanted = inflows(step, desired, stack)
    foreseen = foresee(wanted, earlier_steps(step) if wanted else [])
    coming = {one.inflow: one.value for one in foreseen}
    return {
        one.used_as: coming[one] if one in coming else outside.value(step, one)
        for one in wanted
        if one.used_as in desired.template.ssm_parameters
    }


def _knowing(view: TemplateView, resolved: Mapping[str, Any]) -> TemplateView:
    values = {**view.values, **{name: one or UNKNOWN for name, one in resolved.items()}}
    return TemplateView(view.template, values, view.place, view.resolvers)


def _with_values(step: StepRun, change: Change, sides: Sides) -> Change:
    before = None if change.action == "add" else _fit(step, sides.before)
    after = None if change.action in ("delete", "retain") else _fit(step, sides.after)
    values = [] if change.action == "retain" else list(differences(before or {}, after or {}))
    # A property may change in a part that is masked, or that only the deploy will tell.
    listed = {one.path.partition(".")[0].partition("[")[0] for one in values}
    for key in change.properties:
        if key not in listed and before and after and key in after:
            values.append(ValueChange(key, shown(before.get(key), key), shown(after[key], key)))
    is_gone = change.action == "delete"
    widens = widenings(change.type, before, after) if after is not None or is_gone else []
    return replace(change, values=tuple(values), widens=tuple(widens))


def _fit(step: StepRun, node: Any) -> Any:
    """Masked before it is quoted or compared. A new generation is random, so it is not shown."""
    if isinstance(node, dict):
        return {key: _fit(step, part) for key, part in node.items()}
    if isinstance(node, list):
        return [_fit(step, part) for part in node]
    if not isinstance(node, str):
        return node
    boot = step.plan.boots.get(step.name)
    for stamp in boot.stamps.values() if boot else ():
        if stamp.generation != stamp.previous:
            node = node.replace(stamp.generation, _NEW_GENERATION)
    return step.secrets.scrub(node)


def _changed(
    before: Mapping[str, str], after: Mapping[str, str], secret: Collection[str] = ()
) -> Iterator[ValueChange]:
    def text(values: Mapping[str, str], name: str) -> str | None:
        value = values.get(name)
        if value in (None, KNOWN_LATER):
            return value
        return MASK if name in secret else shown(value, name)

    for name in dict.fromkeys([*after, *before]):
        if before.get(name) != after.get(name):
            yield ValueChange(name, text(before, name), text(after, name))


def _parameters(
    desired: Desired, stack: Stack | None, old: ShownStack | None, new: ShownStack
) -> Iterator[ValueChange]:
    """An SSM parameter is shown by its value. Whether a NoEcho one changes cannot be told."""
    template, before = desired.template, stack.parameters | stack.resolved if stack else {}
    after = {}
    for name in template.parameters:
        value: Any = desired.parameters.get(name, default_of(template, name))
        if name in template.no_echo_parameters:
            value = before.get(name, MASK)
        elif name in template.ssm_parameters:
            unknown = KNOWN_LATER if name in desired.later else before.get(name, KNOWN_LATER)
            value = one if isinstance(one := new.view.values.get(name), str) else unknown
        elif name in desired.later and value is None:
            value = KNOWN_LATER
        after[name] = before.get(name, "") if value is None else value
    changed = _changed(before, after, new.secret.union(old.secret if old else ()))
    return (one for one in changed if not one.path.startswith(GENERATION))


def _outputs(
    step: StepRun, stack: Stack | None, old: ShownStack | None, new: ShownStack
) -> Iterator[ValueChange]:
    result, before = step.result.now, stack.outputs if stack else {}
    names = [one for one in new.template.outputs if result.to_have is None or one in result.to_have]
    names += before if new.template.hides_outputs else ()
    after = {name: result.outputs.get(name, KNOWN_LATER) for name in names}
    secret = {
        name
        for side in (old, new)
        if side
        for name in {*before, *after}
        if (name in side.template.outputs and side.use.has_secret_output(name))
        or (side.secret and side.template.hides_outputs)
    }
    return _changed(before, after, secret)
