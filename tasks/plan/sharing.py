"""Who else uses a stack, so that it is never deleted or rolled back from under them."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from phasegate.blueprints.rehearsal.copy import copy_id_in
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.reader import StackReader
from phasegate.tasks.state.format_1 import OldUsers
from phasegate.tasks.state.layout import name_of


class Sharing:
    """Each answer is in words, and is empty if there is nobody."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._state = steps, steps.run.state
        self._listings: dict[StackReader, list[str]] = {}

    @cached_property
    def _old_users(self) -> OldUsers:
        return OldUsers(self._state.layout, self._state.claim)

    def users(self, step: StepRun) -> str:
        """The other environments and blueprints that the stack's record lists."""
        others = self._state.other_users(step.record.place)
        return " and ".join(str(one.identity) for one in others)

    def suspected_users(self, step: StepRun) -> str:
        """The record lists no user from before its time, and none that has another journal."""
        if not step.journal.stack.knows_all_owners and (
            runs := self._old_users.deploys(step.record.place, self._indexed_runs(step))
        ):
            return f"the run {runs[0].id} of {runs[0].blueprint} deployed on it"
        return self._other_environment(step) if self._is_common(step) else ""

    def deployed_since(self, step: StepRun, moment: float) -> str:
        """Those that have deployed on the stack as it has been since that moment."""
        others = self._state.other_users(step.record.place)
        found = [str(one.identity) for one in others if one.has_deployed_since(moment)]
        if self._steps.run.record.environment is None:  # The run is of format 1, as theirs may be.
            runs = self._old_users.deploys(step.record.place, self._indexed_runs(step))
            found += [f"the run {run.id}" for run in runs[:1] if run.stands_since(moment)]
        return " and ".join(found)

    def last_to_change(self, step: StepRun) -> str:
        """The environment whose run made the last operation that the stack's record knows."""
        operation = step.journal.stack.operation
        return next(
            (
                f"The run {run} of {owner.identity}"
                for owner in self._state.owners_records(step.record.place)
                for run in owner.runs
                if operation and operation.is_of(run) and run != step.journal.run_id
            ),
            "",
        )

    def _indexed_runs(self, step: StepRun) -> set[str]:
        """The runs of the environments that have migrated, and so speak for themselves."""
        records = [self._state.history.record, *self._state.owners_records(step.record.place)]
        return {run for record in records for run in record.runs}

    def _is_common(self, step: StepRun) -> bool:
        owner = step.journal.owner
        if step.is_dropped:
            return owner is not None and owner.common
        return self._steps.run.environment.is_common(step.name)

    def _other_environment(self, step: StepRun) -> str:
        """AWS shows whether another environment's own stacks are there."""
        run = self._steps.run
        naming = run.blueprint.naming
        shared_by = naming[step.name].used if step.name in naming else frozenset()
        own = {name_of(place) for place in run.roster.names}
        for name, varying in naming.items():
            if varying.in_place - shared_by and not step.journal.stack.knows_all_owners:
                return "other environments are in other regions or accounts, and may use it"
            if varying.in_name - shared_by:
                spec = run.blueprint.steps.get(name) or run.blueprint.skipped[name]
                # The step may have had another region when the other environment was deployed.
                for reader in (run.roster.reader(spec), step.stack.reader):
                    for stack in self._unrecorded_stacks(reader, varying.pattern):
                        if stack not in own | {spec.stack}:
                            return f"{stack} looks like another environment's, which may use it"
        return ""

    def _unrecorded_stacks(self, reader: StackReader, pattern: str) -> Iterator[str]:
        """The live stacks with such a name whose environments cannot speak for themselves."""
        if reader not in self._listings:
            self._listings[reader] = reader.live_names()
        for name in self._listings[reader]:
            if fnmatchcase(name, pattern) and not copy_id_in(name):
                place = f"{reader.aws.account}/{reader.aws.region}/{name}"
                if not self._state.stack(place).users(apart_from=self._state.key):
                    yield name
