"""Taking a release back out of the environments that it has reached."""

from functools import partial

from phasegate.flows.commands.rollback import roll_back_under_lock
from phasegate.flows.locks import locked
from phasegate.flows.promotion.environment_run import (
    Launcher,
    SubflowHost,
    await_turn,
    raise_unless,
)
from phasegate.runtime.threads import Future, in_background
from phasegate.tasks.control.errors import Locked
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.promotions.undoing import Kept, Stuck, run_to_undo
from phasegate.tasks.run.environment import Environment
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.verdict import Errors, describe, state_after
from phasegate.tasks.state.records import RunRecord, StepState


def take_back_waves(promotion: Promotion, launcher: Launcher) -> Errors:
    """One wave after another. No gate is waited for."""
    stuck: Errors = {}
    for names in list(promotion.notes.going_back):
        promotion.wave = names
        errors = _take_back_wave(promotion, launcher)
        # Trying again would not help one that is stuck, so it holds up no other wave.
        stuck |= {name: error for name, error in errors.items() if isinstance(error, Stuck)}
        if errors.keys() - stuck.keys():
            return stuck | errors
        with promotion.editing() as notes:
            notes.going_back.remove(names)
            for name in names:
                notes.forget_gates(name)
    return stuck


def _take_back_wave(promotion: Promotion, launcher: Launcher) -> Errors:
    """All at once, but those that share a stack in the reverse order of their deploys.

    A rollback keeps a stack on which another environment has deployed since.
    """

    def take_back(name: str, later: list[Future[None]]) -> None:
        for outcome in later:
            outcome.exception()
        try:
            promotion.enter_environment(name, "running", "rolling back")
            promotion.enter_environment(name, *_take_back_from(promotion, name, launcher))
        except Exception as error:
            state = "failed" if isinstance(error, Stuck) else state_after(error)
            promotion.enter_environment(name, state, describe(error))
            raise

    arrivals = reversed(promotion.notes.arrivals.items())
    shared = {name: set(one.shared) for name, one in arrivals if name in promotion.wave}
    outcomes: dict[str, Future[None]] = {}
    for name, stacks in shared.items():
        later = [outcome for other, outcome in outcomes.items() if shared[other] & stacks]
        outcomes[name] = in_background(name, partial(take_back, name, later))
    return {name: error for name, one in outcomes.items() if (error := one.exception())}


def _take_back_from(promotion: Promotion, name: str, launcher: Launcher) -> tuple[StepState, str]:
    """Roll back what the promotion has deployed in one environment, and nothing else."""
    blueprint, arrival = promotion.release.blueprints[name], promotion.notes.arrivals[name]
    stop = promotion.stop.child()
    options = SubflowHost(promotion, name).options(stop)
    environment = Environment(blueprint, promotion.options)

    def roll_back_with(options: Options) -> RunRecord:
        with locked(blueprint, options, "deploy", "promote") as run:
            run.take_up(run_to_undo(promotion, run, arrival))
            is_back = run.record.state == "rolled_back"
            return run.record if is_back else roll_back_under_lock(run)

    outcome: tuple[StepState, str] | None = None
    while outcome is None:
        await_turn(promotion, name, environment, stop)
        try:
            record = launcher("rollback", blueprint, options, roll_back_with)
        except Locked:
            continue
        except Stuck:
            raise
        except Kept as reason:
            outcome = "kept", str(reason)
        else:
            raise_unless(record, "rolled_back", stop)
            # A rollback keeps a stack that holds data, or that another environment uses.
            kept = [step.stack for step in record.steps if step.state == "kept"]
            outcome = "restored", f"kept the stack {', '.join(kept)}" if kept else ""
    with promotion.editing() as notes:
        notes.forget(name)
    return outcome
