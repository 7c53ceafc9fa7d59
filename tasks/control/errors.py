"""The ways in which work ends early. Bad input is `blueprints.problems.InputError`."""


class Failure(Exception):
    """The deployment went wrong. With `on_failure: rollback`, this starts a rollback."""


class TimedOut(Failure):
    """A wait passed its deadline."""


class AwsError(Failure):
    """AWS understood a call and refused it."""

    def __init__(self, call: str, code: str, message: str) -> None:
        super().__init__(call, code, message)
        self.call, self.code, self.message = call, code, message

    def __str__(self) -> str:
        return f"{self.call} was refused ({self.code}): {self.message}"

    @property
    def denied(self) -> bool:
        return self.code.startswith(("AccessDenied", "Unauthorized"))


class Halted(Exception):
    """Another step failed, so this one went no further."""


class Stopped(Exception):
    """The run cannot go on, though nothing is known to be wrong. Running it again resumes it."""


class Unreachable(Stopped):
    """AWS gave no usable answer. A call that changes something may still have taken effect."""


class Locked(Exception):
    """Another run holds one of the stacks."""
