"""The engine: the work behind each Prefect task. Private."""
