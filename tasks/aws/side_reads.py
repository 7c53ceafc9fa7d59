"""Reads that only inform people. They are bounded in time, and can neither fail nor stop a run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from phasegate.runtime import clock
from phasegate.runtime.threads import in_background
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.control.waits import Stop

# A place, and what to read there.
Read = tuple[Aws, Callable[[Aws], object]]


def aside(aws: Aws, stop: Stop) -> Aws:
    """The same place, with few retries, and ended by `stop` and not by the run's."""
    return replace(aws, stop=stop, attempts=3)


def read_within(seconds: float, reads: Mapping[str, Read]) -> list[str]:
    """Make the named reads side by side. Returns a sentence for each that did not succeed."""
    stop, give_up_at = Stop(), clock.monotonic() + seconds
    started = {
        what: in_background(what, partial(read, aside(aws, stop)))
        for what, (aws, read) in reads.items()
    }
    gaps = []
    for what, outcome in started.items():
        if not outcome.wait(max(0.0, give_up_at - clock.monotonic())):
            gaps.append(f"{what} could not be read: AWS did not answer in time.")
        elif error := outcome.exception():
            why = (
                f"{error.call} was refused ({error.code})" if isinstance(error, AwsError) else error
            )
            gaps.append(f"{what} could not be read: {str(why).rstrip('.')}.")
    stop.request("The time for reading is over.")
    return gaps
