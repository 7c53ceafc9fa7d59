"""The files that a blueprint names. Each is read once, so a run does not see a later edit."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from phasegate.blueprints.packaging.content import Content
from phasegate.blueprints.packaging.reader import PackageReader
from phasegate.blueprints.syntax.files import read_script

_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".js", ".mjs", ".rb", ".pl", ".ps1", ".php")


class ProjectFiles:
    def __init__(self, folder: Path) -> None:
        """`folder` is the blueprint's."""
        self._folder = folder
        self.packages = PackageReader()
        self._scripts: dict[str, str] = {}
        self._programs: dict[str, tuple[Content, Path]] = {}

    def script(self, path: str) -> str:
        """Raises InputError."""
        if path not in self._scripts:
            self._scripts[path] = read_script(self._folder / path)
        return self._scripts[path]

    def has_script(self, path: str) -> bool:
        return path in self._scripts or os.path.isfile(self._folder / path)

    def program(self, command: Sequence[str]) -> Content | None:
        """The project's own file that a command runs: itself, or its interpreter's argument."""
        position = _program_position(command)
        path = self._folder / command[position] if position is not None else None
        return self.packages.content(path) if path and os.path.isfile(path) else None

    def keep_program(self, command: Sequence[str], folder: Path) -> None:
        """Copy it into `folder`, for `as_kept`."""
        position, content = _program_position(command), self.program(command)
        if content and position is not None and command[position] not in self._programs:
            content.pin()
            copy = _copied(content.path, self._folder, Path(tempfile.mkdtemp(dir=folder)))
            self._programs[command[position]] = content, copy

    def as_kept(self, command: Sequence[str]) -> list[str]:
        """The command, with the copy in place of a program that has changed since it was kept."""
        arguments, position = list(command), _program_position(command)
        kept = self._programs.get(command[position]) if position is not None else None
        if kept and position is not None and kept[0].has_changed():
            arguments[position] = str(kept[1])
        return arguments


def _program_position(command: Sequence[str]) -> int | None:
    if "/" in command[0] and not os.path.isabs(command[0]):
        return 0
    is_interpreted = command[1:] and command[1].endswith(_SCRIPT_ENDINGS)
    return 1 if is_interpreted and not os.path.isabs(command[1]) else None


def _copied(file: Path, project: Path, root: Path) -> Path:
    """Its neighbours are linked, since a script often finds other files from its own place."""
    file = Path(os.path.abspath(file))
    real, mirror = Path(os.path.commonpath([project, file.parent])), root
    for part in file.relative_to(real).parts:
        mirror.mkdir(exist_ok=True)
        for name in set(os.listdir(real)) - {part}:
            with suppress(OSError):  # Windows may allow no links.
                (mirror / name).symlink_to(real / name)
        real, mirror = real / part, mirror / part
    shutil.copy(file, mirror)
    return mirror
