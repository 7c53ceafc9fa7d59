"""What is wrong with a user's file, and what they can do about it."""

from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

MOST_PROBLEMS = 100
# Comparing names is slow, so a typo is compared with only so many, and only if they are short.
_MOST_COMPARED = 500
_LONGEST_COMPARED = 255
# More than any part of a blueprint has keys, so that none of those is hidden.
_MOST_LISTED = 30


@dataclass(frozen=True)
class Problem:
    """Where it is, what was found there, and what to do next."""

    file: str
    line: int | None
    message: str
    remedy: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        prefix = f"{place}:" if place else ""
        return " ".join(part for part in (prefix, self.message, self.remedy) if part)


class InputError(Exception):
    """Bad input. Nothing was changed."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(str(problem) for problem in self.problems)


class Problems(list[Problem]):
    """Problems, each only once. Adding more than MOST_PROBLEMS raises them as an InputError.

    A remedy takes time to work out, so finding every problem of a huge file could take minutes.
    """

    def __init__(self, problems: Iterable[Problem] = ()) -> None:
        super().__init__()
        self.extend(problems)

    def append(self, problem: Problem) -> None:
        if problem in self:
            return
        if len(self) == MOST_PROBLEMS:
            message = f"There are more than {MOST_PROBLEMS} problems, so the check ends here."
            raise InputError(*self, Problem(problem.file, None, message, "Mend these first."))
        super().append(problem)

    def extend(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self.append(problem)

    def __iadd__(self, problems: Iterable[Problem]) -> "Problems":  # type: ignore[override,misc]
        self.extend(problems)
        return self


def did_you_mean(found: str, known: Iterable[str]) -> str:
    """Empty if none of the known names is close."""
    by_lower_case = {name.lower(): name for name in sorted(known)}
    short = sorted(name for name in by_lower_case if len(name) <= _LONGEST_COMPARED)
    if len(short) > _MOST_COMPARED:  # Keep its neighbours in the alphabet.
        first = max(0, bisect(short, found.lower()) - _MOST_COMPARED // 2)
        short = short[first : first + _MOST_COMPARED]
    close = get_close_matches(found.lower(), short, n=1)
    return f"Did you mean '{by_lower_case[close[0]]}'?" if close else ""


def suggest(found: str, known: Iterable[str]) -> str:
    """A remedy for a name that is not among the known ones."""
    names = sorted(known)
    if guess := did_you_mean(found, names):
        return guess
    if not names:
        return "There are none to choose from."
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return f"Choose from: {', '.join(names[:_MOST_LISTED])}{more}."
