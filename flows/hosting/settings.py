"""Prefect's settings. It reads them from the environment when it is imported."""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
}


def keep_embedded_server_private() -> None:
    if os.environ.get("PREFECT_API_URL"):
        return
    # A first start migrates a database, which can pass Prefect's own limit of 20 s.
    patience = {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180"}
    for name, value in (NO_TELEMETRY | patience).items():
        os.environ.setdefault(name, value)


def silence_console() -> None:
    """For commands, which have a display of their own. Logs still reach the Prefect UI."""
    if not os.environ.get("PHASEGATE_DEBUG"):
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
