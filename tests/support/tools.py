"""Other people's programs. Tests use only those that `make tools` installed, never PATH's."""

import os

import pytest

from support.paths import ROOT


def tool(name):
    path = ROOT / ".tools" / "bin" / name
    if not path.exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed. Run `make tools`.")
    return str(path)
