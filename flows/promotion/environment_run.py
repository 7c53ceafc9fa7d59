"""An environment's deploy or rollback, as a subflow of its promotion."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Protocol

from prefect import flow

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.runtime import clock
from phasegate.tasks.control.errors import Failure, Stopped, TimedOut
from phasegate.tasks.control.waits import Pending, Stop, wait_for
from phasegate.tasks.promotions.host import EnvironmentHost
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.host import HostedRun
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.notes import FAILURE_CAUSE
from phasegate.tasks.state.records import RunRecord

# An older release may hold an environment's lock for the whole of its bake.
_LONGEST_WAIT = 30 * 24 * 3600.0


class Launcher(Protocol):
    """Makes one run in one environment. The simulator has its own, to show each to its judge."""

    def __call__(
        self,
        kind: Literal["deploy", "rollback"],
        blueprint: Blueprint,
        options: Options,
        engine: Callable[[Options], RunRecord],
    ) -> RunRecord: ...


def launch_directly(
    kind: str, blueprint: Blueprint, options: Options, engine: Callable[[Options], RunRecord]
) -> RunRecord:
    return engine(options)


@flow(name="phasegate-deploy")
def deploy_environment() -> None:
    """Deploy a promotion's release to one environment."""


@flow(name="phasegate-rollback")
def roll_back_environment() -> None:
    """Take a promotion's release out of one environment."""


class SubflowHost(EnvironmentHost):
    def flow(self, run: HostedRun, command: str, work: Callable[[], RunRecord]) -> RunRecord:
        records: list[RunRecord] = []

        def work_and_judge() -> None:
            began = clock.now()
            records.append(record := work())
            self._promotion.note_run(self._name, command, record, began)
            if not record.went_well(command):
                raise (Stopped if record.unfinished else Failure)(record.message)

        run.record.link = self._promotion.record.link
        declared = deploy_environment if command == "deploy" else roll_back_environment
        name = f"{run.record.blueprint}-{self._name}-{run.record.id}"
        try:
            self._outer.subflow(declared, name, work_and_judge)
        except (Stopped, Failure):
            if not records:
                raise
        return records[0]


def await_turn(
    promotion: Promotion,
    name: str,
    environment: Environment,
    stop: Stop,
    stacks: Sequence[str] = (),
) -> None:
    """Until nobody holds it, and the promotion is not paused. The lock is not taken."""
    said = ""

    def look() -> bool | Pending:
        nonlocal said
        holders = environment.locks.holders(stacks or environment.stacks)
        if not (holders or stop.paused):
            return True
        awaited = f"the lock, which {holders[0].actor} holds" if holders else "Resume"
        if awaited != said:
            promotion.keep_message(name, said := awaited)
        return Pending(f"waiting for {awaited}")

    report = partial(promotion.events.emit, "progress", name)
    try:
        wait_for("its turn", look, timeout=_LONGEST_WAIT, stop=stop, report=report)
    except TimedOut as error:
        raise Stopped(str(error)) from None


def raise_unless(record: RunRecord, state: str, stop: Stop, *, as_failure: bool = True) -> None:
    """Without the run's own advice, which is about `deploy` and `rollback`."""
    if record.state == state:
        return
    cause = FAILURE_CAUSE.read(record) if state == "succeeded" and not record.unfinished else ""
    ended = (one for one in record.steps if one.state in ("failed", "stopped"))
    others = (one for one in ended if one.message != stop.reason and one.message not in cause)
    lines = list(filter(None, [cause, *(f"{one.name}: {one.message}" for one in others)]))
    if record.unfinished or not as_failure:
        raise Stopped("\n".join(lines) or stop.reason or record.message)
    raise Failure("\n".join(lines) or record.message)
