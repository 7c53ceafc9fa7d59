"""All that is stored about one environment: its record, its runs and its stacks' records."""

from collections.abc import Callable, Iterable, Mapping

from phasegate.tasks.control.scheduler import run_graph
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.format_1 import Migration, rehearsal_index
from phasegate.tasks.state.history import History
from phasegate.tasks.state.identity import Claim, has_same_identity, is_successor, recognise
from phasegate.tasks.state.layout import Layout, new_environment_key, rehearsals_key
from phasegate.tasks.state.stack_record import Owner, StackRecord

# So many records are read or written at once. A call to S3 takes tens of milliseconds.
_LANES = 8


class EnvironmentState:
    """It is read once, under the lock if anything is to change, and written through."""

    def __init__(self, layout: Layout, claim: Claim, folder: str) -> None:
        """`folder` is the journal that a new environment gets."""
        self.layout, self.claim = layout, claim
        self._stacks: dict[str, StackRecord] = {}
        # Each stack's record as the store has it, so that an unchanged one is not written again.
        self._stored: dict[str, StackRecord] = {}
        # Whether the environment has no record yet, and whether this command has written to it.
        self.is_new = self.has_begun = False
        self.history = History(layout, self._read(folder))

    @property
    def key(self) -> str:
        return self.history.record.key

    def _read(self, folder: str) -> EnvironmentRecord:
        self.read_stacks(self.claim.named)
        found = self._find()
        self.is_new = found is None
        if found:
            return found
        identity = self.claim.identity
        record = EnvironmentRecord(key=new_environment_key(folder, identity), identity=identity)
        migration = Migration(self.layout, self.claim)
        migration.fill_environment(record)
        self.read_stacks(record.dropped)
        migration.fill_stacks(record.key, self._stacks)
        return record

    def _find(self) -> EnvironmentRecord | None:
        """Its stacks lead to an environment's record, wherever its journal began."""
        claim, stacks = self.claim, self._stacks.values()
        owners = {key: one for stack in stacks for key, one in stack.owners.items()}
        likely = [key for key, one in owners.items() if one.identity == claim.identity]
        if same := [one for one in self._records(likely) if has_same_identity(claim, one)]:
            return recognise(claim, same)
        records = self._records(owners)
        # A kill can leave an owner whose environment's record was never written.
        for key in owners.keys() - {one.key for one in records}:
            for stack in stacks:
                stack.owners.pop(key, None)
        if found := recognise(claim, records):
            return found
        for folder in self.layout.journals(self.layout.accounts(), claim.blueprints):
            for earlier in self.layout.environments_like(folder, claim.identity):
                if is_successor(claim, earlier):
                    return earlier
        return None

    def _records(self, keys: Iterable[str]) -> list[EnvironmentRecord]:
        return list(filter(None, map(self.layout.environment, sorted(keys))))

    def read_stacks(self, places: Iterable[str]) -> None:
        """Read these stacks' records, even if they have been read before."""

        def read(place: str) -> None:
            if stored := self.layout.stack(place):
                self._stored[place] = stored.model_copy(deep=True)
            self._stacks[place] = stored or StackRecord(place=place)

        _for_each(places, read)

    def stack(self, place: str) -> StackRecord:
        if place not in self._stacks:
            self.read_stacks([place])
        return self._stacks[place]

    def is_known(self, place: str) -> bool:
        """Whether the stack had a record. Without one, only AWS can tell what it is owed."""
        return place in self._stored

    def owner(self, place: str) -> Owner | None:
        return self.stack(place).owners.get(self.key)

    def other_users(self, place: str) -> list[EnvironmentRecord]:
        return self._records(self.stack(place).users(apart_from=self.key))

    def owners_records(self, place: str) -> list[EnvironmentRecord]:
        """Those of all environments that have used the stack, whether or not they still do."""
        return self._records(self.stack(place).owners)

    @property
    def unnamed(self) -> list[str]:
        """The stacks that the environment has named before, and does not name today."""
        record = self.history.record
        return sorted({*record.named, *record.dropped} - self.claim.named)

    def take_stacks(self, owners: Mapping[str, Owner], dropped: Iterable[str]) -> None:
        """A deploy says what the environment is from now on. It is stored with the run."""
        record, claim = self.history.record, self.claim
        for place, owner in owners.items():
            earlier = self.owner(place)
            since = earlier.since if earlier and earlier.uses else owner.since
            self.stack(place).owners[self.key] = owner.model_copy(update={"since": since})
        record.former_names = sorted({*record.former_names, *claim.blueprints[1:]})
        record.identity, record.dropped = claim.identity, sorted(dropped)
        record.file, record.path = claim.file, claim.path
        record.named, record.named_by_default = sorted(claim.named), sorted(claim.named_by_default)

    def save_stack(self, record: StackRecord) -> None:
        """A run that is still being planned gives no stack its first record."""
        stored = self._stored.get(record.place)
        if record != stored and (self.has_begun or stored):
            self.layout.save_stack(record)
            self._stored[record.place] = record.model_copy(deep=True)

    def begin(self) -> None:
        """Write what the environment's record relies on, before that is written."""
        if self.is_new:
            self._shut_out_earlier_releases()
        self.has_begun = True
        places = self.claim.named.union(self.unnamed) & self._stacks.keys()
        changed = (place for place in places if self._stacks[place] != self._stored.get(place))
        _for_each(changed, lambda place: self.save_stack(self._stacks[place]))

    def _shut_out_earlier_releases(self) -> None:
        """Their runs would be missing from the index."""
        history = self.history
        for folder in sorted({history.record.folder, *history.record.journals.values()}):
            self.layout.journal(folder).shut_out_earlier_releases()
        # With this index in place, listing the rehearsals never has to read the whole journal.
        if not self.layout.environment(rehearsals_key(history.record.folder)):
            index = rehearsal_index(history.home, self.claim.identity.blueprint)
            self.layout.edit_environment(index, lambda _: None)


class RehearsalState(EnvironmentState):
    """A copy's stacks are never deployed twice, so they get no records."""

    def _read(self, folder: str) -> EnvironmentRecord:
        stored = self.layout.environment(rehearsals_key(folder))
        return stored or rehearsal_index(self.layout.journal(folder), self.claim.identity.blueprint)

    def read_stacks(self, places: Iterable[str]) -> None:
        self._stacks |= {place: StackRecord(place=place) for place in places}

    def save_stack(self, record: StackRecord) -> None:
        pass

    def begin(self) -> None:
        self.has_begun = True


def _for_each(places: Iterable[str], work: Callable[[str], None]) -> None:
    ordered = sorted(places)
    lanes = {ordered[lane]: ordered[lane::_LANES] for lane in range(min(_LANES, len(ordered)))}

    def work_through(first: str) -> None:
        for place in lanes[first]:
            work(place)

    # A run that was told to stop must still record where it stands.
    for error in run_graph(dict.fromkeys(lanes, ()), work_through, Stop(), lambda: True).values():
        raise error
