"""How one environment's run is shown within its promotion."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from phasegate.blueprints.gates.base import Verdict
from phasegate.blueprints.suggested_commands import naming_environment
from phasegate.tasks.control.events import Event
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.run.host import Declaration, Host, Question
from phasegate.tasks.run.options import Options

T = TypeVar("T")


class EnvironmentHost(Host):
    """Its subflows, tasks and questions are named after the environment."""

    def __init__(self, promotion: Promotion, environment: str) -> None:
        self._promotion, self._outer, self._name = promotion, promotion.options.host, environment

    def options(self, stop: Stop) -> Options:
        """For a run in the environment. Nobody is asked about its plan."""
        return replace(
            self._promotion.options,
            host=self,
            listeners=[self._relay],
            stop=stop,
            confirm=lambda plan: None,
            wait_for_lock=0.0,
        )

    def subflow(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        return self._outer.subflow(declared, f"{self._name} {name}", work)

    def task(self, declared: Declaration[..., T], name: str, work: Callable[[], T]) -> T:
        return self._outer.task(declared, f"{self._name} {name}", work)

    def ask(self, question: Question) -> Verdict:
        step = f"{self._name}-{question.step}"
        return self._outer.ask(replace(question, step=step, environment=self._name))

    def _relay(self, event: Event) -> None:
        """Pass an event on, as that of one step of the promotion."""
        promotion, name = self._promotion, self._name
        if event.kind == "run" and not (event.text and event.state in ("running", "rolling_back")):
            return  # The promotion tells that the run began, and how it ended.
        kind = "progress" if event.kind in ("run", "state") else event.kind
        text = str(replace(event, kind="note") if kind == "warning" else event)
        text = naming_environment(text, name)
        if kind == "warning":
            promotion.remember(Event(event.time, kind, name, text))
        promotion.events.emit(kind, name, text)
