"""A renewed lease on a set of stacks.

Each account and region has one document that lists its holders, changed by compare-and-swap.
So taking 200 stacks is one atomic write, and so is renewing them.
"""

import getpass
import os
import socket
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from pydantic import Field

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.problems import InputError
from phasegate.runtime import chance, clock
from phasegate.runtime.threads import new_event, new_lock, sign_of_life, start_thread
from phasegate.tasks.control.errors import Locked, Stopped
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.state.records import Record, decode
from phasegate.tasks.state.stores import Store

LEASE_SECONDS = 60.0


class Holder(Record):
    token: str
    actor: str
    pid: int
    doing: str
    since: float
    expires: float
    stacks: list[str]

    def __str__(self) -> str:
        held = spoken(clock.now() - self.since)
        return f"{self.actor} (process {self.pid}, running `{self.doing}` for {held})"


class Holders(Record):
    # It stays in the first format, so that every release can take part in one lock.
    format: int = 1
    holders: list[Holder] = Field(default_factory=list)


def actor() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def _is_alive(holder: Holder) -> bool:
    """A holder on another machine counts as alive until its lease ends."""
    return holder.expires >= clock.now() and not sign_of_life(holder.token).has_died()


class LockTable:
    """Stacks are named `account/region/name`."""

    def __init__(self, store: Store, endpoint: str) -> None:
        self._store, self._endpoint = store, endpoint

    def keys(self, stacks: Collection[str]) -> dict[str, list[str]]:
        by_key = defaultdict(list)
        for stack in sorted(stacks):
            by_key[f"{self._endpoint}/{stack.rpartition('/')[0]}/locks.json"].append(stack)
        return by_key

    def read(self, key: str) -> tuple[list[Holder], str | None]:
        if not (stored := self._store.read(key)):
            return [], None
        return decode(Holders, stored.data, self._store.locate(key)).holders, stored.version

    def edit(self, key: str, change: Callable[[list[Holder]], list[Holder]]) -> None:
        while True:
            holders, version = self.read(key)
            changed = change(holders)
            document = Holders(holders=changed).model_dump_json().encode()
            if changed == holders or self._store.swap(key, document, version):
                return

    def holders(self, stacks: Collection[str]) -> list[Holder]:
        """The live runs that hold any of these."""
        found = {
            holder.token: holder
            for key, names in self.keys(stacks).items()
            for holder in self.read(key)[0]
            if not set(names).isdisjoint(holder.stacks) and _is_alive(holder)
        }
        return list(found.values())

    def evict(self, stacks: Collection[str], tokens: Collection[str]) -> None:
        for key in self.keys(stacks):
            self.edit(key, lambda holders: [one for one in holders if one.token not in tokens])


class Lease:
    def __init__(
        self, table: LockTable, doing: str, stop: Stop, seconds: float = LEASE_SECONDS
    ) -> None:
        self._table, self._doing, self._stop, self._seconds = table, doing, stop, seconds
        self._token = chance.token_hex(8)
        self._since = clock.now()
        self._stacks: frozenset[str] = frozenset()
        self._alive = sign_of_life(self._token)
        self._unlocked = new_event()
        self._writing = new_lock()
        self._safe_until = 0.0
        self._lost = False

    def take(self, stacks: Collection[str]) -> None:
        """Take these as well as any already held. Raises Locked, and then holds none."""
        first = not self._stacks
        if first:
            self._alive.show()
        try:
            with self._writing:
                self._stacks |= set(stacks)
                self._write(renewing=False)
        except BaseException:
            self.unlock()
            raise
        if first:
            start_thread("lease", self._keep_renewing)

    def _write(self, *, renewing: bool) -> None:
        began = clock.now()
        for key, names in self._table.keys(self._stacks).items():
            mine = Holder(
                token=self._token,
                actor=actor(),
                pid=os.getpid(),
                doing=self._doing,
                since=self._since,
                expires=began + self._seconds,
                stacks=names,
            )
            self._table.edit(key, self._joining(mine, renewing=renewing))
        # Give up a quarter early, which covers a call on its way and clocks that disagree.
        self._safe_until = began + self._seconds * 0.75

    def _joining(self, mine: Holder, *, renewing: bool) -> Callable[[list[Holder]], list[Holder]]:
        def join(holders: list[Holder]) -> list[Holder]:
            if renewing:
                self._check_is_among(holders)
            others = [one for one in holders if one.token != mine.token and _is_alive(one)]
            for other in others:
                if shared := sorted(set(other.stacks) & set(mine.stacks)):
                    raise Locked(
                        f"The stack {shared[0].rpartition('/')[2]} is locked by {other}. Wait for "
                        "that run. If it is dead, its lock ends within "
                        f"{spoken(other.expires - clock.now())}; `phasegate unlock` ends it now."
                    )
            return [*others, mine]

        return join

    def _keep_renewing(self) -> None:
        while not self._unlocked.wait(self._seconds / 6) and not self._lost:
            # A failed renewal is tried again; check_time ends the run if they keep failing.
            with self._writing, suppress(Stopped, Locked, InputError):
                if not self._unlocked.is_set():
                    self.check_time()
                    self._write(renewing=True)

    def _check_is_among(self, holders: list[Holder]) -> None:
        if all(holder.token != self._token for holder in holders):
            self._lose("it was unlocked or taken over")

    def _lose(self, why: str) -> None:
        self._lost = True
        self._stop.request(f"This run lost its lock ({why}), so it changed nothing more.")
        raise Stopped(self._stop.reason)

    def check_time(self) -> None:
        if self._lost or self._unlocked.is_set() or clock.now() > self._safe_until:
            self._lose("it could not be renewed in time")

    def check(self) -> None:
        """Raise Stopped unless the store still names this run."""
        self.check_time()
        self._check_is_among(self._table.read(next(iter(self._table.keys(self._stacks))))[0])

    def unlock(self) -> None:
        self._unlocked.set()
        # If the store cannot be reached, the lease simply runs out.
        with self._writing, suppress(Stopped, InputError):
            self._table.evict(self._stacks, [self._token])
        self._alive.withdraw()
