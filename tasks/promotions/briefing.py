"""What is told to someone who is asked to approve a wave."""

from phasegate.tasks.promotions.promotion import Promotion

_MOST_CHANGES = 8


def wave_briefing(promotion: Promotion, environment: str) -> list[str]:
    """It reads nothing from AWS."""
    names, arrivals = promotion.wave, promotion.notes.arrivals
    lines = [f"Release {promotion.record.fingerprint}, for {', '.join(names)}."]
    if passed := [name for name, one in arrivals.items() if one.is_ready]:
        lines.append(f"It has passed in {', '.join(passed)}.")
    changes = [
        f"{step.step}: {change}"
        for step in (promotion.plan.steps.values() if promotion.plan else ())
        if step.step.partition("/")[0] in names and step.changes_something
        for change in [
            f"{one.path} {one.before} -> {one.after}" for one in step.parameters if one.before
        ]
        or [step.action]
    ]
    lines += [" ".join(one.split())[:200] for one in changes[:_MOST_CHANGES]]
    if len(changes) > _MOST_CHANGES:
        lines.append(f"And {len(changes) - _MOST_CHANGES} more changes.")
    if environment not in arrivals:
        return [*lines, "Rejecting ends the promotion. The earlier waves keep the release."]
    if promotion.rolls_back(names):
        return [*lines, "Rejecting rolls this wave back. The earlier waves keep the release."]
    return [*lines, "Rejecting ends the promotion. What it has deployed stays."]
