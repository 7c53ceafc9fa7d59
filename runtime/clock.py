"""The time, and sleeping."""

from datetime import UTC, datetime

from phasegate.runtime.current import CURRENT


def now() -> float:
    """Seconds since 1970."""
    return CURRENT.get().now()


def utc_now() -> datetime:
    return datetime.fromtimestamp(now(), UTC)


def monotonic() -> float:
    return CURRENT.get().monotonic()


def sleep(seconds: float) -> None:
    CURRENT.get().sleep(seconds)
