"""Waiting at a gate: the I/O behind the kinds in `blueprints.gates`."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from phasegate.blueprints.gates.base import Gate, Verdict
from phasegate.blueprints.language.values import fill
from phasegate.tasks.run.options import Question
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure, Stopped
from phasegate.tasks.runtime.waits import LONGEST_POLL, Pending

_LONGEST_BODY = 1 << 20
_HTTP_SECONDS = 5.0


class _CannotLook(Exception):
    pass


def pass_gate(work: Work, gate: Gate, *, label: str = "") -> None:
    """Wait until the gate passes. Raises Failure, or Halted if another step fails meanwhile."""
    if gate.reaches_outside and work.run.options.sandboxed:
        work.warn(f"Skipped in the sandbox: {gate.title()}")
        return
    gate = fill(gate, work.run.lookup)
    title = f"{gate.title()} {label}".strip()
    with work.span("gate", title):
        work.task(title, partial(_wait, work, gate, title))


def _wait(work: Work, gate: Gate, title: str) -> None:
    timeout = gate.expected_seconds() + gate.timeout.total_seconds()
    world = World(work, timeout)

    def look() -> Verdict | Pending:
        work.run.check_not_halted()
        try:
            verdict = gate.look(world)
        except AwsError as error:
            if error.denied:
                raise Stopped(f"The gate '{title}' cannot look: {error}") from None
            verdict = Verdict("waiting", str(error))
        except _CannotLook as error:
            verdict = Verdict("waiting", str(error))
        if verdict.state != "waiting":
            return verdict
        due = gate.expected_seconds() - world.elapsed()
        return Pending(verdict.seen, within=due if due > 0 else LONGEST_POLL)

    verdict = work.wait(title, look, timeout=timeout)
    if verdict.state == "failed":
        raise Failure(f"The gate '{title}' failed: {verdict.seen.rstrip('.')}.")
    work.note(f"Passed {title}: {verdict.seen}")


class World:
    """A gate's Surroundings."""

    def __init__(self, work: Work, timeout: float) -> None:
        self._work, self._timeout = work, timeout
        self._started = time.monotonic()
        # The wait around the gate does the retrying, and keeps to its deadline.
        self._aws = replace(work.aws, attempts=5)

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def read(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]:
        return self._aws.call(service, operation, **parameters)

    def resource(self, logical_id: str) -> Mapping[str, Any]:
        detail: Mapping[str, Any] = self.read(
            "cloudformation",
            "describe_stack_resource",
            StackName=self._work.step.stack,
            LogicalResourceId=logical_id,
        )["StackResourceDetail"]
        return detail

    def physical_id(self, name: str) -> str:
        if not (self._work.step.stack and name.isalnum()):
            return name
        resource = self._work.resources().get(name)
        return resource.physical_id if resource else name

    def fetch(self, url: str, headers: Mapping[str, str]) -> tuple[int, str]:
        import httpx  # slow to import, and few runs need it

        give_up_at = time.monotonic() + _HTTP_SECONDS
        body = b""
        try:
            with httpx.stream("GET", url, headers=headers, timeout=_HTTP_SECONDS) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > _LONGEST_BODY or time.monotonic() > give_up_at:
                        break
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise _CannotLook(f"no answer ({type(error).__name__}: {error})") from None
        return reply.status_code, body.decode(errors="replace")

    def execute(self, arguments: Sequence[str], env: Mapping[str, str]) -> tuple[int, str]:
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    arguments,
                    cwd=self._work.run.blueprint.path.parent,
                    env={**os.environ, **env},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise Failure(
                    f"The command {arguments[0]} cannot be started: {error}. "
                    "Check that it is installed and executable."
                ) from None
            status = self._await_exit(process)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LONGEST_BODY))
            # Scrub before cutting, or half of a secret could survive.
            text = self._work.run.secrets.scrub(output.read().decode(errors="replace"))
        return status, " ".join(text.split())[-300:]

    def _await_exit(self, process: "subprocess.Popen[bytes]") -> int:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0.2)
                self._work.run.check_not_halted()
                if self.elapsed() > self._timeout + 1:
                    raise _CannotLook("it was still running, and was killed")
        finally:
            if process.poll() is None:
                if hasattr(os, "killpg"):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()
                process.wait()

    def ask(self, question: str) -> Verdict:
        run = self._work.run
        text = run.secrets.scrub(question)
        self._work.progress(f"awaiting approval: {text}")
        asked = Question(self._work.name, text, self._timeout, run.check_not_halted)
        return run.options.host.ask(asked)
