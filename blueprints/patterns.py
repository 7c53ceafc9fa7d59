"""Users' regular expressions, matched so that no value can make one run for long.

They are written for Python's `re`, which cannot be interrupted. The `regex` package can.
"""

import re
from collections.abc import Sequence

from phasegate.runtime import clock

MATCH_SECONDS = 1.0

_ESCAPE = r"\\N\{[^}]*\}|\\."
_SET = r"\[\^?+\]?+(?:\\.|[^\]\\])*+\]"
_COUNT = r"\{(?:[0-9]+|[0-9]*,[0-9]*)\}"
_TOKEN = re.compile(rf"{_ESCAPE}|{_SET}|\(\?#[^)]*\)|{_COUNT}|\{{", re.DOTALL)
_VERBOSE_TOKEN = re.compile(rf"{_TOKEN.pattern}|#[^\n]*", re.DOTALL)
_MEMBER = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
# Beyond printable ASCII, `regex` has other ideas than `re` of a word and of white space.
_WORD = r"[\p{L}\p{N}_]"
_CLASSES = {
    r"\w": _WORD,
    r"\W": r"[^\p{L}\p{N}_]",
    r"\s": r"[\s\x1c-\x1f]",
    r"\S": r"[^\s\x1c-\x1f]",
}
_BOUNDARY = rf"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"
_OUTSIDE_SETS = _CLASSES | {r"\b": _BOUNDARY, r"\B": rf"(?!{_BOUNDARY}|\A\Z)", "{": r"\{"}
# One character or class, and how often it comes.
_PIECE = re.compile(rf"({_SET}|\\[dDsSwW\W]|[^\\()\[|^$*+?{{])([*+?]|{_COUNT})?")


class TooSlowError(Exception):
    """The pattern took too long to tell whether this text matches."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.text = text


def first_mismatch(pattern: str, texts: Sequence[str]) -> str | None:
    """The first text that does not match whole. All of them share MATCH_SECONDS.

    It raises what `re.compile` does for a malformed pattern.
    """
    import regex  # It is slow to import, and many blueprints have no pattern.

    tokens = _VERBOSE_TOKEN if re.compile(pattern).flags & re.VERBOSE else _TOKEN
    longest = max(map(len, texts), default=0)
    respelt = tokens.sub(lambda token: _respelt(token[0], longest), pattern)
    # Version 1 allows a set within a set. `-f` keeps it from matching "ß" to "ss".
    compiled = regex.compile(f"(?V1-f){respelt}")
    give_up_at = clock.monotonic() + MATCH_SECONDS
    for text in dict.fromkeys(texts):
        seconds = max(0.0, give_up_at - clock.monotonic())
        try:
            # The timeout counts the whole process's CPU time, so other threads are held off.
            if not compiled.fullmatch(text, timeout=seconds, concurrent=False):
                return text
        except (TimeoutError, MemoryError):
            raise TooSlowError(text) from None
    return None


def _respelt(text: str, longest: int) -> str:
    """A token, written so that `regex` reads it as `re` does, for texts up to a length.

    To `regex`, `x{e}` is a fuzzy match, `[[:alpha:]]` a POSIX class and `[a&&b]` an intersection.
    """
    if least := re.match(r"\{([0-9]+)", text):
        # `regex` compiles x{1000000000} to that many copies. No text here can tell the difference.
        return f"{{{min(int(least[1]), longest + 1)}{text[least.end() :]}"
    if not text.startswith("["):
        return _OUTSIDE_SETS.get(text, text)
    opening = "[^" if text.startswith("[^") else "["
    members = (
        "-".join(f"\\{end}" if end in "[]&|~-:" else _CLASSES.get(end, end) for end in ends if end)
        for ends in _MEMBER.findall(text[len(opening) : -1])
    )
    return f"{opening}{''.join(members)}]"


def is_linear(pattern: str) -> bool:
    """Whether the pattern is sure to take linear time, even where nothing limits its time.

    That holds for a row of characters and classes in which each repeat but the last is followed
    by a character that it cannot take, as in `v[0-9]+-[a-z]+`. Any other pattern gives False.
    """
    body = pattern.removeprefix("^").removesuffix("$")
    pieces = _PIECE.findall(body)
    if "".join(map("".join, pieces)) != body:
        return False
    repeats = [at for at, (_, count) in enumerate(pieces) if not re.fullmatch(r"(\{\d+\})?", count)]
    for at in repeats[:-1]:
        follower = re.fullmatch(r"\\(\W)|([^.])", "".join(pieces[at + 1]))
        if not follower or re.fullmatch(pieces[at][0], follower[1] or follower[2]):
            return False
    return True
