"""The private sandbox behind `--sandbox`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

if TYPE_CHECKING:
    from phasegate.sandbox import Sandbox

InSandbox = Annotated[
    bool, Parameter(help="Use a private stand-in for AWS, which starts empty.", negative=())
]
ScenarioFile = Annotated[
    Path | None, Parameter(help="Times and faults for the sandbox. It implies --sandbox.")
]

# A private sandbox's runs are kept apart from real ones, in a folder whose name starts with this.
PRIVATE_PREFIX = "sandbox-"


@dataclass(frozen=True)
class PrivateSandbox:
    box: "Sandbox"
    # The fields of Options that confine a run to it.
    choices: dict[str, Any]


def isolated_sandbox(scenario: Path | None, port: int = 0) -> "Sandbox":
    from phasegate.sandbox import Sandbox, Scenario, load_scenario
    from phasegate.sandbox.isolation import forget_aws_settings

    box = Sandbox(load_scenario(scenario) if scenario else Scenario(), port=port)
    forget_aws_settings()
    os.environ.update(box.environment())
    return box


def default_region() -> str:
    """A sandbox ignores the user's AWS settings, apart from these variables."""
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


@contextmanager
def private_sandbox(scenario: Path | None) -> Iterator[PrivateSandbox]:
    from phasegate.tasks.aws.sessions import Endpoint
    from phasegate.tasks.state.journal import new_run_id

    print("Using a private sandbox. Nothing here reaches AWS.", file=sys.stderr)
    region = default_region()
    with isolated_sandbox(scenario) as box:
        # The first call loads moto, which takes seconds. Make it now, so that no step looks slow.
        box.client("ssm").describe_parameters()
        endpoint = Endpoint(box.url, region, name=PRIVATE_PREFIX + new_run_id())
        yield PrivateSandbox(box, {"endpoint": endpoint, "sandboxed": True})
        list_stand_ins(box)


def list_stand_ins(box: "Sandbox") -> None:
    if box.stand_ins:
        names = ", ".join(sorted({one.type for one in box.stand_ins}))
        print(f"The sandbox used inert stand-ins for: {names}", file=sys.stderr)
