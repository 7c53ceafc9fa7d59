"""Shows the invariants all that happens in one cloud."""

from phasegate.runtime import clock
from phasegate.sandbox.cloud import Cloud
from phasegate.sandbox.faults import is_read
from phasegate.sandbox.judge.actions import Actions
from phasegate.sandbox.judge.capacity import Capacity
from phasegate.sandbox.judge.case import Case
from phasegate.sandbox.judge.commands import Command
from phasegate.sandbox.judge.data import Data
from phasegate.sandbox.judge.environment import Environment
from phasegate.sandbox.judge.figures import Figures
from phasegate.sandbox.judge.order import Order
from phasegate.sandbox.judge.plan import Plan
from phasegate.sandbox.judge.queue_policy import QueuePolicy
from phasegate.sandbox.judge.repairs import Repairs
from phasegate.sandbox.judge.secret import Secret
from phasegate.sandbox.judge.verdict import Verdict
from phasegate.sandbox.records import Call, Moment


class Judge:
    def __init__(self, cloud: Cloud) -> None:
        self.case = Case(cloud)
        kinds = (
            Capacity,
            QueuePolicy,
            Order,
            Data,
            Repairs,
            Environment,
            Secret,
            Verdict,
            Figures,
            Plan,
        )
        self.actions = Actions(self.case)
        self._invariants = [*(kind(self.case) for kind in kinds), self.actions]
        # The cloud would take an error of the judge's for a failure of its own, and carry on.
        self.errors: list[Exception] = []
        cloud.witnesses.append(self._witness)

    def start(self, command: Command) -> None:
        command.started = clock.now()
        self.case.commands[command.name] = command
        for invariant in self._invariants:
            invariant.on_start(command)

    def stored(self, command: Command, key: str, data: bytes) -> None:
        command.read_record(key, data)
        self.shown(command, data.decode(), where="the journal")

    def shown(self, command: Command, text: str, where: str = "the log") -> None:
        """A promotion is never started, since its runs are. It only has to keep secrets."""
        for invariant in self._invariants:
            if command.name in self.case.commands or isinstance(invariant, Secret):
                invariant.on_output(command, where, text)

    def end(self, command: Command, reported: str, message: str) -> None:
        command.ended, command.reported, command.message = clock.now(), reported, message
        self.shown(command, message)
        for invariant in self._invariants:
            invariant.on_end(command)

    def _witness(self, record: Call | Moment) -> None:
        try:
            if isinstance(record, Moment):
                self.case.note_moment(record)
                for invariant in self._invariants:
                    invariant.on_moment(record)
            elif record.outcome == "ok" and not is_read(record.action):
                self.case.note_call(record)
                for invariant in self._invariants:
                    invariant.on_call(record)
        except Exception as error:
            self.errors.append(error)
