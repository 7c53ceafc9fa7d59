"""Following an instance refresh, which may outlast the stack operation that started it."""

from functools import partial
from typing import Any

from phasegate.tasks.aws.consistency import Expectation, Lag, read_until
from phasegate.tasks.control.errors import Failure
from phasegate.tasks.control.waits import Pending
from phasegate.tasks.rollouts.group_reader import REFRESHING, GroupReader
from phasegate.tasks.state.notes import RefreshNote

_LONGEST_REFRESH = 7 * 24 * 3600.0


def describe_refresh(refresh: dict[str, Any]) -> str:
    reason = str(refresh.get("StatusReason") or "").rstrip(".")
    done = f"instance refresh {refresh['Status']}, {refresh.get('PercentageComplete', 0)}% done"
    return f"{done}: {reason}" if reason else done


def latest_refresh_id(reader: GroupReader) -> str:
    return str(reader.latest_refresh().get("InstanceRefreshId", ""))


def await_rest(reader: GroupReader) -> None:
    """Wait until no refresh is in progress, however it ends. A group has one at a time."""

    def look() -> bool | Pending:
        refresh = reader.latest_refresh()
        return Pending(describe_refresh(refresh)) if refresh.get("Status") in REFRESHING else True

    reader.step.wait(reader.logical_id, look, timeout=_LONGEST_REFRESH)


def follow_refresh(reader: GroupReader, owed: RefreshNote) -> None:
    """Raises Failure if the update started a refresh, and that does not succeed."""
    has_started = False

    def is_new(refresh: dict[str, Any]) -> bool:
        return bool(refresh.get("InstanceRefreshId", "") != owed.after)

    def read() -> dict[str, Any] | Pending:
        nonlocal has_started
        refresh = reader.latest_refresh()
        if refresh and is_new(refresh):
            has_started = True
            if refresh["Status"] in REFRESHING:
                return Pending(describe_refresh(refresh))
        return refresh

    def is_missing(refresh: dict[str, Any], *, when: bool) -> str:
        return "it shows no new instance refresh yet" if when and not is_new(refresh) else ""

    # Once the refresh has been seen, a read without it is stale however long that lasts.
    expectations = [
        Expectation[dict[str, Any]](lambda refresh: is_missing(refresh, when=has_started)),
        Expectation(partial(is_missing, when=owed.expected), Lag.GROUP),
    ]
    refresh = read_until(
        reader.step.wait, reader.logical_id, read, expectations, timeout=_LONGEST_REFRESH
    )
    # A group that has been replaced has no refresh at all.
    if refresh and is_new(refresh) and refresh["Status"] != "Successful":
        raise Failure(f"{reader.logical_id}: {describe_refresh(refresh)}.")
