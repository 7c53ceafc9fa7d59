"""Every private name of today's code that tests/released uses. Mend these when modules move."""

from phasegate.tasks.state import notes
from phasegate.tasks.state.journal import Journal
from phasegate.tasks.state.layout import Layout
from phasegate.tasks.state.records import FORMAT
from phasegate.tasks.state.stores import FolderStore

__all__ = [
    "FORMAT",
    "FolderStore",
    "Layout",
    "open_journal",
    "rollout_notes",
    "typed_notes",
    "written_back",
]

_KINDS = {kind.key: kind for kind in vars(notes).values() if isinstance(kind, notes.Notes)}
rollout_notes = notes.ROLL_NOTES.read


def open_journal(folder):
    """The journal in `<scope>/blueprints/<name>`."""
    scope = folder.parents[1]
    return Journal(FolderStore(scope.parent), scope.name, f"blueprints/{folder.name}")


def typed_notes(record):
    """The notes of a run or a step, each in its typed form. A kind that has none is a KeyError."""
    return {key: _KINDS[key].read(record) for key in record.notes}


def written_back(record):
    """The notes as the engine would store them again, after reading them."""
    blank = record.model_copy(update={"notes": {}})
    for key, value in typed_notes(record).items():
        _KINDS[key].write(blank, value)
    return blank.notes
