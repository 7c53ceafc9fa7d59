"""The history of one blueprint in one account and region."""

import hashlib
import time
from collections.abc import Collection, Iterator

from phasegate.runtime import chance, clock
from phasegate.tasks.state.records import RunRecord, StepRecord, damaged, decode
from phasegate.tasks.state.stores import Store


def new_run_id() -> str:
    """Sorts by time, and is valid in a change set's name and in a request token."""
    now = clock.now()
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    return f"{stamp}-{int(now % 1 * 1000):03}{chance.token_hex(2)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def as_cloudformation_returns(template: str) -> str:
    """GetTemplate turns every character outside ASCII into a question mark."""
    return template.encode("ascii", errors="replace").decode()


class Journal:
    def __init__(self, store: Store, scope: str, blueprint: str) -> None:
        self.store = store
        self._root = f"{scope}/blueprints/{blueprint}"

    def runs(self, stacks: Collection[str] | None = None) -> Iterator[RunRecord]:
        """Newest first, without their steps. With `stacks`, only those of that environment."""
        for name in reversed(self.store.names(f"{self._root}/runs")):
            key = f"{self._root}/runs/{name}"
            if name.endswith(".json") and (stored := self.store.read(key)):
                run = decode(RunRecord, stored.data, self.store.locate(key))
                if stacks is None or not set(stacks).isdisjoint(run.stacks):
                    yield run

    def with_steps(self, run: RunRecord) -> RunRecord:
        folder = f"{self._root}/steps/{run.id}"
        steps = [
            decode(StepRecord, stored.data, self.store.locate(f"{folder}/{name}"))
            for name in self.store.names(folder)
            if name.endswith(".json") and (stored := self.store.read(f"{folder}/{name}"))
        ]
        run.steps = sorted(steps, key=lambda step: (step.started is None, step.started or 0))
        return run

    def save_run(self, run: RunRecord) -> None:
        document = run.model_dump_json(exclude={"steps"}, indent=1)
        self.store.write(f"{self._root}/runs/{run.id}.json", document.encode())

    def forget(self, run: RunRecord) -> None:
        """For a run that was refused before it changed anything."""
        self.store.delete(f"{self._root}/runs/{run.id}.json")

    def save_step(self, run: RunRecord, step: StepRecord) -> None:
        # A resumed run may give a step another stack, and the first must not be forgotten.
        name = digest(step.place if step.stack else step.name)[:16]
        key = f"{self._root}/steps/{run.id}/{name}.json"
        self.store.write(key, step.model_dump_json(indent=1).encode())

    def keep_template(self, text: str) -> str:
        self.store.write(f"{self._root}/templates/{digest(text)}", text.encode())
        return digest(text)

    def template(self, name: str) -> str:
        key = f"{self._root}/templates/{name}"
        stored = self.store.read(key)
        text = stored.data.decode(errors="replace") if stored else ""
        if digest(text) != name:
            raise damaged(self.store.locate(key), "the saved template is missing or altered")
        return text

    def remember_spelling(self, place: str, template: str) -> None:
        """Keep a deployed template's non-ASCII text, which CloudFormation will not give back."""
        if not template.isascii():
            self.store.write(f"{self._root}/deployed/{digest(place)}", template.encode())

    def restore_spelling(self, place: str, returned: str) -> str:
        stored = self.store.read(f"{self._root}/deployed/{digest(place)}")
        sent = stored.data.decode(errors="replace") if stored else ""
        return sent if as_cloudformation_returns(sent) == returned else returned
