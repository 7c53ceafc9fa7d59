"""Time zones, by their names in the IANA database."""

from zoneinfo import ZoneInfo, available_timezones

from phasegate.blueprints.problems import did_you_mean


def time_zone_fault(name: str) -> tuple[str, str] | None:
    """A message and a remedy, unless there is such a zone."""
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        advice = did_you_mean(name, available_timezones())
        return f"'{name}' is not a time zone.", advice or "Write it like Europe/Dublin or UTC."
    return None
