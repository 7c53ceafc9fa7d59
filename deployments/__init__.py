"""Prefect deployments: serving, work pools, schedules and triggers."""
