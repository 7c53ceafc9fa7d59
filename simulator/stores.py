"""Where a simulated command keeps its state."""

from collections.abc import Callable

from phasegate.runtime import chance, clock
from phasegate.simulator.interruptions import Tripwire
from phasegate.tasks.state.stores import Store, Stored, write_if_unchanged

_LONGEST_ACCESS = 0.004


class MemoryStore:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def read(self, key: str) -> Stored | None:
        data = self.files.get(key)
        return None if data is None else Stored.of(data)

    def write(self, key: str, data: bytes) -> None:
        self.files[key] = data

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        return write_if_unchanged(self, key, data, version)

    def delete(self, key: str) -> None:
        self.files.pop(key, None)

    def names(self, folder: str) -> list[str]:
        inside = (key for key in self.files if key.startswith(f"{folder}/"))
        return sorted({key.removeprefix(f"{folder}/").partition("/")[0] for key in inside})

    def locate(self, key: str) -> str:
        return key


class WatchedStore:
    """One command's way to a store. Each access takes time, so other threads run in between."""

    def __init__(
        self, store: Store, tripwire: Tripwire, witness: Callable[[str, bytes], None]
    ) -> None:
        self._store, self._tripwire, self._witness = store, tripwire, witness

    def read(self, key: str) -> Stored | None:
        _take_time()
        return self._store.read(key)

    def write(self, key: str, data: bytes) -> None:
        with self._tripwire.around("write", _folder(key)):
            _take_time()
            self._store.write(key, data)
            self._witness(key, data)

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        _take_time()
        swapped = self._store.swap(key, data, version)
        if swapped:
            self._witness(key, data)
        return swapped

    def delete(self, key: str) -> None:
        with self._tripwire.around("write", _folder(key)):
            _take_time()
            self._store.delete(key)

    def names(self, folder: str) -> list[str]:
        _take_time()
        return self._store.names(folder)

    def locate(self, key: str) -> str:
        return self._store.locate(key)


def _folder(key: str) -> str:
    """A journal's key is long, and its kind says enough, such as `steps/`."""
    folders = key.split("/")[3:-1]
    return f"{folders[2] if folders[0] == 'blueprints' else folders[0]}/"


def _take_time() -> None:
    clock.sleep(chance.uniform(0, _LONGEST_ACCESS))
