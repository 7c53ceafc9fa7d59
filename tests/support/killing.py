"""The kill-and-rerun harness. A feature plugs in with a `prepare` and a `check`."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from phasegate.runtime import clock
from phasegate.sandbox.faults import is_read
from phasegate.simulator.interruptions import Interruption
from phasegate.tasks.control.errors import Locked
from support.site import PROCESS_PATIENCE, Site, eventually
from support.virtual_site import VirtualSite

THOROUGH = "PHASEGATE_TEST_THOROUGH" in os.environ
_NEVER_REACHED = object()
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
    if isinstance(site, VirtualSite):
        interruption = Interruption("kill", moment, "change", call)
        return site.interrupt(interruption, command, inputs, **choices)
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
    folder,
    prepare,
    check,
    *,
    command="deploy",
    inputs=None,
    scenario=None,
    stride=1,
    real_time=False,
    **choices,
):
    """Kill `command` before and after each of its changing calls and journal writes, and rerun it.

    `prepare(site)` sets up a fresh site. `check(site, record, since)` judges the cloud after the
    rerun, asserts what must hold, and returns the end state, which must equal an uninterrupted
    run's. With `stride`, only every so-manyth point is tried, unless PHASEGATE_TEST_THOROUGH is
    set. With `real_time`, each kill is a real SIGKILL, at calls alone. Returns the number of kills.
    """

    @contextmanager
    def prepared(name):
        with (Site if real_time else VirtualSite)(folder / name, **scenario or {}) as site:
            prepare(site)
            try:
                yield site, clock.now()
            except BaseException as error:
                error.add_note(f"In the case '{name}'. phasegate said:\n{site.said()[-3000:]}")
                raise

    def end_state(site, record, since):
        assert site.pending_change_sets() == []
        return check(site, record, since)

    def trial(point):
        with prepared(str(point)) as (site, since):
            if real_time:
                killed = run_and_kill(site, point.number, point.when, command, inputs, **choices)
            else:
                killed = site.interrupt(point, command, inputs, **choices)
            if not killed:
                return _NEVER_REACHED  # racing steps can make a call fewer
            return end_state(site, getattr(site, command)(inputs, **choices), since)

    with prepared("whole") as (site, since):
        if real_time:
            record = getattr(site, command)(inputs, **choices)
            counts = Counter(
                change=sum(c.time >= since and not is_read(c.action) for c in site.calls())
            )
        else:
            process = site.start(command, inputs, **choices)
            record, counts = process.outcome.result(), process.tripwire.counts
        expected = end_state(site, record, since)
    points = [
        Interruption("kill", when, among, number)
        for among in ("change", "write")
        for number in range(counts[among])
        for when in ("before", "after")
    ][:: 1 if THOROUGH else stride]
    with ThreadPoolExecutor(6) as pool:
        results = zip(points, (pool.map if real_time else map)(trial, points), strict=True)
        killed = {str(point): result for point, result in results if result is not _NEVER_REACHED}
    assert killed == dict.fromkeys(killed, expected)
    assert len(killed) >= len(points) * 0.7 > 0
    return len(killed)
