"""The one place that starts a thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    """The thread gets this one's context variables, which tell Prefect its flow run."""
    thread = threading.Thread(target=copy_context().run, args=(work,), name=name, daemon=True)
    thread.start()
    return thread


def in_background(name: str, work: Callable[[], T]) -> Future[T]:
    """Do `work` in a new thread. The future holds its result, or whatever it raised."""
    outcome: Future[T] = Future()

    def deliver() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    start_thread(name, deliver)
    return outcome
