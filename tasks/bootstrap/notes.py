"""What the steps of a run tell each other about bootstrap, and what the journal keeps of it."""

import threading
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from phasegate.tasks.bootstrap.generations import Stamp
from phasegate.tasks.run.step_run import Work

NOTES = "bootstrap"


@dataclass
class Memory:
    """Lost with the process. A resumed run works it out again."""

    # What the plan expected, and the resources that it expected to be made anew.
    planned: dict[str, Stamp] = field(default_factory=dict)
    renewing: set[str] = field(default_factory=set)
    # The change under way: its stamps, and the resources that it touches once those are known.
    stamps: dict[str, Stamp] = field(default_factory=dict)
    touched: set[str] | None = None
    # Resources that CloudFormation has completed in this run.
    completed: set[str] = field(default_factory=set)
    # Resources whose own wait is not over.
    waiting: set[str] = field(default_factory=set)
    # Those of them whose new instances are held at the gate.
    shut: set[str] = field(default_factory=set)
    # Resources that the step is likely to change once more, after the change under way.
    again: set[str] = field(default_factory=set)
    # Whether the stack and its rollouts are done.
    changed: bool = False


_MEMORIES: WeakKeyDictionary[Work, Memory] = WeakKeyDictionary()
_LOOKING = threading.Lock()


def memory_of(work: Work) -> Memory:
    with _LOOKING:
        return _MEMORIES.setdefault(work, Memory())


def notes_of(work: Work) -> dict[str, dict[str, Any]]:
    """For each resource whose gate this run keeps. Replace an entry; never add to it."""
    notes: dict[str, dict[str, Any]] = work.record.notes.get(NOTES, {})
    return notes


def note(work: Work, name: str, /, **facts: Any) -> None:
    """Another thread may be writing the record out, so nothing in it is changed in place."""
    with _LOOKING:
        notes = notes_of(work)
        work.record.notes[NOTES] = notes | {name: notes.get(name, {}) | facts}
