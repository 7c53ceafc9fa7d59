"""What an update of a step's stack would change, in the world that earlier steps will leave."""

from collections.abc import Sequence
from contextlib import suppress

from phasegate.blueprints.cfn.cross_stack import IMPORT_VALUE
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.language.values import references
from phasegate.tasks.control.errors import AwsError, Failure
from phasegate.tasks.plan.contexts import Described, read_values
from phasegate.tasks.plan.inflow_reader import InflowReader
from phasegate.tasks.plan.inflows import Foreseen, earlier_steps, inflows
from phasegate.tasks.plan.supposition import is_exact, merged, supposed, undecided, with_dependents
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.change_set_reader import ChangeSetFailed
from phasegate.tasks.stacks.change_sets import StackMoved, discard, propose
from phasegate.tasks.stacks.convergence import is_unchanged
from phasegate.tasks.stacks.desired import Desired, changed_parameters
from phasegate.tasks.stacks.diff import Change, estimate_changes, holds_data, mentions
from phasegate.tasks.stacks.facts import Stack


class UpdatePlanner:
    def __init__(
        self, step: StepRun, desired: Desired, stack: Stack, outside: InflowReader
    ) -> None:
        self._step, self._desired, self._stack, self._outside = (
            step,
            desired,
            stack,
            outside,
        )
        self._planned, self._doubt = step.planned, ""
        # The values in the last change set that was made.
        self.described = Described({}, {})

    def plan(self, foreseen: Sequence[Foreseen]) -> None:
        """Set the step's action and its changes."""
        desired, planned = self._desired, self._planned
        view = TemplateView(desired.template, desired.values(self._stack), self._step.place)
        coming = supposed(desired, view, foreseen) if desired.later else None
        if not (coming and is_exact(desired, foreseen) and self._plan_exactly(coming)):
            sure = self._with_todays_values()
            if coming or sure is None:
                sure = self._completed(view.expanded, sure, self._try(coming) if coming else None)
            planned.changes = sure
        self._warn()

    def _changes(self, desired: Desired) -> list[Change] | None:
        """None means that nothing changes. The list is empty if only outputs or the like do."""
        step = self._step
        change_set = propose(step, desired, self._stack)
        if change_set is None:
            return None
        try:
            if change_set.changes:
                self.described = read_values(step, change_set.id, change_set.stack_id)
        finally:
            discard(step, change_set.id)
        if change_set.warning and not self._planned.has("warning", "unseen-nested"):
            self._planned.warn("unseen-nested", change_set.warning)
        return change_set.changes

    def _plan_exactly(self, coming: Desired) -> bool:
        """False if no change set can be had."""
        if not self._stack.busy:
            with suppress(Failure, AwsError):
                changes = self._changes(coming)
                self._planned.changes = changes or []
                # A parameter that was given its value outright may still be another in the stack.
                is_same = changes is None and self._desired.later.isdisjoint(coming.parameters)
                self._planned.action = "unchanged" if is_same else "may update"
                return True
        return False

    def _try(self, desired: Desired) -> list[Change] | None:
        """None if no change set can be had."""
        if not self._stack.busy:
            with suppress(Failure, AwsError):
                return self._changes(desired) or []
        return None

    def _with_todays_values(self) -> list[Change] | None:
        """The changes that do not wait on earlier steps. None if no change set can be had."""
        desired, stack = self._desired, self._stack
        if stack.busy or (desired.later & desired.parameters.keys()) - stack.parameters.keys():
            return None
        try:
            changes = None if is_unchanged(self._step, desired, stack) else self._changes(desired)
        except (Failure, AwsError) as error:
            if not (isinstance(error, StackMoved) or desired.later or self._may_be_cured(error)):
                raise
            self._doubt = str(error)
            return None
        if changes is not None:
            self._planned.action = "update"
        elif not desired.later:
            self._planned.action = "unchanged"
        return changes or []

    def _may_be_cured(self, error: Exception) -> bool:
        """Whether an earlier step may remove the cause of a change set's failure."""
        step, desired = self._step, self._desired
        earlier = earlier_steps(step)
        if isinstance(error, ChangeSetFailed) and error.taken is not None:
            freed = {
                one.type for other in earlier for one in other.planned.changes if one.may_destroy
            }
            return bool(freed) and error.taken <= freed
        # CloudFormation looks up the value of a parameter with a type such as a key pair's name.
        is_checked = any(
            "AWS::" in str(desired.template.parameters.get(name, {}).get("Type"))
            and any(step.peers[one.step] in earlier for one in references(value))
            for name, value in step.spec.parameters.items()
        )
        wanted = inflows(step, desired, self._stack) if earlier else []
        is_missing = any(self._outside.value(step, one) is None for one in wanted)
        return is_checked or is_missing or bool(earlier and "No export named" in str(error))

    def _completed(
        self, view: TemplateView, sure: list[Change] | None, feared: list[Change] | None
    ) -> list[Change]:
        """Add what change sets cannot show. Either list is None if its change set failed."""
        desired, stack, template = self._desired, self._stack, self._desired.template
        values = desired.values(stack)
        if sure is None:
            moving = changed_parameters(desired, stack)
            guessed = estimate_changes(self._step.stack.template(stack), template, values, moving)
        else:
            guessed = estimate_changes(template, template, values, desired.later)
        is_conditional = any(name in desired.later for name, _ in mentions(template.conditions))
        if feared is None or is_conditional:
            self._note_estimate()
        if is_conditional:
            feared = [*(feared or []), *undecided(view, self._step.stack.resources())]
        elif feared is not None:
            # A stand-in may not have reached every use of a value, but it reaches every import.
            missed = desired.later - {IMPORT_VALUE}
            guessed = [
                one
                for one in guessed
                if one.action != "may modify" or not missed.isdisjoint(one.properties)
            ]
        changes = merged(sure or [], feared or [], guessed)
        if self._planned.has("note", "estimated"):
            return with_dependents(view, changes)
        return changes

    def _note_estimate(self) -> None:
        self._planned.note(
            "estimated",
            "The changes are estimated from the templates, so there may be others, and any of "
            f"them may be a replacement. {self._doubt}".strip(),
        )

    def _warn(self) -> None:
        planned, stack, role = self._planned, self._stack, self._desired.service_role
        if planned.action == "unchanged" and role not in (None, stack.service_role):
            planned.warn(
                "service-role",
                "Its service_role is not applied: a change set takes one only together with "
                f"another change. Until then it keeps {stack.service_role or 'having none'}.",
            )
        is_estimated = planned.has("note", "estimated")
        for change in planned.changes:
            is_at_risk = change.at_worst or (is_estimated and change.action == "may modify")
            if is_at_risk and holds_data(change.type):
                planned.warn(
                    "data-at-risk",
                    f"{change.resource} holds data and may change. If that turns out to mean "
                    "replacing it, the deploy stops there and asks for consent.",
                    about=[change.resource],
                )
        if stack.is_unfinished and planned.action != "unchanged":
            planned.warn(
                "rollback-disabled",
                "It was made with rollback disabled, and is updated the same way.",
            )
