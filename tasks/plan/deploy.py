"""The plan of a deploy."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from phasegate.blueprints.cfn.parameter_store import SSM_REFERENCE
from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.blueprints.hazards.steps import blueprint_hazards
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.values import Reference, lates
from phasegate.blueprints.packaging.package import Package
from phasegate.blueprints.problems import InputError
from phasegate.tasks.actions.plan import plan_actions
from phasegate.tasks.bootstrap.plan import generations_in_doubt, review_boot
from phasegate.tasks.control.errors import Failure, MissingValue
from phasegate.tasks.plan.basis import check_cloud
from phasegate.tasks.plan.collisions import review_collisions
from phasegate.tasks.plan.contexts import Described
from phasegate.tasks.plan.cross_stack import review_inflows
from phasegate.tasks.plan.desired_state import desired_state
from phasegate.tasks.plan.exports import review_exports
from phasegate.tasks.plan.forecast import as_it_is, forecast, view_to_be
from phasegate.tasks.plan.inflow_reader import InflowReader
from phasegate.tasks.plan.inflows import Foreseen, earlier_steps, foresee, inflows, with_foresight
from phasegate.tasks.plan.irreversible import review_irreversible
from phasegate.tasks.plan.lookups import plan_lookups, refuse_stale_lookups
from phasegate.tasks.plan.model import IDLE, Plan, StepPlan
from phasegate.tasks.plan.new_nested import look_inside
from phasegate.tasks.plan.removal import ask_for_consent, keep_what_others_stand_on, plan_dropped
from phasegate.tasks.plan.repairs import plan_repairs
from phasegate.tasks.plan.secret_trail import SecretTrail
from phasegate.tasks.plan.sharing import Sharing
from phasegate.tasks.plan.steps import check_only, each_step, plan_steps
from phasegate.tasks.plan.update import UpdatePlanner
from phasegate.tasks.plan.values import add_values
from phasegate.tasks.queue_policies.nested_moves import review_nested_moves
from phasegate.tasks.queue_policies.ownership import has_queue_policies
from phasegate.tasks.queue_policies.plan import review_policies
from phasegate.tasks.rollouts.plan import review_rolls
from phasegate.tasks.run.bulletins import Result
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import KnownLater, StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.artifacts import bucket_of, check_bucket, store_documents
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import estimate_changes
from phasegate.tasks.stacks.facts import next_move
from phasegate.tasks.stacks.nested_templates import nested_to_be
from phasegate.tasks.stacks.nesting import Nested, read_nested
from phasegate.tasks.stacks.stuck import explain_stuck


@dataclass(frozen=True)
class _Reads:
    """What planning reads, and the plan must not keep, since it may hold secrets."""

    outside: InflowReader = field(default_factory=InflowReader)
    # By step.
    described: dict[str, Described] = field(default_factory=dict)
    nested: dict[str, dict[str, Nested]] = field(default_factory=dict)


def plan_deploy(run: Run, command: str = "deploy") -> Plan:
    """A big template may make it create a bucket. If no deploy follows, the caller removes that."""
    steps = planned_steps(run, command)
    if saved := run.options.saved_plan:
        check_cloud(steps, saved)
    return steps.plan


def planned_steps(run: Run, command: str = "deploy") -> Steps:
    steps = Steps.for_planning(run, Goal.DEPLOY, command)
    plan, reads = steps.plan, _Reads()
    check_only(steps, steps if run.options.prune else run.blueprint.steps)
    plan_repairs(steps)
    plan_steps(steps, steps.upstream, partial(_plan_any_step, Sharing(steps), reads))
    keep_what_others_stand_on(steps)
    each_step(steps, {}, partial(_read_nested, reads))
    review_inflows(steps, reads.outside, reads.nested)
    refuse_stale_lookups(steps)
    for name, desired in plan.desired.items():
        if steps[name].is_chosen:
            review_boot(steps[name], desired)
            review_rolls(steps[name], desired)
    review_policies(steps)
    review_nested_moves(steps, reads.nested)
    plan_steps(steps, {}, _review_with_others)
    review_collisions(steps, reads.outside)
    _add_values(steps, reads)
    _add_findings(run.blueprint, plan)
    if run.resumed:
        plan.note(
            "resumes",
            f"The run {run.record.id} did not finish. A deploy resumes it. "
            "Going back undoes that run too.",
        )
    for step in steps.values():
        if step.is_dropped:
            ask_for_consent(step)
            if step.planned.action == "delete":
                step.planned.limit_rollback("pruned", "The stack would not be made again.")
        else:
            step.planned.refuse("upstream-missing", *_lacking_upstream(step))
            step.planned.refuse("misplaced-rename", *_misplaced_rename(step))
    plan.note(
        "made-up", *[f"Made up for the sandbox: {name}" for name in sorted(run.secrets.made_up)]
    )
    return steps


def _add_findings(blueprint: Blueprint, plan: Plan) -> None:
    """Add what `check` finds, each finding under the first step that uses its file."""
    owners: dict[Path, str] = {}
    for name in blueprint.templates:
        for content in blueprint.files_of(name):
            owners.setdefault(content.path.resolve(), name)
    for finding in blueprint_hazards(blueprint):
        owner = owners.get(Path(finding.file).resolve(), next(iter(blueprint.steps)))
        plan.steps[owner].findings.append(finding)


def _plan_any_step(sharing: Sharing, reads: _Reads, step: StepRun) -> None:
    if step.is_dropped:
        plan_dropped(step, sharing)
    elif step.is_chosen:
        _plan_step(reads, step)
        plan_actions(step)
        if step.planned.action == "update" and (users := sharing.users(step)):
            step.planned.warn("shared", f"It is also used by {users}.")
    else:
        _plan_skip(step)


def _plan_skip(step: StepRun) -> None:
    """`--only` leaves the step out, and the others get its stack's outputs as they are."""
    step.planned.action = "skip"
    if not step.stack.name:
        return
    if stack := step.stack.look():
        step.result.publish(lambda _: as_it_is(step, stack))
    if step.name in step.blueprint.unread_templates:
        step.planned.warn(
            "lookup",
            f"Its template {step.spec.template} cannot be read, so the exports and the queues that "
            "it would take are not known.",
        )
    # A queue that another step gives up may be meant for this one, and must not be cleared.
    elif has_queue_policies(step.blueprint.templates[step.name]):
        with suppress(Failure, InputError):
            step.plan.desired[step.name], _ = desired_state(step)


