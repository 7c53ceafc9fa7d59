"""Bringing one stack to a desired state."""
