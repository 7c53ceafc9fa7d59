"""The stacks that a blueprint and its inputs name, with their journal and their locks."""

import re
from collections.abc import Iterable, Iterator

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.cloud import Cloud
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.journal import Journal
from phasegate.tasks.state.lock import LockTable
from phasegate.tasks.state.records import RunRecord
from phasegate.tasks.state.stores import FolderStore, S3Store, Store, home


class Environment:
    def __init__(self, blueprint: Blueprint, options: Options) -> None:
        self._inputs = blueprint.inputs
        self.cloud = Cloud(options.endpoint, options.stop)
        steps = [
            (self.cloud.at(step.region, step.role_arn), step.stack)
            for step in blueprint.steps.values()
        ]
        with_stacks = [(aws, stack) for aws, stack in steps if stack]
        # The journal's place depends neither on the order of steps nor on the caller's region.
        base = min(
            (aws for aws, _ in with_stacks or steps), key=lambda one: (one.account, one.region)
        )
        store = self._open_store(blueprint, options, base)
        endpoint = self.cloud.endpoint_name(base)
        self.journal = Journal(store, f"{endpoint}/{base.account}/{base.region}", blueprint.name)
        self.locks = LockTable(store, endpoint)
        # A blueprint with no stack is locked under its own name.
        named = with_stacks or [(base, f"({blueprint.name})")]
        self.stacks = [f"{aws.account}/{aws.region}/{stack}" for aws, stack in named]

    def _open_store(self, blueprint: Blueprint, options: Options, base: Aws) -> Store:
        if options.store:
            return options.store
        if blueprint.state and not options.sandboxed:
            return S3Store(blueprint.state, self.cloud.at(base.region))
        return FolderStore(options.home or home())

    def history(self) -> Iterator[RunRecord]:
        """Newest first. Another environment's run counts only if it changed a stack of this one."""
        for run in self.journal.runs(self.stacks):
            if not self.foreign_inputs(run) or self._has_touched_ours(run):
                yield run

    def _has_touched_ours(self, run: RunRecord) -> bool:
        return any(
            step.changed or (step.notes and run.unfinished)
            for step in self.journal.with_steps(run).steps
            if step.place in self.stacks
        )

    def latest(self) -> RunRecord | None:
        """The last run here. A recovery does not count: it leaves an unfinished run unfinished."""
        return next((run for run in self.history() if run.kind != "recover"), None)

    def foreign_inputs(self, run: RunRecord) -> str:
        """The inputs that mark a run as another environment's, such as "env=staging", or "".

        The run shares a stack with this environment. It is another's if one of its inputs has
        another value, and that value is a word in the names of the stacks that only it has.
        """
        theirs, ours = set(run.stacks), set(self.stacks)
        if ours <= theirs:
            return ""
        only_theirs = _words(theirs - ours) - _words(ours - theirs)
        return ", ".join(
            f"{name}={value}"
            for name, value in run.inputs.items()
            if value != self._inputs.get(name, value) and _words([value]) & only_theirs
        )


def _words(texts: Iterable[object]) -> set[str]:
    return {word for text in texts for word in re.findall(r"[a-z0-9]+", str(text).lower())}