def _lacking_upstream(step: StepRun) -> list[str]:
    """A step that `--only` leaves out must have a stack at rest, if this one builds on it."""
    found = []
    for name in sorted(step.blueprint.upstream(step.name)) if step.is_chosen else ():
        source = step.peers[name]
        if source.planned.action == "skip" and source.stack.name and not source.planned.refusals:
            stack = source.stack.look()
            if next_move(stack) != "update":
                status = stack.status if stack else "not deployed"
                found.append(f"It comes after {name}, which is {status}. Add `--only {name}`.")
    return found


def _misplaced_rename(step: StepRun) -> list[str]:
    """`renamed_from` keeps only a default name, and the old step may have had another."""
    old = step.peers.get(step.spec.renamed_from or "")
    if not (old and old.is_dropped and step.planned.action == "create"):
        return []
    return [
        f"It is renamed from {old.name}, whose stack is {old.stack.name} in {old.aws.region}, and "
        f"would make a second one. Give it `stack: {old.stack.name}` and that step's region."
    ]


def _plan_step(reads: _Reads, step: StepRun) -> None:
    planned = step.planned
    planned.gates = [entry.gate.title() for entry in step.spec.ready]
    if not step.stack.name:
        return
    # Until more is known, later steps must take every output and physical id to be changing.
    step.result.publish(lambda _: Result(replacing=None))
    stack = step.stack.look()
    planned.action = "may update" if stack and stack.deployed else "create"
    desired, warnings = desired_state(step)
    wanted = inflows(step, desired, stack)
    foreseen = foresee(wanted, earlier_steps(step)) if wanted else []
    desired = with_foresight(desired, foreseen)
    planned.warn("omitted-parameter", *warnings)
    planned.known_later = sorted(_spoken_later(desired, foreseen))
    desired = replace(desired, later=desired.later | generations_in_doubt(step))
    step.plan.desired[step.name] = desired

    if stack and stack.busy:
        planned.note("busy", f"The stack is {stack.status}. The deploy waits for that first.")
    if stack and next_move(stack) == "refuse":
        planned.refuse("stuck", explain_stuck(step, stack))
        return
    check_bucket(step)
    described = Described({}, {})
    if stack and stack.deployed:
        store_documents(step)
        planner = UpdatePlanner(step, desired, stack, reads.outside)
        planner.plan(foreseen)
        described = planner.described
    else:
        # No change set is made, since one would leave an empty stack behind.
        planned.changes = estimate_changes(None, desired.template, desired.values(None), ())
        if stack and stack.status.startswith("ROLLBACK"):
            planned.action = "recreate"
            planned.warn(
                "failed-create", "Its first create failed. The empty stack is deleted first."
            )
    is_unchanged = planned.action in IDLE
    result = as_it_is(step, stack) if stack and is_unchanged else forecast(step, desired, stack)
    step.result.publish(lambda _: result)
    package, view = step.blueprint.package(step.name), view_to_be(step, desired, stack)
    planned.changes, reads.described[step.name] = look_inside(
        package, view, planned.changes, described
    )
    if package.parts and not is_unchanged:
        paths = ", ".join(dict.fromkeys(one.location.written for one in package.parts))
        planned.note("packaged", f"Packaged for the bucket {bucket_of(step)}: {paths}.")
        planned.warn("private-files", *_private_files(package))
    _note_unseen(planned)
    ask_for_consent(step)
    review_irreversible(step, desired, stack)


