"""Approvals in a command: on a terminal, and where there is none."""

import os
import pty
import sys
from contextlib import contextmanager, suppress

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.cli.session import CommandSession
from phasegate.flows.commands.deploy import deploy
from phasegate.runtime.threads import in_background
from phasegate.tasks.aws.sessions import Endpoint
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.run.host import Host
from phasegate.tasks.state.lock import actor
from support import fleets
from support.site import eventually
from support.stacks import value
from support.webhook import webhook

pytestmark = pytest.mark.real_time


class Terminal:
    def __init__(self, descriptor):
        self.descriptor, self.shown = descriptor, ""
        os.set_blocking(descriptor, False)

    def questions(self):
        with suppress(BlockingIOError):
            self.shown += os.read(self.descriptor, 1 << 20).decode(errors="replace")
        return self.shown.count("[y/n]")

    def type(self, line, *, at_question=0):
        eventually(lambda: self.questions() >= at_question)
        os.write(self.descriptor, line.encode() + b"\n")

    def until(self, run):
        eventually(lambda: self.questions() < 0 or run.done())
        return run.result()


@contextmanager
def terminal():
    ours, theirs = pty.openpty()
    with (
        open(theirs) as stdin,
        open(os.dup(theirs), "w") as stderr,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(sys, "stdin", stdin)
        patch.setattr(sys, "stderr", stderr)
        yield Terminal(ours)
    os.close(ours)


def start(site, stop=None, **choices):
    """As `deploy --yes` does, without Prefect."""
    session = CommandSession(Host(), stop or Stop(), yes=True, as_json=False)
    choices |= {"endpoint": Endpoint(site.box.url), "home": site.home}
    return in_background("run", lambda: session.run(deploy, load(site.path), **choices))


def gated(site, **approval):
    gate = {"ready": [{"approval": {"message": "Go on?", **approval}}]}
    site.blueprint({"gate": gate, "a": value("v", after=["gate"])})


def test_only_an_answer_to_the_question_on_screen_counts(site):
    gated(site)
    with terminal() as screen:
        screen.type("y")
        run = start(site)
        screen.type("", at_question=1)
        screen.type("n", at_question=2)
        assert "rejected by" in screen.until(run).message
        assert site.stack("a") is None

        run = start(site)
        screen.type("yes", at_question=3)
        assert screen.until(run).state == "succeeded"
    assert site.state_of("a") == "CREATE_COMPLETE"


def test_a_question_on_a_terminal_is_notified(site, monkeypatch):
    gate = {"ready": [{"approval": "Go on?"}]}
    site.blueprint({"gate": gate}, notify=[{"url": {"secret": "env:HOOK"}}])
    with webhook() as (url, received), terminal() as screen:
        monkeypatch.setenv("HOOK", url)
        run = start(site)
        screen.type("y", at_question=1)
        screen.until(run)
    (sent,) = received
    assert sent["title"] == "Deploy of app awaits approval" and "Go on?" in sent["message"]


def test_two_questions_are_put_one_after_the_other(site):
    site.blueprint({name: {"ready": [{"approval": f"Open {name}?"}]} for name in ("left", "right")})
    with terminal() as screen:
        run = start(site)
        screen.type("y", at_question=1)
        screen.type("n", at_question=2)
        states = {step.name: step.state for step in screen.until(run).steps}
    first, second = sorted(states, key=lambda name: screen.shown.index(f"Open {name}? Approve"))
    assert (states[first], states[second]) == ("ready", "failed")


def test_a_prompt_ends_with_its_timeout_or_a_stop(site):
    with terminal() as screen:
        gated(site, timeout=1)
        assert "nobody answered" in screen.until(start(site)).message
        gated(site)
        run = start(site, stop := Stop())
        eventually(lambda: screen.questions() == 2)
        stop.request("Ctrl-C")
        assert screen.until(run).state == "stopped"
    assert site.stack("a") is None


def test_a_sandbox_run_without_a_terminal_skips_and_lists_it(site):
    gated(site)
    record = start(site, sandboxed=True).result()
    assert record.state == "succeeded"
    assert "Skipped in the sandbox: approval (Go on?)" in [one.text for one in record.remarks]


def test_an_approval_that_nobody_could_give_is_refused_before_any_change(site):
    site.blueprint({"a": value("v", ready=[{"approval": "Go on?"}])})
    refused = site.command("deploy", "--yes")
    assert refused.returncode == 2
    assert "nobody could give it" in refused.stderr
    assert not site.operations()


def test_a_roll_that_was_stopped_at_an_approval_asks_again(site):
    fleets.start(site, fleets.template(2), {"batches": [1], "between": [{"approval": "Go on?"}]})
    site.path.write_text(site.path.read_text().replace(fleets.OLD, fleets.NEW))
    with terminal() as screen:
        run = start(site, stop := Stop())
        eventually(lambda: screen.questions() == 1)
        stop.request("Ctrl-C")
        assert screen.until(run).state == "stopped"
        run = start(site)
        eventually(lambda: screen.questions() == 2 or run.done())
        assert fleets.running(site) == [fleets.OLD, fleets.NEW]
        screen.type("y")
        assert screen.until(run).state == "succeeded"
    for fact in (f"{fleets.OLD} -> {fleets.NEW}", "2 of 2 serving", "is healthy", "Rejecting"):
        assert screen.shown.count(fact) >= 2
    assert [span.by for span in run.result().steps[0].spans if span.by] == [actor()]
    assert fleets.running(site) == [fleets.NEW] * 2
