"""The I/O behind the kinds of gate in `blueprints.gates`."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from phasegate.blueprints.gates.base import Verdict
from phasegate.runtime import clock
from phasegate.tasks.run.briefing import Briefing
from phasegate.tasks.run.host import Question
from phasegate.tasks.run.programs import kill, start, variables_for
from phasegate.tasks.run.step_run import StepRun

_LONGEST_BODY = 1 << 20
_KEPT_OUTPUT = 1000
_HTTP_SECONDS = 5.0
_QUIET_SECONDS = 10.0


class CannotLook(Exception):
    """The gate could not be looked at this time. It is not known to have failed."""


class StepSurroundings:
    """What one gate of one step reads through."""

    def __init__(self, step: StepRun, timeout: float, *, in_roll: str = "") -> None:
        """`in_roll` says where in a roll the gate is, such as "after batch 1 of Group"."""
        self._step, self._timeout, self._in_roll = step, timeout, in_roll
        self._started = clock.monotonic()
        # Few attempts: the wait around the gate tries again, and keeps to its deadline.
        self._aws = replace(step.aws, attempts=5)

    def elapsed(self) -> float:
        return clock.monotonic() - self._started

    def read(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]:
        return self._aws.call(service, operation, **parameters)

    def resource(self, logical_id: str) -> Mapping[str, Any]:
        nested, _, name = logical_id.rpartition(".")
        detail: Mapping[str, Any] = self.read(
            "cloudformation",
            "describe_stack_resource",
            StackName=self.physical_id(nested) if nested else self._step.stack.name,
            LogicalResourceId=name,
        )["StackResourceDetail"]
        return detail

    def physical_id(self, name: str) -> str:
        if not (self._step.stack.name and name.replace(".", "").isalnum()):
            return name
        resource = self._step.stack.resource(name)
        return resource.physical_id if resource else name

    def fetch(self, url: str, headers: Mapping[str, str]) -> tuple[int, str]:
        import httpx  # slow to import, and few runs need it

        give_up_at = clock.monotonic() + _HTTP_SECONDS
        body = b""
        try:
            with httpx.stream("GET", url, headers=headers, timeout=_HTTP_SECONDS) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > _LONGEST_BODY or clock.monotonic() > give_up_at:
                        break
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise CannotLook(f"no answer ({type(error).__name__}: {error})") from None
        return reply.status_code, body.decode(errors="replace")

    def execute(self, arguments: Sequence[str], env: Mapping[str, str]) -> tuple[int, str]:
        variables = variables_for(self._step, env)
        with tempfile.TemporaryFile() as output:
            process = start(self._step, arguments, variables, output)
            status = self._await_exit(process)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LONGEST_BODY))
            # Scrub before cutting, or half of a secret could survive.
            text = self._step.secrets.scrub_output(output.read().decode(errors="replace"))
        said = " ".join(text.split())
        return status, said if len(said) <= _KEPT_OUTPUT else f"... {said[-_KEPT_OUTPUT:]}"

    def _await_exit(self, process: "subprocess.Popen[bytes]") -> int:
        began = clock.monotonic()
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0.2)
                self._step.halt.check()
                if clock.monotonic() - began > _QUIET_SECONDS:
                    self._step.log.progress("the gate's command: still running")
                if self.elapsed() > self._timeout + 1:
                    raise CannotLook("it was still running, and was killed")
        finally:
            kill(process)

    def ask(self, question: str) -> Verdict:
        step = self._step
        text = step.secrets.scrub(question)
        step.log.progress(f"awaiting approval: {text}")
        briefing = Briefing(step, in_roll=self._in_roll)
        return step.options.host.ask(
            Question(step.name, text, self._timeout, step.halt.check, briefing.lines)
        )
