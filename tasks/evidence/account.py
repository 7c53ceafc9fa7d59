"""The few lines of evidence that lead a failure's message. Pure."""

from collections.abc import Sequence

from phasegate.tasks.state.records import Evidence

_QUOTED_LINES = 5


def account_of(evidence: Sequence[Evidence]) -> str:
    """Each instance's finding, and the last words of the first, which the others mostly repeat.

    The last is quoted too if it ends otherwise, as when going back has failed as well.
    """
    first, *others = evidence
    lines = [first.headline]
    lines += [f"  It is {why}." for why in first.health if why not in first.finding]
    lines += [f"  | {line}" for line in first.script[-_QUOTED_LINES:]]
    lines += [f"  {gap}" for gap in first.gaps]
    lines += [one.headline for one in others]
    if others and others[-1].script[-1:] != first.script[-1:]:
        lines += [f"  | {line}" for line in others[-1].script[-_QUOTED_LINES:]]
    if kept := [one.instance for one in evidence if one.kept]:
        lines.append(f"Left running, out of service, until the next deploy: {', '.join(kept)}.")
    return "\n".join(lines)
