"""A folder of runs, with their steps and the templates that they keep."""

import hashlib
import re
import time
from collections.abc import Collection, Iterator

from phasegate.runtime import chance, clock
from phasegate.tasks.state.records import FORMAT, RunRecord, StepRecord, damaged, decode
from phasegate.tasks.state.stores import Store

_RUN_ID = re.compile(r"[\w-]+")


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
    """The environments of a blueprint may share one. Each has its own index of runs."""

    def __init__(self, store: Store, endpoint: str, folder: str) -> None:
        self.store, self.folder = store, folder
        self._root = f"{endpoint}/{folder}"

    def run(self, run_id: str) -> RunRecord | None:
        """Without its steps."""
        key = f"{self._root}/runs/{run_id}.json"
        stored = self.store.read(key) if _RUN_ID.fullmatch(run_id) else None
        return decode(RunRecord, stored.data, self.store.locate(key)) if stored else None

    def runs(self) -> Iterator[RunRecord]:
        """Oldest first. Each costs a read."""
        for name in self.store.names(f"{self._root}/runs"):
            if run := self.run(name.removesuffix(".json")):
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
        run.format = FORMAT
        document = run.model_dump_json(exclude={"steps"}, indent=1)
        self.store.write(f"{self._root}/runs/{run.id}.json", document.encode())

    def shut_out_earlier_releases(self) -> None:
        """They read the last file of `runs` first, and refuse one that is in a later format."""
        self.store.write(f"{self._root}/runs/~format.json", f'{{"format": {FORMAT}}}'.encode())

    def save_step(self, run: RunRecord, step: StepRecord) -> None:
        # A resumed run may give a step another stack, and the first must not be forgotten.
        name, step.format = digest(step.place if step.stack else step.name)[:16], FORMAT
        key = f"{self._root}/steps/{run.id}/{name}.json"
        self.store.write(key, step.model_dump_json(indent=1).encode())

    def delete_run(self, run_id: str) -> None:
        for name in self.store.names(f"{self._root}/steps/{run_id}"):
            self.store.delete(f"{self._root}/steps/{run_id}/{name}")
        self.store.delete(f"{self._root}/runs/{run_id}.json")

    def keep_template(self, environment: str, text: str) -> str:
        """Each environment has its own copies, so that it can prune them under its own lock."""
        name = f"{environment}/{digest(text)}"
        self.store.write(f"{self._root}/templates/{name}", text.encode())
        return name

    def template(self, name: str) -> str:
        key = f"{self._root}/templates/{name}"
        stored = self.store.read(key)
        text = stored.data.decode(errors="replace") if stored else ""
        if digest(text) != name.rpartition("/")[2]:
            raise damaged(self.store.locate(key), "the saved template is missing or altered")
        return text

    def delete_templates(self, environment: str, apart_from: Collection[str]) -> None:
        for name in self.store.names(f"{self._root}/templates/{environment}"):
            if f"{environment}/{name}" not in apart_from:
                self.store.delete(f"{self._root}/templates/{environment}/{name}")

    def remember_spelling(self, place: str, template: str) -> None:
        """Keep a deployed template's non-ASCII text, which CloudFormation will not give back."""
        if not template.isascii():
            self.store.write(f"{self._root}/deployed/{digest(place)}", template.encode())

    def restore_spelling(self, place: str, returned: str) -> str:
        stored = self.store.read(f"{self._root}/deployed/{digest(place)}")
        sent = stored.data.decode(errors="replace") if stored else ""
        return sent if as_cloudformation_returns(sent) == returned else returned
