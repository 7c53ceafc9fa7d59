"""Deploying in virtual time, at durations that nobody could sit through."""

import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.measuring import Cost, count_deployed
from benchmarks.workloads import RESOURCE_SECONDS, Workload
from phasegate.blueprints.language.loader import load
from phasegate.flows.commands.deploy import deploy
from phasegate.runtime import clock
from phasegate.runtime.virtual import VirtualRuntime
from phasegate.sandbox import Scenario
from phasegate.sandbox.virtual import VirtualSandbox
from phasegate.simulator.processes import EngineProcess
from phasegate.simulator.stores import MemoryStore
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.records import RunRecord

_USUAL = {"resource_time": RESOURCE_SECONDS, "call_time": 0.1}
_PAUSE = 3600


def virtual_trial(*workloads: Workload) -> list[Cost]:
    """Deploy each in turn, an hour apart. There is no Prefect, and no process to start."""
    costs, store = [], MemoryStore()
    with tempfile.TemporaryDirectory() as folder, VirtualRuntime() as runtime:
        box = VirtualSandbox(runtime, Scenario.model_validate(_USUAL | workloads[0].scenario))
        for workload in workloads:
            workload.write(Path(folder))
            process: EngineProcess[RunRecord] = EngineProcess(runtime, box, store, Options())
            earlier, began, cpu = len(box.calls), clock.now(), time.process_time()
            record = process.start(partial(deploy, load(Path(folder)))).result()
            seconds, cpu = clock.now() - began, time.process_time() - cpu
            calls = [call for call in box.calls[earlier:] if call.caller == "client"]
            clock.sleep(_PAUSE)
            ok = record.state == "succeeded" and count_deployed(box.timeline) == workload.stacks
            costs.append(Cost(ok, seconds, 0, cpu, 0, calls))
    return costs
