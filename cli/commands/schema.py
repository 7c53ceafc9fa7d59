"""The `schema` command."""

from typing import TYPE_CHECKING

from phasegate.cli.options import (
    AsJson,
)
from phasegate.cli.output import print_json

if TYPE_CHECKING:
    pass


def schema(*, as_json: AsJson = False) -> int:
    """Print the JSON Schema of a blueprint, for completion and checks in an editor."""
    from phasegate.blueprints.language.schema import json_schema

    print_json(json_schema())
    return 0
