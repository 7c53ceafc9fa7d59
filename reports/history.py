"""Finding runs: in the real history, or among private sandbox runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.rehearsal.copy import make_copy, new_copy_id
from phasegate.reports.report import Report, build_report
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.history import History
from phasegate.tasks.state.journal import Journal
from phasegate.tasks.state.layout import journal_folder
from phasegate.tasks.state.lock import LockTable
from phasegate.tasks.state.records import RunRecord
from phasegate.tasks.state.stores import FolderStore, home

TREND_LENGTH = 20


@dataclass(frozen=True)
class _Entry:
    record: RunRecord
    journal: Journal
    locks: LockTable

    @property
    def alive(self) -> bool:
        return self.record.unfinished and bool(self.locks.holders(self.record.stacks))


def real_runs(
    deployed: Blueprint, rehearsed: Blueprint | None, options: Options, limit: int
) -> tuple[list[RunRecord], set[str]]:
    """The environment's runs and the blueprint's rehearsals, and the ids of those under way."""
    deploys = list(islice(_entries(Environment(deployed, options)), limit))
    rehearsals = list(islice(_rehearsals(rehearsed, options), limit)) if rehearsed else []
    # Only the newest can be the one that holds the environment's lock.
    alive = {one.record.id for one in deploys[:1] + rehearsals if one.alive}
    return [one.record for one in _newest_first(deploys + rehearsals)[:limit]], alive


def real_report(
    deployed: Blueprint | None, rehearsed: Blueprint | None, options: Options, run_id: str | None
) -> Report | None:
    """The report of the run with that id, or of the newest run.

    `deployed` and `rehearsed` are one blueprint, loaded with a deploy's inputs and with a
    rehearsal's. Either is None if the blueprint does not load that way.
    """
    entries: list[_Entry] = []
    if deployed:
        environment = Environment(deployed, options)
        entries += _with_id(environment, run_id) if run_id else islice(_entries(environment), 1)
    if rehearsed and not (run_id and entries):
        found = _rehearsals(rehearsed, options)
        wanted = (one for one in found if run_id is None or one.record.id <= run_id)
        entries += islice(wanted, TREND_LENGTH)
    return _report(entries, run_id, sandbox=False)


def promotion_runs(
    first: Blueprint, options: Options, limit: int
) -> tuple[list[RunRecord], set[str]]:
    """A blueprint's promotions, and the ids of those under way. `first` is of its first wave."""
    entries = list(islice(_promotions(first, options), limit))
    return [one.record for one in entries], {one.record.id for one in entries if one.alive}


def promotion_report(first: Blueprint, options: Options, run_id: str | None) -> Report | None:
    wanted = (one for one in _promotions(first, options) if run_id in (None, one.record.id))
    return _report(list(islice(wanted, 1)), run_id, sandbox=False)


def _promotions(first: Blueprint, options: Options) -> Iterator[_Entry]:
    home = Environment(first, options)
    return _entries(home, home.promotions())


def _entries(environment: Environment, history: History | None = None) -> Iterator[_Entry]:
    history = history or environment.state.history
    return (_Entry(one, history.journal_of(one.id), environment.locks) for one in history.runs())


def _with_id(environment: Environment, run_id: str) -> list[_Entry]:
    """An id is unique, so the run may be that of another environment in the same journal."""
    journal = environment.state.history.journal_of(run_id)
    run = journal.run(run_id)
    return [_Entry(run, journal, environment.locks)] if run and run.kind != "rehearse" else []


def _rehearsals(blueprint: Blueprint, options: Options) -> Iterator[_Entry]:
    return _entries(Environment(make_copy(blueprint, new_copy_id()), options, is_copy=True))


def _newest_first(entries: list[_Entry]) -> list[_Entry]:
    return sorted(entries, key=lambda entry: entry.record.id, reverse=True)


def sandbox_report(name: str, prefix: str, run_id: str | None, inner: str = "") -> Report | None:
    """Each private sandbox has a folder of its own, whose name starts with `prefix`.

    `inner` leads from the blueprint's journal to one within it.
    """
    return _report(list(_sandbox_entries(name, prefix, inner)), run_id, sandbox=True)


def has_real_history(prefix: str) -> bool:
    """Whether any run outside a private sandbox was recorded on this machine."""
    return any(not name.startswith(prefix) for name in _local_endpoints())


def _local_endpoints() -> set[str]:
    return {path.parents[2].name for path in home().glob("*/*/*/blueprints")}


def _sandbox_entries(name: str, prefix: str, inner: str) -> Iterator[_Entry]:
    store = FolderStore(home())
    for folder in home().glob(f"{prefix}*/*/*/blueprints/{name}"):
        endpoint, account, region = folder.relative_to(home()).parts[:3]
        journal = Journal(store, endpoint, journal_folder(f"{account}/{region}", name) + inner)
        yield from (_Entry(one, journal, LockTable(store, endpoint)) for one in journal.runs())


def _report(entries: list[_Entry], run_id: str | None, *, sandbox: bool) -> Report | None:
    entries = _newest_first(entries)
    entry = next((one for one in entries if run_id in (None, one.record.id)), None)
    if entry is None:
        return None
    record = entry.journal.with_steps(entry.record)
    earlier = [
        one.record
        for one in entries
        if one.record.kind == "rehearse" and one.record.id < record.id
        if one.record.state != "planning"
    ]
    return build_report(record, earlier[: TREND_LENGTH - 1], sandbox=sandbox, alive=entry.alive)
