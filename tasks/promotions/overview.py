"""Which release each environment has, and what it is waiting for. It only reads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.wave import wave_numbers
from phasegate.blueprints.problems import InputError
from phasegate.runtime.threads import in_lanes
from phasegate.tasks.aws.cloud import Connections
from phasegate.tasks.control.errors import AwsError, Failure, Unreachable
from phasegate.tasks.promotions.precedence import newest_of_each, release_in, standing_deploy
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.options import Options
from phasegate.tasks.state.promotion_notes import PROMOTION_NOTES
from phasegate.tasks.state.records import RunRecord

_LANES = 8
_UNREADABLE = (InputError, AwsError, Failure, Unreachable)


@dataclass
class Standing:
    """One environment."""

    environment: str
    # Counted from 1. None if it is in no wave.
    wave: int | None
    # Empty where a plain deploy brought what it has, and where it has nothing.
    release: str = ""
    # The deploy that brought it, with its inputs and the time that it ended.
    run: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)
    since: float | None = None
    state: str = "not deployed"
    waiting_for: list[str] = field(default_factory=list)
    # Why it could not be read.
    error: str = ""


@dataclass(frozen=True)
class _Promoted:
    """A promotion with its steps, and whether any process is at work on it."""

    run: RunRecord
    is_alive: bool


def overview(blueprints: Mapping[str, Blueprint], options: Options) -> list[Standing]:
    """In the order of the waves. One environment that cannot be read does not hide the rest."""
    options = replace(options, connections=Connections())
    waves = [wave.environments for wave in next(iter(blueprints.values())).waves]
    numbers = wave_numbers(waves)
    promotions: list[_Promoted] = []
    with suppress(*_UNREADABLE):  # That environment's own row says why.
        promotions = _promotions(Environment(blueprints[waves[0][0]], options)) if waves else []

    def read(name: str) -> Standing:
        standing = Standing(name, numbers.get(name))
        try:
            _read_into(standing, Environment(blueprints[name], options), promotions)
        except _UNREADABLE as error:
            standing.state, standing.error = "unknown", str(error)
        return standing

    names = list(numbers | dict.fromkeys(blueprints))
    return [one.result() for one in in_lanes(names, read, _LANES).values()]


def _promotions(home: Environment) -> list[_Promoted]:
    """Newest first."""
    history = home.promotions()
    return [
        _Promoted(
            run if run.state == "succeeded" else history.with_steps(run),
            run.unfinished and bool(home.locks.holders(run.stacks)),
        )
        for run in newest_of_each(history.record.recent)
    ]


def _read_into(standing: Standing, environment: Environment, all_: Sequence[_Promoted]) -> None:
    holders = environment.locks.holders(environment.stacks)
    age = 0.0
    if deploy := standing_deploy(environment.state.history.record):
        standing.run, standing.inputs = deploy.id, deploy.inputs
        standing.since = deploy.finished or deploy.started
        standing.state = deploy.shown_state(alive=bool(holders))
        standing.release, age = release_in(deploy).release, release_in(deploy).since
        for run in (one.run for one in all_):
            notes = PROMOTION_NOTES.read(run)
            if (arrival := notes.arrivals.get(standing.environment)) and arrival.run == deploy.id:
                standing.release, age = run.fingerprint, notes.since
                if deploy.state == "succeeded":
                    standing.state = "passed" if arrival.is_ready else "has not passed"
                break
    due = (one for one in all_ if PROMOTION_NOTES.read(one.run).since >= age)
    standing.waiting_for = [what for one in due for what in _awaited(one, standing.environment)]
    if not standing.waiting_for:
        standing.waiting_for = [f"the lock, which {one.actor} holds" for one in holders[:1]]


def _awaited(promoted: _Promoted, name: str) -> Iterator[str]:
    run = promoted.run
    step = next((one for one in run.steps if one.name == name), None)
    going_back = PROMOTION_NOTES.read(run).going_back
    if step is None or not run.unfinished:
        return
    if going_back:
        is_due = (
            any(name in wave for wave in going_back) and name in PROMOTION_NOTES.read(run).arrivals
        )
        what = "its rollback"
    else:
        is_due, what = step.state != "ready", step.message.partition("\n")[0] or "the earlier waves"
    if is_due:
        again = "promote --undo" if PROMOTION_NOTES.read(run).is_undo else "promote"
        stalled = f"`phasegate {again}` to be run again"
        yield f"{run.fingerprint}: {what if promoted.is_alive else stalled}"
