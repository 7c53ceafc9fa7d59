"""A local file or folder as one object in S3: its digest, and its bytes.

Files are streamed, so that memory does not grow with their size.
"""

import hashlib
import json
import os
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from phasegate.blueprints.problems import InputError, Problem

MOST_BYTES = 2 * 1024**3
MOST_FILES = 200_000
_CHUNK = 1024 * 1024
# The earliest time that a zip file can hold.
_EPOCH = (1980, 1, 1, 0, 0, 0)
_UNIX = 3


class _Member(NamedTuple):
    name: str
    path: Path
    size: int
    # Like git, it keeps only whether a file is executable. The rest differs with each machine's
    # umask, and Lambda cannot read a file that only its owner may.
    mode: int


@dataclass(frozen=True)
class Content:
    """Its methods raise InputError if it cannot be read."""

    path: Path
    # Whether it is put in a zip archive. Otherwise it is one file, sent as it is.
    is_archived: bool = False
    # The file that `keep` has written, if it has been called.
    _kept: list[Path] = field(default_factory=list, compare=False, repr=False)

    def pin(self) -> str:
        """Its digest, as it was at the first call. That does not depend on any compressor."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return self._read(lambda _, chunks: _consume(chunks))

    @property
    def name(self) -> str:
        suffix = ".zip" if self.is_archived else self.path.suffix
        return self.pin() + (suffix if suffix.isascii() and suffix[1:].isalnum() else "")

    def keep(self, folder: Path) -> None:
        """Write it into `folder`. From now on it comes from there, whatever becomes of `path`."""
        if self._kept:
            return
        try:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as copy:
                is_same = self.write(copy)
        except OSError as error:
            message = f"It cannot be copied to {folder}: {error.strerror}."
            raise _refusal(self.path, message, "Make room there, or set TMPDIR.") from None
        if not is_same:
            raise _refusal(
                self.path, "It changed while it was read.", "Let the build finish first."
            )
        self._kept.append(Path(copy.name))

    def has_changed(self) -> bool:
        """Since it was pinned. One that is kept never does."""
        if self._kept:
            return False
        try:
            return self.pin() != Content(self.path, self.is_archived).pin()
        except InputError:
            return True

    def write(self, out: IO[bytes]) -> bool:
        """Returns whether what was written is still what was pinned."""
        if self._kept:
            return _copy(self._kept[0], out)
        if not self.is_archived:
            return self.pin() == self._read(lambda _, chunks: out.writelines(chunks))
        with zipfile.ZipFile(out, "w") as archive:

            def add(member: _Member, chunks: Iterator[bytes]) -> None:
                entry = zipfile.ZipInfo(member.name, _EPOCH)
                entry.compress_type, entry.create_system = zipfile.ZIP_DEFLATED, _UNIX
                entry.external_attr = (stat.S_IFREG | member.mode) << 16
                entry.file_size = member.size
                with archive.open(entry, "w") as packed:
                    packed.writelines(chunks)

            return self.pin() == self._read(add)

    def _read(self, take: Callable[[_Member, Iterator[bytes]], None]) -> str:
        """Hand each file to `take`, and return the digest of all that it read."""
        whole = hashlib.sha256()

        def chunks(member: _Member) -> Iterator[bytes]:
            if self.is_archived:
                whole.update(json.dumps([member.name, member.mode, member.size]).encode())
            with member.path.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    whole.update(chunk)
                    yield chunk

        try:
            for member in self._members():
                take(member, chunks(member))
        except OSError as error:
            message = f"This cannot be packaged: {error.strerror}."
            raise _refusal(error.filename or self.path, message, "Mend or remove it.") from None
        return whole.hexdigest()

    def _members(self) -> list[_Member]:
        members, total = [], 0
        for member in _walk(self.path, "" if self.path.is_dir() else self.path.name, ()):
            members.append(member)
            total += member.size
            if total > MOST_BYTES or len(members) > MOST_FILES:
                message = f"This holds more than 2 GiB or {MOST_FILES:,} files."
                raise _refusal(self.path, message, "Name only the folder that your build writes.")
        if not members:
            remedy = "phasegate packages, and does not build. Run your build first."
            raise _refusal(self.path, "This folder holds no file.", remedy)
        return sorted(members)


def _walk(path: Path, name: str, above: tuple[Path, ...]) -> Iterator[_Member]:
    """It follows links, as the AWS CLI does."""
    facts = path.stat()
    if name.encode(errors="ignore").decode() != name:
        raise _refusal(path.parent, f"The name {path.name!a} is not UTF-8.", "Rename it.")
    if stat.S_ISREG(facts.st_mode):
        yield _Member(name, path, facts.st_size, 0o755 if facts.st_mode & 0o111 else 0o644)
    elif not stat.S_ISDIR(facts.st_mode):
        raise _refusal(path, "This is neither a file nor a folder.", "Move it elsewhere.")
    elif (real := path.resolve()) in above:
        raise _refusal(path, "This link leads back to a folder that holds it.", "Remove it.")
    else:
        for child in os.listdir(path):
            yield from _walk(path / child, f"{name}/{child}" if name else child, (*above, real))


def _copy(kept: Path, out: IO[bytes]) -> bool:
    """Something may have cleared the temporary folder in the course of days."""
    try:
        with kept.open("rb") as file:
            shutil.copyfileobj(file, out)
    except FileNotFoundError:
        return False
    return True


def _consume(chunks: Iterator[bytes]) -> None:
    for _ in chunks:
        pass


def _refusal(path: Path | str, message: str, remedy: str) -> InputError:
    return InputError(Problem(str(path), None, message, remedy))
