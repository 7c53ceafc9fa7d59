"""Reading a text file, however the user's editor or shell saved it."""

import codecs
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from phasegate.blueprints.problems import InputError, Problem

MAX_BYTES = 8 * 1024 * 1024

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)


def _url_in(path: Path) -> str:
    """The URL that was given as a path, if one was. A path loses one of its two slashes."""
    found = re.search(r"(?:^|/)(https?|s3):/(.+)", path.as_posix())
    return f"{found[1]}://{found[2]}" if found else ""


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The file's text, without a byte order mark and with its line ends as they are."""

    def refuse(message: str, remedy: str) -> InputError:
        return InputError(Problem(str(path), None, message, remedy))

    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except FileNotFoundError:
        if url := _url_in(path):
            raise InputError(
                Problem(url, None, "This is a URL.", "Download it, and give its path.")
            ) from None
        raise refuse("There is no such file.", "Check the path.") from None
    except IsADirectoryError:
        raise refuse("This is a folder.", "Name a file in it.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise refuse(f"Cannot read it: {reason}.", "Check the path and its permissions.") from None
    if len(content) > limit:
        raise refuse(f"The file is larger than {limit >> 20} MB.", "Split it up.")
    return decoded(content, str(path))


def decoded(content: bytes, file: str) -> str:
    def refuse(message: str, remedy: str, line: int) -> InputError:
        return InputError(Problem(file, line, message, remedy))

    encoding = _encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding).count("\n") + 1
        raise refuse(
            f"Byte 0x{content[error.start]:02X} is not valid {encoding.upper()}: the file is in "
            "another encoding, such as Windows-1252, or is not text.",
            "Save it as UTF-8.",
            line,
        ) from None
    if "\0" in text:
        raise refuse(
            "The file holds NUL characters: it is not text, or it mixes two encodings, as after "
            "`>>` in Windows PowerShell.",
            "Save it as UTF-8.",
            text.count("\n", 0, text.index("\0")) + 1,
        )
    return text.lstrip("\ufeff")


def read_script(path: Path) -> str:
    """The file's text with LF line ends, since a shell takes CR for part of the command."""
    text = read_text(path)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def walk_files(
    folder: Path,
    endings: tuple[str, ...],
    skipped_folders: Collection[str],
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[Path]:
    """The files in and below a folder that have one of the endings, less hidden ones, in order."""
    for parent, folders, files in os.walk(folder, onerror=on_error):
        visible = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(name for name in visible if name not in skipped_folders)
        for name in sorted(files):
            if name.lower().endswith(endings) and not name.startswith("."):
                yield Path(parent, name)


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero half of the first character.
    if content[1:2] == b"\0" and content[:1] != b"\0":
        return "utf-16-le"
    if content[:1] == b"\0" and content[1:2] != b"\0":
        return "utf-16-be"
    return "utf-8"
