"""Whether a stack may be deleted. A destroy, a prune and a rollback all ask here."""

from phasegate.blueprints.digraph import reachable
from phasegate.tasks.plan.sharing import Sharing
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.diff import ask_consent, lacking_consent
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.inventory import inventory


def plan_removal(step: StepRun, stack: Stack, sharing: Sharing) -> None:
    """The step's action becomes `delete`, or `keep` with the reason as a warning."""
    planned, owner = step.planned, step.journal.owner
    planned.action = "keep"
    # Naming a stack with --only settles a suspicion. Nothing overrules the record.
    is_named = step.name in step.options.only
    if users := sharing.users(step):
        planned.warnings.append(f"It is also used by {users}, and goes when its last user does.")
        planned.lets_go = True
    elif step.spec.protect:
        planned.warnings.append("It has `protect: true`.")
    elif stack.termination_protection:
        planned.warnings.append("It has termination protection.")
    elif not is_named and (why := sharing.suspected_users(step)):
        planned.warnings.append(
            f"The journal does not know all of its users, and {why}. If nothing uses it, delete it "
            f"with `phasegate destroy --only {step.name}`."
        )
        planned.lets_go = True
    else:
        planned.action, planned.changes = "delete", inventory(step.stack.reader, stack)
        if step.is_dropped and owner and owner.protect is None:
            planned.warnings.append("The release that deployed it did not record `protect`.")


def plan_dropped(step: StepRun, sharing: Sharing) -> None:
    """A stack that the blueprint no longer names is deleted only when that is asked for."""
    planned, stack, options = step.planned, step.stack.look(), step.options
    if stack is None:
        planned.action = "absent"
    elif step.name in options.only or options.prune:
        planned.notes.append(f"{_why_dropped(step)}.")
        plan_removal(step, stack, sharing)
    else:
        planned.action = "keep"
        planned.warnings.append(dropped_warning(step))


def dropped_warning(step: StepRun) -> str:
    return f"{_why_dropped(step)}, and its stack is still there. `--prune` deletes it."


def _why_dropped(step: StepRun) -> str:
    is_skipped = step.name in step.blueprint.skipped
    return "Its `when` is false" if is_skipped else "The blueprint no longer names it"


def keep_what_others_stand_on(steps: Steps) -> None:
    """No stack is deleted from under one that stays, or let go of while one of ours needs it."""
    plan = steps.plan

    def beneath(name: str) -> list[str]:
        return sorted(reachable(steps.upstream, [name]) - {name})

    leaving = {name for name, one in plan.steps.items() if one.action == "delete" or one.lets_go}
    if not leaving:
        return
    staying = [
        name
        for name, step in steps.items()
        if step.stack.name and step.planned.action not in ("delete", "absent")
        if leaving.intersection(beneath(name)) and (step.stack.look() or _is_deployed(step))
    ]
    for name in staying:
        for planned in (plan.steps[other] for other in beneath(name)):
            if planned.action == "delete":
                planned.action, planned.changes = "keep", []
                planned.warnings.append(f"{name} is kept, and depends on it.")
            if name not in leaving:
                planned.lets_go = False


def _is_deployed(step: StepRun) -> bool:
    return step.planned.action in ("create", "recreate")


def ask_for_consent(step: StepRun) -> None:
    lacking = lacking_consent(step.planned.changes, step.name, step.consent)
    step.planned.refusals += [ask_consent(change, step.name) for change in lacking]
