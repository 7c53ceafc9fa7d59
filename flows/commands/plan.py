"""Working out what a deploy would do, leaving nothing behind."""

from pathlib import Path

from phasegate.blueprints.hazards.steps import blueprint_hazards
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.flows.lifecycle import plan_steps, sanitised, scrub_plan, step_order
from phasegate.flows.step import PATTERNS, desire
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.stacks.change_sets import StackMoved, discard, propose
from phasegate.tasks.stacks.converge import is_unchanged
from phasegate.tasks.stacks.desired import Desired, changed_parameters, from_ssm, no_echo
from phasegate.tasks.stacks.diff import (
    Change,
    ask_consent,
    estimate_changes,
    holds_data,
    lacking_consent,
    stable_outputs,
)
from phasegate.tasks.stacks.facts import NESTED_STACK, Stack, next_move
from phasegate.tasks.stacks.stuck import explain_stuck


def plan(blueprint: Blueprint, options: Options) -> Plan:
    run = Run(blueprint, options)
    with sanitised(run):
        earlier = run.latest()
        if earlier and earlier.unfinished and earlier.kind == "deploy":
            run.take_over(earlier)
        planned = plan_deploy(run)
    planned.notes += [f"Locked by {holder}." for holder in run.locks.holders(run.record.stacks)]
    scrub_plan(run, planned)
    return planned


def plan_deploy(run: Run) -> Plan:
    _look_at_all(run)
    try:
        planned = plan_steps(run, "deploy", step_order(run), _plan_step)
        for pattern in PATTERNS:
            pattern.review(run, planned)
    finally:
        run.uploads.remove_new_buckets()
    _add_findings(run.blueprint, planned)
    if run.resumed:
        planned.notes.append(f"The run {run.record.id} did not finish. A deploy resumes it.")
    planned.notes += [
        f"That run changed {work.step.stack}, which the blueprint no longer names. It is left as "
        "it is, unless the run is rolled back."
        for work in run.dropped_works()
    ]
    planned.notes += [f"Made up for the sandbox: {name}" for name in sorted(run.secrets.made_up)]
    return planned


def _add_findings(blueprint: Blueprint, planned: Plan) -> None:
    """What `check` finds, each under the first step that uses its file."""
    owners: dict[Path, str] = {}
    for name, step in blueprint.steps.items():
        scripts = [file for one in step.bootstrap.values() for file in (one.boot, one.configure)]
        for file in filter(None, [step.template, *scripts]):
            owners.setdefault((blueprint.path.parent / file).resolve(), name)
    for finding in blueprint_hazards(blueprint):
        owner = owners.get(Path(finding.file).resolve(), next(iter(blueprint.steps)))
        planned.steps[owner].findings.append(finding)


def _look_at_all(run: Run) -> None:
    """Together, the reads share a listing. In dependency order they would be a call each."""
    plan_steps(run, "deploy", {}, lambda work, *_: work.look() if work.step.stack else None)


def _plan_step(work: Work, step: StepPlan, whole: Plan) -> None:
    step.gates = [entry.gate.title() for entry in work.step.ready]
    if not work.step.stack:
        return
    work.replacing = None
    stack = work.look()
    step.action = "may update" if stack and stack.deployed else "create"
    desired, step.warnings = desire(work)
    whole.desired[work.name] = desired
    step.known_later = sorted(desired.later)

    if stack and stack.busy:
        step.notes.append(f"The stack is {stack.status}. The deploy waits for that first.")
    if stack and next_move(stack) == "refuse":
        raise Failure(explain_stuck(work, stack))
    if stack and stack.deployed:
        _plan_update(work, step, desired, stack)
    else:
        # No change set: one would leave an empty stack behind.
        step.changes = estimate_changes(None, desired.template, desired.values(None), ())
        if stack and stack.status.startswith("ROLLBACK"):
            step.action = "recreate"
            step.warnings.append("Its first create failed. The empty stack is deleted first.")
    for change in lacking_consent(step.changes, work.name, work.consent):
        step.refusals.append(ask_consent(change, work.name))
    step.irreversible = _irreversible(work, step, desired, stack)


