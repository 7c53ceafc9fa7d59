"""Where state is kept: a local folder, or S3."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from filelock import FileLock
from platformdirs import user_state_path

from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError, Stopped
from phasegate.tasks.control.waits import Stop


@dataclass(frozen=True)
class Stored:
    data: bytes
    version: str

    @classmethod
    def of(cls, data: bytes) -> Self:
        """For a store that keeps no versions of its own."""
        return cls(data, hashlib.sha256(data).hexdigest())


# Prefect builds a schema of each subflow's parameters, which reach this through `Options`.
@runtime_checkable
class Store(Protocol):
    """Keys are paths with `/`. Every write is atomic. A store that fails raises Stopped."""

    def read(self, key: str) -> Stored | None: ...

    def write(self, key: str, data: bytes) -> None: ...

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        """Write only if the key is still at `version`, or with None, still absent."""

    def delete(self, key: str) -> None: ...

    def names(self, folder: str) -> list[str]:
        """What lies directly in a folder, sorted."""

    def locate(self, key: str) -> str:
        """The key as a person would find it."""


def write_if_unchanged(store: Store, key: str, data: bytes, version: str | None) -> bool:
    """A `swap`, provided that the caller keeps other writers out meanwhile."""
    current = store.read(key)
    if (current.version if current else None) != version:
        return False
    store.write(key, data)
    return True


def home() -> Path:
    return Path(os.environ.get("PHASEGATE_HOME") or user_state_path("phasegate")).expanduser()


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    @contextmanager
    def _using(self, key: str) -> Iterator[Path]:
        try:
            yield self._root / key
        except OSError as error:
            raise Stopped(
                f"The state at {self.locate(key)} cannot be used: {error.strerror}. "
                "Mend that, or set PHASEGATE_HOME to another folder."
            ) from None

    def read(self, key: str) -> Stored | None:
        with self._using(key) as path:
            try:
                data = path.read_bytes()
            except FileNotFoundError:
                return None
        return Stored.of(data)

    def write(self, key: str, data: bytes) -> None:
        with self._using(key) as path:
            self._make_folder(path)
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
                draft.write(data)
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, path)

    def _make_folder(self, path: Path) -> None:
        if not path.parent.is_dir():
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        with self._using(key) as path:
            self._make_folder(path)
            with FileLock(path.with_name(f".{path.name}.swap")):
                return write_if_unchanged(self, key, data, version)

    def delete(self, key: str) -> None:
        with self._using(key) as path:
            path.unlink(missing_ok=True)
            # Each run has a folder of steps. Only its own environment ever writes there.
            if path.parents[1].name == "steps":
                with suppress(OSError):
                    path.parent.rmdir()

    def names(self, folder: str) -> list[str]:
        with self._using(folder) as path:
            found = os.listdir(path) if path.is_dir() else []
        return sorted(name for name in found if not name.startswith("."))

    def locate(self, key: str) -> str:
        return str(self._root / key)


class S3Store:
    def __init__(self, url: str, aws: Aws) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        # A run that was told to stop must still record where it stands.
        self._aws = replace(aws, stop=Stop(), guard=lambda: None, attempts=9)

    def _call(self, operation: str, key: str, *expected: str, **more: Any) -> dict[str, Any] | None:
        """None where AWS answers with one of the expected error codes."""
        try:
            return self._aws.call(
                "s3", operation, Bucket=self._bucket, Key=self._prefix + key, **more
            )
        except AwsError as error:
            if error.code in expected:
                return None
            raise self._unusable(key, error) from None

    def _unusable(self, key: str, error: AwsError) -> Stopped:
        return Stopped(
            f"The state at {self.locate(key)} cannot be used: {error}. "
            "The bucket must exist, and phasegate must be able to list, read and write it."
        )

    def read(self, key: str) -> Stored | None:
        reply = self._call("get_object", key, "NoSuchKey")
        return Stored(reply["Body"], reply["ETag"]) if reply else None

    def write(self, key: str, data: bytes) -> None:
        self._call("put_object", key, Body=data)

    def swap(self, key: str, data: bytes, version: str | None) -> bool:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        lost = ("PreconditionFailed", "NoSuchKey")
        return self._call("put_object", key, *lost, Body=data, **condition) is not None

    def delete(self, key: str) -> None:
        self._call("delete_object", key)

    def names(self, folder: str) -> list[str]:
        start = f"{self._prefix}{folder}/"
        found = []
        try:
            for page in self._aws.pages(
                "s3", "list_objects_v2", Bucket=self._bucket, Prefix=start, Delimiter="/"
            ):
                found += [item["Key"] for item in page.get("Contents", [])]
                found += [item["Prefix"] for item in page.get("CommonPrefixes", [])]
        except AwsError as error:
            raise self._unusable(folder, error) from None
        return sorted(name.removeprefix(start).rstrip("/") for name in found)

    def locate(self, key: str) -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}"
