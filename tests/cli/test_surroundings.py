"""Streams that cannot be written, and a machine with no room for more threads."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from phasegate.runtime.real import RealRuntime
from phasegate.tasks.control.errors import OUT_OF_MEMORY
from support.site import PHASEGATE
from support.stacks import chain, value, values

pytestmark = [
    pytest.mark.real_time,
    pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full and `ulimit -v`."),
]


def start(site, line, environment=None, **streams):
    """`line` is the shell's text after `phasegate`."""
    usual = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        ["/bin/sh", "-c", f'exec "$0" {line}', PHASEGATE],
        cwd=site.folder,
        env=site.environment(**environment or {}),
        text=True,
        **usual | streams,
    )


def ending(process):
    _, said = process.communicate()
    return process.returncode, said.splitlines()


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("line", ["--help >/dev/full", "render >/dev/full", "validate --json >&-"])
def test_lost_output_gets_one_line_and_a_status_of_its_own(site, line):
    site.blueprint({"a": value("x")})
    status, [said] = ending(start(site, line))
    assert status == 5
    assert said.startswith("Standard output cannot be written: ")


def test_a_closed_pipe_adds_nothing_to_what_is_said(site, closed_pipe):
    assert ending(start(site, "schema", stdout=closed_pipe)) == (5, [])
    status, [said] = ending(start(site, "validate --json", stdout=closed_pipe))
    assert status == 2
    assert "no such file" in said


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ">&- 2>&- <&-"])
def test_an_error_that_cannot_be_told_keeps_its_status(site, redirection):
    process = start(site, f"validate {redirection}")
    assert (process.communicate(), process.returncode) == (("", ""), 2)


def test_a_deploy_that_nobody_can_watch_still_stops_and_succeeds(site, prefect_server, closed_pipe):
    api = {"PREFECT_API_URL": prefect_server}
    site.blueprint(chain("one"), on_failure="rollback")
    with site.box.hold("Thing", stack="app-b") as hold:
        process = start(site, "deploy --yes >&- <&-", api, stderr=closed_pipe)
        hold.wait(240)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert (process.returncode, site.status().last_run.state) == (1, "stopped")

    assert ending(start(site, "deploy --yes --json >/dev/full 2>&-", api)) == (5, [])
    assert site.status().last_run.state == "succeeded"
    assert values(site) == ["one"] * 3


def test_nobody_is_asked_about_a_plan_that_was_not_shown(site):
    site.blueprint({"a": value("x")})
    ours, theirs = os.openpty()
    nowhere = {"PREFECT_API_URL": "http://127.0.0.1:9/api"}
    status, said = ending(start(site, "deploy >/dev/full", nowhere, stdin=theirs))
    os.close(ours)
    os.close(theirs)
    assert (status, site.operations()) == (2, [])
    assert "cannot be shown" in said[-1]


def test_a_thousand_threads_fit_in_two_gigabytes():
    script = """
import resource
from phasegate.runtime.memory import fit_threads_to_limit
from phasegate.runtime.threads import new_event, start_thread
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
fit_threads_to_limit()
for _ in range(1000):
    start_thread("waiting", new_event().wait)
bytearray(500 << 20)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_step_that_gets_no_thread_stops_the_run_which_then_resumes(site, monkeypatch):
    site.blueprint(chain("one"), on_failure="rollback")
    real_start = RealRuntime.start_thread

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    def start_thread(runtime, name, work):
        with monkeypatch.context() as patch:
            if name == "b" and site.operations():
                patch.setattr(threading.Thread, "start", refuse)
            return real_start(runtime, name, work)

    with monkeypatch.context() as patch:
        patch.setattr(RealRuntime, "start_thread", start_thread)
        record = site.deploy()
    assert record.state == "stopped"
    assert record.message.startswith(OUT_OF_MEMORY)
    assert site.deployed().id == record.id
    assert values(site) == ["one"] * 3