def _plan_update(work: Work, step: StepPlan, desired: Desired, stack: Stack) -> None:
    exact = _exact_changes(work, step, desired, stack)
    if exact is None and not desired.later:
        step.action, work.outputs, work.replacing = "unchanged", stack.outputs, set()
        if desired.service_role not in (None, stack.service_role):
            step.warnings.append(
                "Its service_role is not applied: a change set takes one only together with "
                f"another change. Until then it keeps {stack.service_role or 'having none'}."
            )
        return
    deployed = work.stacks.template(stack)
    moving = changed_parameters(desired, stack)
    step.changes = exact or []
    if exact is not None and step.action == "update":
        guesses = estimate_changes(desired.template, desired.template, {}, desired.later)
    else:
        guesses = estimate_changes(deployed, desired.template, desired.values(stack), desired.later)
    certain = {change.resource for change in step.changes}
    step.changes += [change for change in guesses if change.resource not in certain]
    for change in step.changes:
        if change.action == "may modify" and holds_data(change.type):
            step.warnings.append(
                f"{change.resource} holds data and may change. If that turns out to mean "
                "replacing it, the deploy stops there and asks for consent."
            )
    if stack.status == "CREATE_FAILED":
        step.warnings.append("It was made with rollback disabled, and is updated the same way.")
    if not stack.busy:
        stable = stable_outputs(deployed, desired.template, step.changes, moving)
        work.outputs = {name: value for name, value in stack.outputs.items() if name in stable}
        work.replacing = {change.resource for change in step.changes if change.action != "modify"}


def _exact_changes(
    work: Work, step: StepPlan, desired: Desired, stack: Stack
) -> list[Change] | None:
    """From a change set, with values known only later left as they are. None for a no-op.

    The step's action becomes `update` only if a change set could be had.
    """
    if stack.busy or (desired.later & desired.parameters.keys()) - stack.parameters.keys():
        return []
    if is_unchanged(work, desired, stack):
        return None
    try:
        change_set = propose(work, desired, stack)
    except Failure as error:
        awaits_export = "No export named" in str(error) and work.record.upstream
        if not (isinstance(error, StackMoved) or awaits_export or desired.later):
            raise
        step.notes.append(f"The changes are estimated from the templates. {error}")
        return []
    if change_set is None:
        return None
    discard(work, change_set.id)
    step.action = "update"
    return change_set.changes


def _irreversible(work: Work, step: StepPlan, desired: Desired, stack: Stack | None) -> list[str]:
    if step.action == "unchanged":
        return []
    added = [c.resource for c in step.changes if c.action == "add" and holds_data(c.type)]
    if not (stack and stack.deployed):
        return [f"The stack would be kept, for the data in {', '.join(added)}."] if added else []
    deployed = work.stacks.template(stack)
    found = [f"The data in {c.resource} would not come back." for c in step.changes if c.loses_data]
    found += [
        f"{change.resource} would not rejoin the stack. A new, empty one would be made."
        for change in step.changes
        if change.action == "retain" and holds_data(change.type)
    ]
    if added:
        found.append(f"Removing {', '.join(added)} again would need consent to lose data.")
    for name in sorted(no_echo(deployed)):
        if name not in desired.template.parameters:
            found.append(f"{name} is NoEcho and is being dropped, so its value is lost.")
        elif desired.parameters.get(name) is not None:
            found.append(
                f"{name} is NoEcho: if its value changes, the old one cannot be read back."
            )
    found += [f"{name} would be read from SSM afresh." for name in sorted(from_ssm(deployed))]
    if any(change.type == NESTED_STACK for change in step.changes):
        found.append("Nested templates would be fetched afresh from their old URLs.")
    remembered = work.run.journal.restore_spelling(work.record.place, deployed.text)
    if not desired.template.text.isascii() and remembered.isascii() and "?" in remembered:
        found.append("CloudFormation returns text outside ASCII as '?', and so it would come back.")
    return found
