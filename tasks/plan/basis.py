"""What a plan is made from, and what of that has moved since it was saved."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial
from pathlib import PurePath
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.values import Secret
from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.syntax.files import read_text
from phasegate.tasks.plan.forecast import view_to_be
from phasegate.tasks.plan.inflow_reader import InflowReader
from phasegate.tasks.plan.inflows import foresee, inflows
from phasegate.tasks.plan.model import IDLE, StepPlan
from phasegate.tasks.plan.steps import each_step
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.facts import next_move
from phasegate.tasks.stacks.imprints import others_changes
from phasegate.tasks.stacks.nested_templates import hosted_text
from phasegate.tasks.state.journal import digest
from phasegate.tasks.state.notes import SAVED_PLAN
from phasegate.tasks.state.saved_plan import MAKE_A_NEW_ONE, Basis, SavedPlan, ShownStep, sealed


def read_basis(steps: Steps, salt: str) -> Basis:
    """Call it once the steps are planned."""
    basis, reader, seal = (
        _local_basis(steps.run, salt, steps.plan.secret_inputs),
        InflowReader(),
        cache(partial(sealed, salt=salt)),
    )
    changing = [one for one in steps.values() if one.planned.action not in IDLE]

    def read(step: StepRun) -> None:
        looked_up = step.blueprint.looked_up.get(step.name, ()) if step.is_chosen else ()
        values = {str(one.lookup).removeprefix("the "): one.value for one in looked_up}
        values |= read_stack(step)
        if known := {name: one for name, one in values.items() if one is not UNKNOWN}:
            basis.lookups[step.name] = {name: seal(json.dumps(one)) for name, one in known.items()}

    def read_stack(step: StepRun) -> dict[str, Any]:
        if not step.stack.name or (step.is_dropped and step.planned.action != "delete"):
            return {}
        stack, desired = step.stack.look(), step.plan.desired.get(step.name)
        # A first change set leaves an empty stack, which is as good as none.
        exists = stack and next_move(stack) != "create"
        basis.stacks[step.name] = f"{stack.id} {stack.revision}" if stack and exists else ""
        if desired is None or not step.is_chosen:
            return {}
        wanted = inflows(step, desired, stack)
        values = {str(one): reader.value(step, one) for one in wanted}
        values |= {
            f"secret {one.secret}": desired.parameters[name]
            for name, one in step.spec.parameters.items()
            if isinstance(one, Secret) and desired.parameters[name] is not None
        }
        view = view_to_be(step, desired, stack)
        local = step.blueprint.package(step.name).nested_in(view)
        values |= {
            f"template of the nested stack {name}": text
            for name in view.of_type(NESTED_STACK)
            if name not in local
            if (text := hosted_text(step, view, name)) is not None
        }
        basis.altered += [str(one.inflow) for one in foresee(wanted, changing)]
        return values

    for name, refusal in each_step(steps, {}, read).items():
        raise InputError(Problem(f"step {name}", None, refusal))
    basis.altered = sorted(set(basis.altered))
    return basis


def _local_basis(run: Run, salt: str, secret_inputs: Collection[str]) -> Basis:
    """The part that needs no stack to be read."""
    blueprint = run.blueprint
    secret = blueprint.inputs.keys() & set(secret_inputs)
    return Basis(
        # Git may give another machine other line endings.
        files={
            name: digest(text.replace("\r\n", "\n"))
            for name, text in _files(blueprint, secret, salt)
        },
        inputs={name: value for name, value in blueprint.inputs.items() if name not in secret},
        secret_inputs={
            name: sealed(json.dumps(blueprint.inputs[name]), salt) for name in sorted(secret)
        },
        lookups={},
        altered=[],
        places=dict(run.environment.places),
        stacks={},
    )


def _files(blueprint: Blueprint, secret: set[str], salt: str) -> Iterator[tuple[str, str]]:
    yield "the blueprint", read_text(blueprint.path)
    for name, step in blueprint.steps.items():
        if name in blueprint.templates and step.template:
            text = blueprint.templates[name].text.replace("\r\n", "\n")
            # A rendered template may hold a secret input, which a plain digest would let one guess.
            is_rendered = secret and step.template.lower().endswith(".j2")
            file = step.hosted_template or PurePath(step.template).as_posix()
            yield file, sealed(text, salt) if is_rendered else text
            yield from _packaged_files(blueprint, name)
        for script in step.scripts:
            yield PurePath(script).as_posix(), read_text(blueprint.path.parent / script)


def _packaged_files(blueprint: Blueprint, step: str) -> Iterator[tuple[str, str]]:
    """Line endings count in these, since they are part of what is stored."""
    for content in blueprint.package(step).contents:
        name = os.path.relpath(content.path, blueprint.path.parent)
        yield name + (" (zipped)" if content.is_archived else ""), content.pin()


def resumes(run: Run, saved: SavedPlan) -> bool:
    """Whether the run has begun to apply that very plan."""
    return run.resumed and SAVED_PLAN.read(run.record) == saved.id


def check_files_and_place(run: Run, saved: SavedPlan) -> None:
    """Raises InputError. It comes before the plan, which other files could keep from being made."""
    then, now = saved.basis, _local_basis(run, saved.id, saved.basis.secret_inputs)
    moved = [
        f"The input {name} is {_quoted(now.inputs, name)}, and was {_quoted(then.inputs, name)}."
        for name in _differing(then.inputs, now.inputs)
    ]
    moved += [
        f"The secret input {name} has another value."
        for name in _differing(then.secret_inputs, now.secret_inputs)
    ]
    moved += [
        f"{'The blueprint' if name == 'the blueprint' else f'The file {name}'} has changed."
        for name in _differing(then.files, now.files)
        if name in then.files.keys() & now.files.keys()
    ]
    for name in [] if moved else _differing(then.places, now.places):
        was, is_now = _spoken_place(then.places.get(name)), _spoken_place(now.places.get(name))
        moved.append(f"The stack of {name} would be {is_now}, and the plan is for {was}.")
    if run.record.state == "rolling_back" and not resumes(run, saved):
        moved.append(
            f"The rollback of {run.record.id} is half done. Finish it with `phasegate rollback`."
        )
    _refuse(moved)


def check_cloud(steps: Steps, saved: SavedPlan) -> None:
    """Raises InputError unless the new plan is the saved one, or what is left of it."""
    is_resumed, then, now = resumes(steps.run, saved), saved.basis, read_basis(steps, saved.id)
    moved: list[str] = []
    for name, step in steps.items():
        has_begun = is_resumed and bool(step.record.operation or step.record.changed)
        if has_begun:
            theirs = others_changes(step, stack) if (stack := step.stack.look()) else []
            moved += [f"The stack {step.stack.name} has been changed: {one}." for one in theirs]
        elif name in then.stacks and name in now.stacks and then.stacks[name] != now.stacks[name]:
            moved.append(_how_it_moved(step.stack.name, then.stacks[name], now.stacks[name]))
        values = now.lookups.get(name, {})
        moved += [
            f"The {what}, which {name} reads, has changed."
            for what, value in then.lookups.get(name, {}).items()
            if values.get(what, value) != value and not (is_resumed and what in then.altered)
        ]
    _refuse(moved or list(_other_work(steps, saved, is_resumed=is_resumed)))


def _how_it_moved(stack: str, then: str, now: str) -> str:
    if not (then and now):
        return f"The stack {stack} has been {'deleted' if then else 'created'}."
    return f"The stack {stack} has been changed, and is {now.split()[1]}."


def _other_work(steps: Steps, saved: SavedPlan, *, is_resumed: bool) -> Iterator[str]:
    """What no file or revision shows: a nested template, a queue's policy, a group's instances."""
    for name, planned in steps.plan.steps.items():
        shown = saved.step(name)
        was_idle = shown is None or shown.action in IDLE
        if planned.has("refusal"):
            continue
        if is_resumed:
            is_same = not (was_idle and planned.action not in IDLE) and not _unshown(planned, shown)
        else:
            is_same = (
                shown.fingerprint == planned.fingerprint if shown else not planned.changes_something
            )
        if not is_same:
            resources = _unshown(planned, shown) if is_resumed else _other_changes(planned, shown)
            where = f", to {', '.join(resources)}" if resources else ""
            yield f"The step {name} would now do something else than the plan showed{where}."
    for shown in saved.plan.steps:
        if shown.step not in steps and shown.action not in IDLE:
            yield f"The journal here does not know the step {shown.step}, which the plan prunes."


def _other_changes(planned: StepPlan, shown: ShownStep | None) -> list[str]:
    then = {one.resource: one.model_dump() for one in shown.changes} if shown else {}
    listed = json.loads(json.dumps(planned.document()["changes"]))
    return _differing(then, {one["resource"]: one for one in listed})


def _unshown(planned: StepPlan, shown: ShownStep | None) -> list[str]:
    """For a resumed run, whose values have filled in. A migration has resources of its own."""
    if shown and (shown.migration or any(one.code == "estimated" for one in shown.remarks)):
        return []
    listed = {one.resource for one in shown.changes} if shown else set()
    # An operation that is still in flight leaves only an estimate of what comes after it.
    changes = [] if planned.has("note", "estimated") else planned.changes
    return [one.resource for one in changes if one.resource not in listed]


def _spoken_place(place: str | None) -> str:
    account, _, rest = (place or "").partition("/")
    region, _, stack = rest.partition("/")
    return f"{stack} in {region} of the account {account}" if stack else "none"


def _differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in dict.fromkeys([*then, *now]) if then.get(name) != now.get(name)]


def _quoted(inputs: Mapping[str, Any], name: str) -> str:
    return json.dumps(inputs[name], ensure_ascii=False) if name in inputs else "secret or absent"


def _refuse(moved: list[str]) -> None:
    if moved:
        found = [Problem("--plan", None, one) for one in moved]
        verdict = Problem("--plan", None, "The plan is stale. Nothing was changed.", MAKE_A_NEW_ONE)
        raise InputError(*found, verdict)
