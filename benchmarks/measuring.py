"""Running one whole command against a sandbox, and what it cost."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.workloads import RESOURCE_SECONDS, Workload
from phasegate.flows.hosting.settings import NO_TELEMETRY
from phasegate.sandbox import Call, Sandbox, Scenario
from phasegate.sandbox.records import Moment

BIN = Path(sys.executable).parent
PHASEGATE = str(BIN / "phasegate")
_TOOLS = Path(__file__).parents[1] / ".tools"
SCEPTRE = str(_TOOLS / "sceptre" / "bin" / "sceptre")
CDK = (
    str(_TOOLS / "cdk" / "node_modules" / ".bin" / "cdk"),
    *("deploy", "--app", "cdk.out", "--all", "--concurrency", "30"),
    *("--require-approval", "never", "--no-notices", "--no-ec2creds"),
)
DEPLOY = (PHASEGATE, "deploy", "--yes")
PROMOTE = (PHASEGATE, "promote", "--yes")
LAUNCH = (SCEPTRE, "launch", "--yes", "all")
_GIVE_UP_SECONDS = 600


@dataclass(frozen=True)
class Cost:
    ok: bool
    seconds: float
    first_output: float
    cpu: float
    megabytes: float
    calls: Sequence[Call] = ()


def confined(folder: Path) -> dict[str, str]:
    """An environment that can reach nothing but loopback."""
    theirs = ("AWS_", "PREFECT_", "PHASEGATE_", "CDK_")
    own = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "PHASEGATE_HOME": str(folder / "state"),
        "PREFECT_HOME": str(folder / "prefect"),
        "CDK_HOME": str(folder / "cdk"),
        "CDK_DISABLE_CLI_TELEMETRY": "true",
        "CDK_DISABLE_VERSION_CHECK": "true",
    }
    return {k: v for k, v in os.environ.items() if not k.startswith(theirs)} | own | NO_TELEMETRY


def measure(command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> Cost:
    began = time.monotonic()
    process = subprocess.Popen(
        command,
        cwd=folder,
        env=confined(folder) | dict(environment),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert process.stdout
    (patience := threading.Timer(_GIVE_UP_SECONDS, process.kill)).start()
    output = process.stdout.readline()
    first_output = time.monotonic() - began
    output += process.stdout.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    patience.cancel()
    if process.returncode:
        print(f"{command[0]} failed: {output[-400:].decode(errors='replace')}", file=sys.stderr)
    # Linux counts kilobytes, and macOS bytes.
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(process.returncode == 0, seconds, first_output, cpu, megabytes)


def trial(
    command: Sequence[str], environment: Mapping[str, str], *workloads: Workload
) -> list[Cost]:
    """Deploy each workload in turn on one fresh sandbox."""
    costs: list[Cost] = []
    with tempfile.TemporaryDirectory() as folder, Sandbox() as box:
        for workload in workloads:
            usual = {"resource_time": RESOURCE_SECONDS}
            box.scenario = Scenario.model_validate(usual | workload.scenario)
            workload.write(Path(folder))
            earlier = len(box.calls)
            cost = measure(command, Path(folder), box.environment() | dict(environment))
            calls = [call for call in box.calls[earlier:] if call.caller == "client"]
            # The sandbox, not the exit status, says whether the work was done.
            is_done = count_deployed(box.timeline) == workload.stacks
            costs.append(replace(cost, ok=cost.ok and is_done, calls=calls))
    return costs


def count_deployed(timeline: Sequence[Moment]) -> int:
    """How many stacks stand complete, in any account and region."""
    last = {
        (one.account, one.region, one.stack): one.what for one in timeline if one.kind == "stack"
    }
    return sum(one in ("CREATE_COMPLETE", "UPDATE_COMPLETE") for one in last.values())


@contextmanager
def prefect_server() -> Iterator[dict[str, str]]:
    """Yields the environment that points at it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    api = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen(
            [BIN / "prefect", "server", "start", "--host=127.0.0.1", f"--port={port}", "--no-ui"],
            env=confined(Path(folder)) | api,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            _await_health(server, api["PREFECT_API_URL"])
            yield api
        finally:
            server.terminate()
            server.wait()


def _await_health(server: "subprocess.Popen[bytes]", url: str) -> None:
    for _ in range(600):
        with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
            return
        if server.poll() is not None:
            break
        time.sleep(0.3)
    sys.exit("The Prefect server did not start.")
