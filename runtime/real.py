"""The runtime of the real machine."""

import random
import tempfile
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock


class RealRuntime:
    # Some of what is drawn must not be guessable, such as the key of an approval.
    random = random.SystemRandom()

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def start_thread(self, name: str, work: Callable[[], object]) -> threading.Thread:
        thread = threading.Thread(target=copy_context().run, args=(work,), name=name, daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # The system has no room for another thread.
            raise MemoryError(str(error)) from None
        return thread

    def new_event(self) -> threading.Event:
        return threading.Event()

    def new_lock(self) -> threading.Lock:
        return threading.Lock()

    def new_reentrant_lock(self) -> "threading.RLock":
        return threading.RLock()

    def sign_of_life(self, token: str) -> "_LockedFile":
        return _LockedFile(Path(tempfile.gettempdir(), f"phasegate-{token}.alive"))


class _LockedFile:
    """A file that a process keeps locked. The system unlocks it when the process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _lock(self) -> "BaseFileLock":
        from filelock import FileLock  # slow to import, and most commands take no lock

        return FileLock(self._path, thread_local=False)

    def show(self) -> None:
        self._lock.acquire()

    def withdraw(self) -> None:
        self._lock.release()
        self._path.unlink(missing_ok=True)

    def has_died(self) -> bool:
        if not self._path.exists():
            return False
        try:
            with self._lock.acquire(timeout=0):
                pass
            self._path.touch()  # Unlocking may have removed the file, and the next check needs it.
        except OSError:  # This includes the timeout, which means that the lock is held.
            return False
        return True
