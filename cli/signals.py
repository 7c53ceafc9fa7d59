"""Turning Ctrl-C and SIGTERM into an orderly stop."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from phasegate.tasks.control.waits import Stop


@contextmanager
def stopping_on_signals() -> Iterator[Stop]:
    stop = Stop()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if stop.requested and number == signal.SIGINT:
            # This is safe, because every change is in the journal before it is made.
            os._exit(130)
        with suppress(OSError):  # The run stops even if nobody can be told.
            os.write(2, b"\nStopping. Ctrl-C again ends it at once.\n")
        stop.cancel(f"The run was stopped by {signal.Signals(number).name}.")

    earlier = {
        number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