def _spoken_later(desired: Desired, foreseen: list[Foreseen]) -> set[str]:
    dynamic = {str(one.inflow) for one in foreseen if one.inflow.used_as == SSM_REFERENCE}
    return dynamic | (desired.later - {SSM_REFERENCE})


def _review_with_others(step: StepRun) -> None:
    if step.stack.name and step.planned.action not in IDLE:
        review_exports(step)
    if step.is_chosen and not step.is_dropped:
        _review_references(step)


def _review_references(step: StepRun) -> None:
    """Gates and bootstrap are filled in only as the step runs, which is too late to refuse it."""

    def look_up(reference: Reference) -> str:
        # An instance gets an attribute of its own stack with no output, if the resource is there.
        is_inside = reference.step == step.name and reference.kind == "resources"
        if is_inside and f"{reference.name}.id" in (step.result.now.to_have or ()):
            raise KnownLater(str(reference))
        return step.lookup(reference)

    for late in lates([step.spec.gates, step.spec.bootstrap]):
        try:
            late.fill(look_up)
        except KnownLater:
            pass
        except MissingValue as error:
            if str(error) not in step.planned.refusals:
                step.planned.refuse("missing-value", str(error))


def _add_values(steps: Steps, reads: _Reads) -> None:
    trail = SecretTrail(steps, reads.nested, reads.described)
    steps.plan.secret_inputs = trail.inputs | steps.run.withheld_inputs
    for name, step in steps.items():
        uses = filter(None, trail.uses(name))
        steps.plan.hidden_parameters[name] = {key for use in uses for key in use.sinks}
        if step.is_chosen and not step.is_dropped:
            plan_lookups(step)

    def add(step: StepRun) -> None:
        if step.stack.name and step.planned.action not in IDLE:
            described = reads.described.get(step.name, Described({}, {}))
            add_values(step, described, reads.outside, trail)

    plan_steps(steps, {}, add)


def _read_nested(reads: _Reads, step: StepRun) -> None:
    """Those that are deployed, and the templates of new ones."""
    stack, found = step.stack.look() if step.stack.name else None, {}
    if stack and stack.deployed:
        found = read_nested(step.stack.reader, stack, step.stack.template(stack))
    if desired := step.plan.desired.get(step.name):
        view = view_to_be(step, desired, stack)
        found = nested_to_be(step, view, apart_from=found) | found
    reads.nested[step.name] = found


def _private_files(package: Package) -> list[str]:
    return [
        f"{content.path / name} is packaged with the code. Name a folder that lacks it."
        for content in package.contents
        for name in (".aws", ".env", ".git")
        if (content.path / name).exists()
    ]


def _note_unseen(planned: StepPlan) -> None:
    seen = {change.resource.rpartition(".")[0] for change in planned.changes}
    for change in planned.changes:
        if (change.action, change.type) == ("add", NESTED_STACK) and change.resource not in seen:
            planned.note(
                "unseen-nested",
                f"{change.resource} is a new nested stack. What is inside it is not shown.",
                about=[change.resource],
            )
