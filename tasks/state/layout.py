"""Where in a store each document is kept. docs/operating.md draws the tree.

Documents point at each other by keys that leave the endpoint out.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from phasegate.runtime import chance
from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.journal import Journal, digest
from phasegate.tasks.state.records import Identity, Record, decode
from phasegate.tasks.state.stack_record import StackRecord
from phasegate.tasks.state.stores import Store

R = TypeVar("R", bound=Record)

# Leads from a blueprint's journal to that of its promotions.
PROMOTIONS = "/promotions"


def scope_of(place: str) -> str:
    """`account/region`, from `account/region/name`."""
    return place.rpartition("/")[0]


def name_of(place: str) -> str:
    return place.rpartition("/")[2]


def journal_folder(scope: str, blueprint: str) -> str:
    return f"{scope}/blueprints/{blueprint}"


def new_environment_key(folder: str, identity: Identity) -> str:
    return f"{folder}/environments/{_stem(identity)}{chance.token_hex(3)}"


def rehearsals_key(folder: str) -> str:
    """A blueprint's rehearsals share no stack, and are indexed together."""
    return f"{folder}/environments/rehearsals"


def promotions_key(folder: str) -> str:
    """A blueprint's promotions are indexed together."""
    return f"{folder}{PROMOTIONS}/environments/promotions"


def is_shared_index(key: str) -> bool:
    """Whether it lists runs that go on side by side, each under a lock of its own."""
    return key.endswith(("/environments/rehearsals", "/environments/promotions"))


def _stem(identity: Identity) -> str:
    return f"{digest(str(identity.values))[:8]}-"


class Layout:
    def __init__(self, store: Store, endpoint: str) -> None:
        self._store, self._endpoint = store, endpoint

    def journal(self, folder: str) -> Journal:
        return Journal(self._store, self._endpoint, folder)

    def accounts(self) -> list[str]:
        """Those that have any state."""
        return self._store.names(self._endpoint)

    def journals(self, accounts: Iterable[str], blueprints: Sequence[str] = ()) -> list[str]:
        """The folder of these blueprints, or of all, in each region that has any state."""
        scopes = [f"{account}/{region}" for account in accounts for region in self._names(account)]
        return [
            journal_folder(scope, name)
            for scope in scopes
            for name in blueprints or self._names(f"{scope}/blueprints")
        ]

    def stack(self, place: str) -> StackRecord | None:
        return self._read(StackRecord, _stack_key(place))

    def save_stack(self, record: StackRecord) -> None:
        self._store.write(self._file(_stack_key(record.place)), _encode(record))

    def environment(self, key: str) -> EnvironmentRecord | None:
        return self._read(EnvironmentRecord, key)

    def environments_like(self, folder: str, identity: Identity) -> list[EnvironmentRecord]:
        """Those in a journal that began with the same values."""
        names = self._names(f"{folder}/environments")
        keys = (
            f"{folder}/environments/{name}" for name in names if name.startswith(_stem(identity))
        )
        return [found for key in keys if (found := self.environment(key.removesuffix(".json")))]

    def save_environment(self, record: EnvironmentRecord) -> None:
        self._store.write(self._file(record.key), _encode(record))

    def edit_environment(
        self, first: EnvironmentRecord, change: Callable[[EnvironmentRecord], None]
    ) -> EnvironmentRecord:
        """For a record that no lock covers. `first` stands in if it has not been stored yet."""
        file = self._file(first.key)
        while True:
            stored, record = self._store.read(file), first.model_copy(deep=True)
            if stored:
                record = decode(EnvironmentRecord, stored.data, self._store.locate(file))
            change(record)
            if self._store.swap(file, _encode(record), stored.version if stored else None):
                return record

    def _names(self, folder: str) -> list[str]:
        return self._store.names(f"{self._endpoint}/{folder}")

    def _file(self, key: str) -> str:
        return f"{self._endpoint}/{key}.json"

    def _read(self, kind: type[R], key: str) -> R | None:
        stored = self._store.read(self._file(key))
        return decode(kind, stored.data, self._store.locate(self._file(key))) if stored else None


def _stack_key(place: str) -> str:
    # `App` and `app` are two stacks, and would be one file on macOS and Windows.
    return f"{scope_of(place)}/stacks/{name_of(place)}-{digest(place)[:6]}"


def _encode(record: Record) -> bytes:
    return record.model_dump_json(indent=1).encode()
