"""Running an action's program to its end, with its output masked and passed on."""

import os
import subprocess
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from phasegate.blueprints.durations import spoken
from phasegate.runtime import clock
from phasegate.tasks.control.errors import Failure, Stopped
from phasegate.tasks.control.waits import tidying_up
from phasegate.tasks.run.programs import kill, start
from phasegate.tasks.run.step_run import StepRun

_KEPT_LINES = 500
_LAST_LINES = 20
# After this long, it is said that the program is still running.
_QUIET_SECONDS = 10.0
_SHOWN_CHARACTERS = 1000
# A line is masked before it is shortened, and no secret is nearly this long.
_LONGEST_LINE = 256 * 1024


class Killed(Failure):
    """The program did not end by itself, so nobody knows how far it got."""


def run_program(
    step: StepRun,
    title: str,
    command: Sequence[str],
    variables: Mapping[str, str],
    timeout: float,
    grace: float,
) -> str:
    """Returns its last lines. Raises Failure, or Stopped if it had to be killed after a stop."""
    if step.options.stand_in:
        step.options.stand_in(command)
        return ""
    # A file and not a pipe, so that the program lives through a kill of phasegate.
    with tempfile.TemporaryFile() as file:
        process, output = start(step, command, variables, file), _Output(step, file)
        began, stopped_at = clock.monotonic(), None
        try:
            while process.poll() is None and clock.monotonic() - began < timeout:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                output.read_on()
                if clock.monotonic() - began > _QUIET_SECONDS:
                    left = spoken(timeout - (clock.monotonic() - began))
                    step.log.progress(f"{title}: still running, {left} left")
                if step.options.stop.requested:
                    if stopped_at is None:
                        stopped_at = clock.monotonic()
                        step.log.warn(f"{title} has {spoken(grace)} to finish.")
                    if clock.monotonic() - stopped_at > grace and process.poll() is None:
                        raise Stopped(f"{title} did not finish after the stop, and was killed.")
                    with tidying_up():
                        step.options.stop.check()  # This keeps the run waiting for the step.
            status = process.poll()
        finally:
            kill(process)
            output.finish()
    if status != 0:
        kind, how = Failure, f"exited with {status}"
        if status is None or status < 0:
            cause = f"after {spoken(timeout)}" if status is None else f"by the signal {-status}"
            kind, how = Killed, f"was killed {cause}"
        said = "".join(f"\n  {line}" for line in output.last)
        raise kind(f"The action '{title}' {how}" + (f":{said}" if said else ", silently."))
    return "\n".join(output.last)


class _Output:
    """The first and the last lines stay in the run's record. The rest are only shown."""

    def __init__(self, step: StepRun, file: IO[bytes]) -> None:
        self._step, self._file = step, file
        self._offset, self._count, self._unfinished = 0, 0, b""
        self.last: deque[str] = deque(maxlen=_LAST_LINES)

    def read_on(self) -> None:
        # The program shares the file's position, so that must not be moved.
        end = os.fstat(self._file.fileno()).st_size
        while self._offset < end and (
            chunk := os.pread(self._file.fileno(), _LONGEST_LINE, self._offset)
        ):
            self._offset += len(chunk)
            *lines, rest = (self._unfinished + chunk).split(b"\n")
            self._unfinished = rest[:_LONGEST_LINE]
            for line in lines:
                self._tell(line)

    def finish(self) -> None:
        self.read_on()
        self._tell(self._unfinished)
        unkept = min(self._count - _KEPT_LINES, _LAST_LINES)
        if unkept > 0:
            self._step.log.info(f"It printed {self._count:,} lines. The last were:")
            for line in list(self.last)[-unkept:]:
                self._step.log.info(line)

    def _tell(self, raw: bytes) -> None:
        line = self._step.secrets.scrub_output(raw.decode(errors="replace")).rstrip()
        line = "".join(one if one.isprintable() else " " for one in line[:_SHOWN_CHARACTERS])
        if line:
            self._count += 1
            self.last.append(line)
            log = self._step.log
            (log.info if self._count <= _KEPT_LINES else log.output)(line)
