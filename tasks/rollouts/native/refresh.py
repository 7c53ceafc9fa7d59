"""Following an instance refresh, which may outlast the stack operation that started it."""

import time
from typing import Any

from phasegate.tasks.rollouts.group_changes import STALE_SECONDS
from phasegate.tasks.rollouts.group_reader import REFRESHING, Fleet
from phasegate.tasks.rollouts.notes import Refresh
from phasegate.tasks.runtime.errors import Failure
from phasegate.tasks.runtime.waits import Pending

_LONGEST_REFRESH = 7 * 24 * 3600.0


def describe_refresh(refresh: dict[str, Any]) -> str:
    reason = str(refresh.get("StatusReason") or "").rstrip(".")
    done = f"instance refresh {refresh['Status']}, {refresh.get('PercentageComplete', 0)}% done"
    return f"{done}: {reason}" if reason else done


def latest_refresh(fleet: Fleet) -> str:
    return str(fleet.refresh().get("InstanceRefreshId", ""))


def await_rest(fleet: Fleet) -> None:
    """Until no refresh is in progress, however it ends. A group has one at a time."""

    def look() -> bool | Pending:
        refresh = fleet.refresh()
        return Pending(describe_refresh(refresh)) if refresh.get("Status") in REFRESHING else True

    fleet.work.wait(fleet.logical_id, look, timeout=_LONGEST_REFRESH)


def follow_refresh(fleet: Fleet, owed: Refresh) -> None:
    """Raises Failure if the update started a refresh, and that does not succeed."""
    began, seen = time.monotonic(), False

    def look() -> bool | Pending:
        nonlocal seen
        refresh = fleet.refresh()
        if refresh.get("InstanceRefreshId", "") == owed.after:
            may_be_stale = seen or (owed.expected and time.monotonic() - began < STALE_SECONDS)
            return Pending("it shows no new instance refresh yet") if may_be_stale else True
        if not refresh:  # The group was replaced.
            return True
        seen = True
        if refresh["Status"] in REFRESHING:
            return Pending(describe_refresh(refresh))
        if refresh["Status"] != "Successful":
            raise Failure(f"{fleet.logical_id}: {describe_refresh(refresh)}.")
        return True

    fleet.work.wait(fleet.logical_id, look, timeout=_LONGEST_REFRESH)
