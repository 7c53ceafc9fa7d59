"""The kill-and-rerun harness. A feature plugs in with a `prepare` and a `check`."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from phasegate.sandbox.faults import is_read
from phasegate.tasks.runtime.errors import Locked
from support.site import PROCESS_PATIENCE, Site, eventually

THOROUGH = "PHASEGATE_TEST_THOROUGH" in os.environ
_ASKING = threading.Lock()


@cache
def _victims():
    # It ends by itself when this process closes the pipe.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "support.victim"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)},
        stdin=subprocess.PIPE,
        text=True,
    )


def run_and_kill(site, call, moment, command="deploy", inputs=None, **choices):
    """SIGKILL a run `before` or `after` its changing call number `call`. False if it made fewer."""
    report = site.folder / f"victim-{uuid.uuid4().hex}"
    request = {
        "url": site.box.url,
        "home": str(site.home),
        "path": str(site.path),
        "report": str(report),
        "call": call,
        "moment": moment,
        "command": command,
        "inputs": inputs,
        "choices": choices,
    }
    with _ASKING:
        print(json.dumps(request), file=_victims().stdin, flush=True)
    status = int(eventually(lambda: report.exists() and report.read_text(), PROCESS_PATIENCE))
    if (refusal := report.with_suffix(".locked")).exists():
        raise Locked(refusal.read_text())
    assert status in (0, -signal.SIGKILL), "the run raised an error"
    return status != 0


def kill_everywhere(
    folder, prepare, check, *, command="deploy", inputs=None, scenario=None, stride=1, **choices
):
    """Interrupt `command` before and after each of its changing calls, and run it again.

    `prepare(site)` sets up a fresh site. `check(site, record, since)` judges the cloud after the
    rerun, asserts what must hold, and returns the end state, which must equal an uninterrupted
    run's. With `stride`, only every so-manyth point is tried, unless PHASEGATE_TEST_THOROUGH is
    set. Returns the number of kills.
    """

    def trial(point):
        with Site(folder / "-".join(map(str, point or ["whole"])), **scenario or {}) as site:
            prepare(site)
            since = time.time()
            if point and not run_and_kill(site, *point, command, inputs, **choices):
                return None  # racing steps can make a call fewer
            try:
                record = getattr(site, command)(inputs, **choices)
                calls = [c for c in site.calls() if c.time >= since and not is_read(c.action)]
                assert site.pending_change_sets() == []
                return len(calls), check(site, record, since)
            except BaseException as error:
                error.add_note(f"Killed at {point}. The rerun said:\n{site.said()[-3000:]}")
                raise

    count, expected = trial(None)
    points = [(call, moment) for call in range(count) for moment in ("before", "after")]
    points = points[:: 1 if THOROUGH else stride]
    with ThreadPoolExecutor(6) as pool:
        results = dict(zip(points, pool.map(trial, points), strict=True))
    killed = {point: result[1] for point, result in results.items() if result}
    assert killed == dict.fromkeys(killed, expected)
    assert len(killed) >= len(points) * 0.7 > 0
    return len(killed)
