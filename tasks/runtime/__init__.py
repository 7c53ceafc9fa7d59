"""Waits, threads, events and errors. Nothing here knows of AWS or of blueprints' steps."""
