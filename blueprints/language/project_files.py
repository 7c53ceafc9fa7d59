"""The files that a blueprint names. Each is read once, so a run does not see a later edit."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from phasegate.blueprints.packaging.content import Content
from phasegate.blueprints.packaging.reader import PackageReader
from phasegate.blueprints.syntax.files import read_script

_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".js", ".mjs", ".rb", ".pl", ".ps1", ".php", ".sql")
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*|node|ruby|perl|pwsh|php|env|uv")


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
        name = self._program_name(command)
        return self.packages.content(self._folder / name) if name else None

    def _program_name(self, command: Sequence[str]) -> str:
        def is_own_file(name: str) -> bool:
            return not os.path.isabs(name) and os.path.isfile(self._folder / name)

        if "/" in command[0] and is_own_file(command[0]):
            return command[0]
        is_interpreter = _INTERPRETER.fullmatch(os.path.basename(command[0]))
        scripts = (one for one in command[1:] if is_interpreter or one.endswith(_SCRIPT_ENDINGS))
        return next(filter(is_own_file, scripts), "")

    def keep_program(self, command: Sequence[str], folder: Path) -> None:
        """Copy it into `folder`, for `as_kept`."""
        name, content = self._program_name(command), self.program(command)
        if content and name not in self._programs:
            content.pin()
            copy = _copied(content.path, self._folder, Path(tempfile.mkdtemp(dir=folder)))
            self._programs[name] = content, copy

    def as_kept(self, command: Sequence[str]) -> list[str]:
        """The command, with the copy in place of a program that has changed since it was kept."""
        kept = map(self._programs.get, command)
        return [
            str(one[1]) if one and one[0].has_changed() else argument
            for argument, one in zip(command, kept, strict=True)
        ]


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
