"""Other people's programs. No test finds one through the PATH that pytest was started with.

Those whose version matters come from `make tools`. Shells and basic utilities come from the
operating system's own folders.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support.paths import ROOT

SYSTEM_PATH = os.confstr("CS_PATH")
# This environment's python3, phasegate and prefect come first.
TEST_PATH = os.pathsep.join([str(Path(sys.executable).parent), SYSTEM_PATH])


def tool(name):
    """The path of a program that `make tools` installs."""
    path = ROOT / ".tools" / "bin" / name
    if not path.exists():
        _give_up(f"{name} is not installed. Run `make tools`.")
    return str(path)


def system_program(name):
    """The path of a program that a minimal operating system may lack, such as dash or git."""
    path = shutil.which(name, path=SYSTEM_PATH)
    if path is None:
        _give_up(f"{name} is not in {SYSTEM_PATH}. Install the operating system's package of it.")
    return path


def _give_up(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
