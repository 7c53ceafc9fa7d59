"""The task that waits at a gate."""

from prefect import task

from phasegate.blueprints.gates.base import Gate, Verdict
from phasegate.blueprints.language.values import fill
from phasegate.tasks.control.errors import AwsError, Failure, Stopped
from phasegate.tasks.control.waits import LONGEST_POLL, Pending
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.surroundings import CannotLook, StepSurroundings


def pass_gate(step: StepRun, gate: Gate, *, label: str = "") -> None:
    """Wait until the gate passes. Raises Failure, or Halted if another step fails meanwhile."""
    if gate.reaches_outside and step.options.sandboxed:
        step.log.warn(f"Skipped in the sandbox: {gate.title()}")
        return
    gate = fill(gate, step.lookup)
    title = f"{gate.title()} {label}".strip()
    with step.journal.span("gate", title):
        step.task(title, wait_at_gate, step, gate, title)


@task(name="phasegate-gate")
def wait_at_gate(step: StepRun, gate: Gate, title: str) -> None:
    """Poll one readiness check until it passes, fails or times out."""
    timeout = gate.expected_seconds() + gate.timeout.total_seconds()
    surroundings = StepSurroundings(step, timeout)

    def look() -> Verdict | Pending:
        step.halt.check()
        try:
            verdict = gate.look(surroundings)
        except AwsError as error:
            if error.denied:
                raise Stopped(f"The gate '{title}' cannot look: {error}") from None
            verdict = Verdict("waiting", str(error))
        except CannotLook as error:
            verdict = Verdict("waiting", str(error))
        if verdict.state != "waiting":
            return verdict
        due = gate.expected_seconds() - surroundings.elapsed()
        return Pending(verdict.seen, within=due if due > 0 else LONGEST_POLL)

    verdict = step.wait(title, look, timeout=timeout)
    if verdict.state == "failed":
        raise Failure(f"The gate '{title}' failed: {verdict.seen.rstrip('.')}.")
    step.log.info(f"Passed {title}: {verdict.seen}")
