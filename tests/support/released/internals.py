"""Every private name of today's code that tests/released uses. Mend these when modules move."""

from phasegate.tasks.rollouts.ledger import notes_of as rollout_notes
from phasegate.tasks.state.journal import Journal
from phasegate.tasks.state.records import FORMAT
from phasegate.tasks.state.stores import FolderStore

__all__ = ["FORMAT", "open_journal", "rollout_notes", "typed_notes"]


def open_journal(folder):
    """The journal in `<scope>/blueprints/<name>`."""
    scope = folder.parents[1]
    return Journal(FolderStore(scope.parent), scope.name, folder.name)


def typed_notes(record):
    """Those notes of a run or a step that have a model, as that model, by their key."""
    readers = {"rollouts": rollout_notes}
    return {key: read(record) for key, read in readers.items() if key in record.notes}
