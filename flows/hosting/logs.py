"""A run's events as Prefect's logs. Each line goes to the task run or flow run that caused it."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from uuid import UUID

from prefect import get_run_logger
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun, MissingContextError

from phasegate.tasks.control.errors import Failure
from phasegate.tasks.control.events import Event, News

# Marks the log records that are ours, and not Prefect's.
_OURS = "from_phasegate"


class RunLog:
    """Make it inside the command's flow run."""

    def __init__(self, top_flow_run: UUID) -> None:
        self._top, self._top_logger = top_flow_run, get_run_logger()
        self._news = News()
        self._errors: list[str] = []

    def hear(self, event: Event) -> None:
        if event.kind == "output" or (event.kind == "progress" and not self._news.has(event)):
            return
        level = logging.WARNING if event.kind == "warning" else logging.INFO
        if event.kind == "state" and event.state == "failed":
            level = logging.ERROR
            self._errors.append(f"{event.step}: {event.text}")
        elif event.kind == "run":
            # The run's message repeats its steps' failures, each of which is logged only once.
            text = reduce(lambda text, told: text.replace(told, ""), self._errors, event.text)
            event = replace(event, text=text.strip())
            level = logging.ERROR if "failed" in event.state and not self._errors else level
        self.write(level, str(event))

    def write(self, level: int, text: str) -> None:
        try:
            logger = get_run_logger()
        except MissingContextError:  # This thread was started before the flow run.
            logger = self._top_logger
        logger.log(level, "%s", text, extra={_OURS: True})
        self._repeat_in_top_flow_run(level, text)

    def _repeat_in_top_flow_run(self, level: int, text: str) -> None:
        """Prefect keeps a subflow's log apart, and `trigger --wait` reads only the top one."""
        context = FlowRunContext.get()
        if not (context and context.flow_run) or context.flow_run.id == self._top:
            return
        logger = logging.getLogger("prefect.flow_runs")
        if logger.isEnabledFor(level):
            extra = {"flow_run_id": str(self._top)}
            record = logger.makeRecord(logger.name, level, "", 0, "%s", (text,), None, extra=extra)
            # These handlers send it to the API. The console's is the root logger's, and has had it.
            for handler in logger.handlers:
                with suppress(Exception):
                    handler.handle(record)


def _is_news(record: logging.LogRecord) -> bool:
    """Drops Prefect's own lines where they repeat ours, or only get in the way."""
    if getattr(record, _OURS, False):
        return True
    about_our_task = str(getattr(record, "task_name", "")).startswith("phasegate-")
    # Prefect raises an error for a Failed or Cancelled last state, and logs that as unexpected.
    error = record.exc_info[1] if record.exc_info else None
    about_our_ending = isinstance(error, Failure | CancelledRun)
    # This repeats the message of the flow run's state, which is the run's own.
    is_ours = str(getattr(record, "flow_name", "")).startswith("phasegate-")
    about_our_ending |= is_ours and str(record.msg).startswith("Finished in state")
    return not (about_our_task or about_our_ending or "temporary server" in str(record.msg))


for _name in ("prefect", "prefect.flow_runs", "prefect.task_runs", "prefect.server.api.server"):
    logging.getLogger(_name).addFilter(_is_news)
