"""The task that waits at a gate."""

from collections.abc import Callable
from functools import partial

from prefect import task

from phasegate.blueprints.gates.base import Gate, Verdict
from phasegate.blueprints.language.values import fill
from phasegate.tasks.control.errors import AwsError, Failure, Stopped, TimedOut
from phasegate.tasks.control.waits import LONGEST_POLL, Pending
from phasegate.tasks.evidence.collection import collect
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.surroundings import CannotLook, StepSurroundings
from phasegate.tasks.state.records import Span

# Makes what a gate of a step reads through, given the gate's timeout.
Surrounder = Callable[[StepRun, float], StepSurroundings]


def pass_gate(
    step: StepRun,
    gate: Gate,
    *,
    in_roll: str = "",
    surroundings: Surrounder | None = None,
) -> None:
    """Wait until the gate passes. Raises Failure, or Halted if another step fails meanwhile."""
    if gate.reaches_outside and step.options.sandboxed:
        step.log.warn(f"Skipped in the sandbox: {gate.title()}")
        return
    gate = fill(gate, step.lookup)
    title = f"{gate.title()} {in_roll}".strip()
    with step.journal.span("gate", title) as span:
        step.task(
            title,
            wait_at_gate,
            step,
            gate,
            span,
            surroundings or partial(StepSurroundings, in_roll=in_roll),
        )


@task(name="phasegate-gate")
def wait_at_gate(step: StepRun, gate: Gate, span: Span, around: Surrounder) -> None:
    """Poll one readiness check until it passes, fails or times out."""
    timeout = gate.expected_seconds() + gate.timeout.total_seconds()
    surroundings, title = around(step, timeout), span.label
    verdict = Verdict("waiting", "")

    def look() -> Verdict | Pending:
        nonlocal verdict
        step.halt.check()
        try:
            verdict = gate.look(surroundings)
        except AwsError as error:
            if error.denied:
                raise Stopped(f"The gate '{title}' cannot look: {error}") from None
            verdict = Verdict("waiting", str(error))
        except CannotLook as error:
            verdict = Verdict("waiting", str(error))
        span.output, span.by = map(step.secrets.scrub, (verdict.seen, verdict.by))
        if verdict.state != "waiting":
            return verdict
        due = gate.expected_seconds() - surroundings.elapsed()
        return Pending(verdict.seen, due if due > 0 else LONGEST_POLL, verdict.sure_for)

    try:
        step.wait(title, look, timeout=timeout)
    except TimedOut:
        collect(step, "", verdict.unwell)
        raise
    if verdict.state == "failed":
        raise Failure(f"The gate '{title}' failed: {verdict.seen.rstrip('.')}.")
    step.log.info(f"Passed {title}: {verdict.seen}")
