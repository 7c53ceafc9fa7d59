"""What each invariant is shown."""

from typing import ClassVar

from phasegate.sandbox.judge.case import Case, InvariantName
from phasegate.sandbox.judge.commands import Command
from phasegate.sandbox.records import Call, Moment


class Invariant:
    """Each method is called at the very instant, so the cloud is as the event has left it."""

    name: ClassVar[InvariantName]

    def __init__(self, case: Case) -> None:
        self.case = case

    def report(self, code: str, message: str, subject: object = None, severity: int = 0) -> None:
        self.case.report(self.name, code, message, subject, severity)

    def on_start(self, command: Command) -> None:
        """The command is about to run."""

    def on_call(self, call: Call) -> None:
        """A call that changes something has taken effect."""

    def on_moment(self, moment: Moment) -> None:
        """Something has entered the cloud's timeline."""

    def on_output(self, command: Command, where: str, text: str) -> None:
        """The command has stored or shown this."""

    def on_end(self, command: Command) -> None:
        """The command has ended or died."""
