"""Boot, wait and configure times for each tier."""

from phasegate.tasks.state.records import RunRecord


def tier_lines(run: RunRecord) -> list[str]:
    return []
