"""Standard streams that never raise, so that a full disk or a closed pipe cannot end a run."""

import io
import os
import select
import sys
from contextlib import suppress
from typing import Any, TextIO


class _Outlet(io.FileIO):
    """From its first failed write on, it drops everything, so that no output has a gap in it."""

    lost = False

    def write(self, data: Any, /) -> int:
        try:
            while not self.lost:
                try:
                    return os.write(self.fileno(), data)
                except BlockingIOError:  # Some CI runners hand over a pipe that does not block.
                    select.select([], [self], [])
        except OSError as error:
            self.lost = True
            # A reader that has seen enough, as `head` has, is not worth a message.
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                message = (
                    f"Standard output cannot be written: {error.strerror}. The command goes on "
                    "without it. Check where it is redirected to.\n"
                )
                with suppress(OSError):
                    os.write(2, message.encode())
        return memoryview(data).nbytes


def guard() -> None:
    """Replace the process's streams. Call it before any file is opened."""
    # A closed stream's number would go to the next file that is opened, and its output with it.
    # The null device holds the place. It is read-only, so that a write fails as it should.
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.FileIO(0, closefd=False))
    sys.stdout, sys.stderr = _guarded(1, sys.stdout), _guarded(2, sys.stderr)


def _guarded(number: int, stream: TextIO | None) -> TextIO:
    return io.TextIOWrapper(
        io.BufferedWriter(_Outlet(number, "w", closefd=False)),
        encoding=stream.encoding if stream else "utf-8",
        errors="backslashreplace",
        line_buffering=True,
    )


def has_lost(stream: TextIO) -> bool:
    """Whether something that was written to the stream did not arrive."""
    stream.flush()
    raw = getattr(stream.buffer, "raw", None)
    return isinstance(raw, _Outlet) and raw.lost
