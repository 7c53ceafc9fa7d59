"""A stack's change, with its generations chosen and its gates kept."""

from dataclasses import fields, replace

from phasegate.blueprints.bootstrap.names import generation_parameter
from phasegate.tasks.bootstrap.decision import Decision, decide, deployed_template
from phasegate.tasks.bootstrap.generations import (
    NO_GENERATION,
    Stamp,
    is_group,
    stamped,
    stamped_resources,
)
from phasegate.tasks.bootstrap.instance_reports import record_times
from phasegate.tasks.bootstrap.keeper import Gatekeeper
from phasegate.tasks.bootstrap.latch_store import Store
from phasegate.tasks.bootstrap.latches import Publisher
from phasegate.tasks.bootstrap.notes import memory_of, notes_of
from phasegate.tasks.bootstrap.plan import delays, outdated_warning, refusals
from phasegate.tasks.bootstrap.readiness import describe, is_ready, points_of
from phasegate.tasks.run.pattern import Proceed
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.runtime.waits import SHORTEST_POLL, Pending, poll_interval
from phasegate.tasks.stacks.change_sets import StackMoved
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.settle import settle

_LOOKS = 5


class Applying:
    def __init__(self, work: Work, desired: Desired, proceed: Proceed) -> None:
        self._work, self._desired, self._proceed = work, desired, proceed
        self._store = Store(work)
        self._publisher = Publisher(work, desired.template, self._store)

    def run(self) -> Stack:
        work = self._work
        self._finish_interrupted()
        decision = self._decide()
        if self._delay(decision):
            decision = self._decide()
        stack = self._change(decision)
        # Each round renews what turned out to hold old values, which can outdate the next.
        for _ in decision.stamps:
            if not (late := self._renewable(decision)):
                break
            work.note(f"The values of {', '.join(late)} have changed, so it is launched anew.")
            decision = self._decide()
            stack = self._change(decision)
        memory_of(work).again = set()
        self._report(decision)
        return stack

    def _finish_interrupted(self) -> None:
        """An operation of this run that is still in flight may be waiting at its gates."""
        work, stack = self._work, self._work.look()
        if not (stack and stack.busy and notes_of(work) and work.record.operation):
            return
        noted = {
            name: Stamp(**{one.name: facts[one.name] for one in fields(Stamp) if one.name in facts})
            for name, facts in notes_of(work).items()
            if facts.get("generation") == stack.parameters.get(generation_parameter(name))
        }
        if work.run.restoring and not work.record.operation.restoring:
            for stamp in noted.values():
                self._publisher.shut(stamp, "the run is being rolled back")
            return
        deployed, desired = deployed_template(work, stack), self._desired
        others = [
            Stamp(
                name,
                is_group(desired.template, name),
                stack.parameters.get(generation_parameter(name), NO_GENERATION),
                pinned=not is_group(desired.template, name) and name in deployed.resources,
            )
            for name in stamped_resources(desired.template)
            if name not in noted
        ]
        again = stamped(desired, deployed, [*noted.values(), *others])
        is_same = again.template.text == deployed.text and all(
            value is None or stack.parameters.get(name) in (value, "****")
            for name, value in again.parameters.items()
        )
        keeper = Gatekeeper(work, Decision(replace(again, template=deployed), noted), self._store)
        keeper.during(lambda: self._proceed(again) if is_same else settle(work), is_last=is_same)

    def _decide(self) -> Decision:
        work = self._work
        for look in range(_LOOKS):
            try:
                decision = decide(work, self._desired, settle(work), self._store)
            except StackMoved:
                work.forget_look()
                work.run.stop.sleep(poll_interval(4.0**look))
                continue
            if not work.run.restoring and (reasons := refusals(work, decision.stamps)):
                raise Failure(" ".join(reasons))
            return decision
        raise Failure(f"The stack {work.step.stack} would not hold still.")

    def _delay(self, decision: Decision) -> bool:
        work = self._work
        if work.run.restoring or not (reasons := delays(work, decision.stamps)):
            return False
        points = [one for name in reasons for one in points_of(work, name) if one.step != work.name]
        if not work.run.blueprint.waits.can_delay(work.name):
            return False

        def look() -> bool | Pending:
            points[:] = [point for point in points if not is_ready(work, point)]
            for stamp in decision.stamps.values():
                self._publisher.refresh(stamp, settled=False)
            work.run.check_not_halted()
            return Pending(describe(points), within=4 * SHORTEST_POLL) if points else True

        timeout = max(work.run.blueprint.waits.patience(work.name, name) for name in reasons)
        return work.wait("what must be ready before it launches", look, timeout=timeout)

    def _change(self, decision: Decision) -> Stack:
        work = self._work
        doubtful = [name for name, stamp in decision.stamps.items() if stamp.in_doubt]
        before = work.resources() if doubtful else {}

        stack = Gatekeeper(work, decision, self._store).during(
            lambda: self._proceed(decision.desired)
        )
        for name in doubtful:
            if work.resources()[name].physical_id != before[name].physical_id:
                self._publisher.forget_held(decision.stamps[name])
        return stack

    def _renewable(self, decision: Decision) -> list[str]:
        stamps = decision.stamps.items()
        return [name for name, stamp in stamps if self._publisher.is_due(stamp, settled=True)]

    def _report(self, decision: Decision) -> None:
        work = self._work
        announced = work.run.plan.steps[work.name].warnings if work.run.plan else []
        for name, stamp in decision.stamps.items():
            warning = outdated_warning(
                work, replace(stamp, outdated=self._publisher.outdated(stamp))
            )
            if warning and warning not in announced:
                work.warn(warning)
            noted = notes_of(work).get(name, {})
            if noted.get("generation") == stamp.generation and not work.run.restoring:
                record_times(work, stamp)
                before = work.record.before.parameters if work.record.before else {}
                earlier = before.get(generation_parameter(name)) or ""
                self._store.prune(name, (stamp.generation, stamp.previous, earlier))
