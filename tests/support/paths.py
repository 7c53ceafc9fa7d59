"""Where things are, whatever a test's own depth in the tree."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
