"""The examples that `phasegate demo` plays."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "blueprints" / "examples"
