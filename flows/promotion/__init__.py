"""Promoting a release. `waves.py` is the outline, and each environment takes a turn in it."""
