"""Waits, stops, events, errors and the order of work. Nothing here knows of AWS or of steps."""
