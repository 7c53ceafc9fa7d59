"""The runs behind `phasegate simulate`: one change from one earlier state, calm or disturbed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.release import Release
from phasegate.blueprints.problems import InputError, Problem
from phasegate.runtime import chance, clock
from phasegate.runtime.virtual import EPOCH
from phasegate.sandbox.judge.case import Violation
from phasegate.sandbox.judge.commands import Kind
from phasegate.sandbox.judge.groups import GroupAccount
from phasegate.sandbox.records import StandIn
from phasegate.sandbox.scenario import Behaviour, Scenario
from phasegate.simulator.conditions import FLAKY_API, Failing
from phasegate.simulator.interruptions import Among, Interruption
from phasegate.simulator.promotions import Promoting, SimulatedPromotion
from phasegate.simulator.unmodelled import make_outside_resources
from phasegate.simulator.world import Execution, Invocation, World, open_world
from phasegate.tasks.state.promotion_notes import PROMOTION_NOTES

UNDISTURBED = 0
# After the earlier state is deployed, its instances get this long to become healthy.
_SETTLING_SECONDS = 3600.0
# The earlier state is made in the days before a promotion begins.
_SET_UP_SECONDS = 3 * 24 * 3600.0
# How long it takes until a person runs the command again.
_ABSENCES = (10, 60, 300)
_MOST_RERUNS = 5
_UNFINISHED = ("killed", "stopped", "rolling_back", "locked")
OUTSIDE_HINT = (
    "What the blueprint expects to exist in the account goes under `existing` in a --scenario."
)


@dataclass(frozen=True)
class Proposal:
    """The change to simulate."""

    # A release is promoted, and a blueprint is deployed.
    subject: Blueprint | Release
    # What is deployed beforehand, in each environment.
    earlier: Sequence[Blueprint]
    scenario: Scenario
    region: str
    consent: Sequence[str] = ()
    on_failure: Literal["stop", "rollback"] | None = None
    # When a promotion begins, since its windows open by the calendar.
    begins: float | None = None

    @property
    def blueprints(self) -> list[Blueprint]:
        subject = self.subject
        return list(subject.blueprints.values()) if isinstance(subject, Release) else [subject]


@dataclass(frozen=True)
class Disturbance:
    interruption: Interruption | None = None
    flaky: bool = False
    failing: Failing | None = None
    # After an interruption: the seconds until someone notices, and whether they then roll back.
    absence: float = 0.0
    gives_up: bool = False


@dataclass(frozen=True)
class Serving:
    """How many instances of a group that existed before the change were serving."""

    group: str
    before: int
    lowest: int
    removed: bool


@dataclass(frozen=True)
class WaveTimes:
    """In seconds since the promotion began."""

    environments: list[str]
    # When the first of them began its deploy, and when the last had passed its gates.
    start: float
    end: float


@dataclass(frozen=True)
class Trial:
    seed: int
    disturbance: Disturbance
    trace: str
    seconds: float
    state: str
    message: str
    story: list[str]
    violations: list[Violation]
    serving: list[Serving]
    # What the first command did, from which other trials choose where to interrupt it.
    counts: dict[Among, int]
    changed_stacks: list[str]
    new_images: list[str]
    stand_ins: list[StandIn]
    # Those that a promotion has got through.
    waves: list[WaveTimes]


def disturbance_for(seed: int, undisturbed: Trial) -> Disturbance:
    """Every third seed, from 1, has a failing image. Every other one has a flaky API."""
    random, failing = chance.seeded(f"disturbance {seed}"), None
    if undisturbed.new_images and seed % 3 == 1:
        failing = get_args(Failing)[seed // 3 % len(get_args(Failing))]
    interruption = None
    if not failing or random.random() < 0.4:
        among = random.choice([one for one, count in undisturbed.counts.items() if count])
        interruption = Interruption(
            "kill" if random.random() < 0.8 else "stop",
            "before" if random.random() < 0.5 else "after",
            among,
            random.randrange(undisturbed.counts[among]),
        )
    gives_up = random.random() < 0.25
    return Disturbance(interruption, seed % 2 == 0, failing, random.choice(_ABSENCES), gives_up)


def try_undisturbed(proposal: Proposal, check: Callable[[], None]) -> Trial:
    """Raises InputError if the earlier state cannot be set up, or if a deploy would be refused."""
    return _try(proposal, UNDISTURBED, Disturbance(), (), check)


def try_disturbed(
    proposal: Proposal, seed: int, undisturbed: Trial, check: Callable[[], None]
) -> Trial:
    return _try(proposal, seed, disturbance_for(seed, undisturbed), undisturbed.new_images, check)


def _try(
    proposal: Proposal,
    seed: int,
    disturbance: Disturbance,
    images: Sequence[str],
    check: Callable[[], None],
) -> Trial:
    scenario = proposal.scenario.model_copy(update={"seed": proposal.scenario.seed + seed})
    epoch = proposal.begins - _SET_UP_SECONDS if proposal.begins else EPOCH
    with open_world(seed, scenario, proposal.region, check, epoch) as world:
        proposal = _set_up(world, proposal)
        if proposal.begins:
            clock.sleep(max(0.0, proposal.begins - clock.now()))
        before = {one: one.restart_count() for one in world.judge.case.groups.values() if one.group}
        first, began = len(world.executions), clock.now()
        world.box.scenario = _disturbed(scenario, disturbance, images)
        story = _make_the_change(world, proposal, disturbance)

        refusal = world.executions[first].process.outcome.exception()
        if seed == UNDISTURBED and isinstance(refusal, InputError):
            raise refusal
        timeline, last = world.box.timeline, world.executions[-1].command
        launches = [moment for moment in timeline if moment.what == "launch"]
        old_images = {moment.detail for moment in launches if moment.time < began}
        operations = (one for one in timeline if one.kind == "operation" and one.time >= began)
        return Trial(
            seed,
            disturbance,
            world.trace(),
            round(clock.now() - began, 3),
            last.reported,
            last.message,
            story,
            list(world.violations),
            _serving(before),
            dict(sorted(world.executions[first].process.tripwire.counts.items())),
            sorted({moment.stack for moment in operations}),
            sorted({moment.detail for moment in launches} - old_images),
            world.box.stand_ins,
            list(_wave_times(world.executions[-1], began)),
        )


def _wave_times(execution: Execution, began: float) -> Iterator[WaveTimes]:
    if execution.process.outcome.exception():
        return
    record = execution.process.outcome.result()
    for names in PROMOTION_NOTES.read(record).waves:
        steps = [one for one in record.steps if one.name in names]
        if all(one.state == "ready" for one in steps):
            end = max(one.finished or began for one in steps)
            start = min(one.started or end for one in steps)
            yield WaveTimes(names, round(start - began, 3), round(end - began, 3))


def _serving(before: Mapping[GroupAccount, int]) -> list[Serving]:
    regions = {account.stack.region for account in before}
    return [
        Serving(
            f"{one} in {one.stack.region.name}" if len(regions) > 1 else str(one),
            count,
            one.lowest,
            removed=one.group is None,
        )
        for one, count in before.items()
    ]


def _set_up(world: World, proposal: Proposal) -> Proposal:
    """Make the earlier state, free of faults. What goes wrong on the way is not the change's."""
    world.box.scenario = world.box.scenario.model_copy(update={"faults": []})
    subject, earlier = proposal.subject, list(map(world.look_up, proposal.earlier))
    if isinstance(subject, Release):
        read = {name: world.look_up(one) for name, one in subject.blueprints.items()}
        proposal = replace(proposal, subject=replace(subject, blueprints=read), earlier=earlier)
    else:
        proposal = replace(proposal, subject=world.look_up(subject), earlier=earlier)
    for blueprint in (*earlier, *proposal.blueprints):
        make_outside_resources(world.box, blueprint, world.region)
    for blueprint in earlier:
        asked = Invocation(
            "deploy", blueprint, _environment(proposal, blueprint), on_failure="stop"
        )
        if (command := world.run(asked).command).reported != "succeeded":
            message = f"The earlier state could not be set up. {command.message}"
            raise InputError(Problem("--from", None, message, OUTSIDE_HINT))
    if earlier:
        clock.sleep(_SETTLING_SECONDS)
        world.judge.case.forgive()
    return proposal


def _environment(proposal: Proposal, blueprint: Blueprint) -> str:
    """A deploy may be the change that gives its environment a name."""
    return blueprint.environment if isinstance(proposal.subject, Release) else "this environment"


def _disturbed(scenario: Scenario, disturbance: Disturbance, images: Sequence[str]) -> Scenario:
    instances = dict(scenario.instances)
    for image in images if disturbance.failing else ():
        instances[image] = instances.get(image, Behaviour()).model_copy(
            update={"fail": disturbance.failing}
        )
    faults = [*scenario.faults, *(FLAKY_API if disturbance.flaky else ())]
    return scenario.model_copy(update={"instances": instances, "faults": faults})


def _make_the_change(world: World, proposal: Proposal, disturbance: Disturbance) -> list[str]:
    """Deploy, and do what a person would until the run has ended. Returns that in words."""
    earlier_changes = len(world.judge.case.all_changes())
    execution = _run(world, proposal, disturbance.interruption, goes_back=False)
    details = {
        f"with a new image that fails ({disturbance.failing})": disturbance.failing,
        "under a flaky API": disturbance.flaky,
        str(disturbance.interruption): execution.process.tripwire.tripped_at,
    }
    verb = "promote" if isinstance(proposal.subject, Release) else "deploy"
    opening = ", ".join(
        [verb.capitalize(), *(text for text, applies in details.items() if applies)]
    )
    story = [f"{opening}: {execution.ending}."]
    goes_back = disturbance.gives_up and len(world.judge.case.all_changes()) > earlier_changes
    for _ in range(_MOST_RERUNS):
        if execution.command.reported not in _UNFINISHED:
            break
        clock.sleep(disturbance.absence)
        execution = _run(world, proposal, None, goes_back=goes_back)
        again = "roll back" if goes_back else f"{verb} again"
        story.append(f"After {spoken(disturbance.absence)}, {again}: {execution.ending}.")
    return story


def _run(
    world: World, proposal: Proposal, interruption: Interruption | None, *, goes_back: bool
) -> Execution:
    subject = proposal.subject
    choices: dict[str, Any] = {"consent": proposal.consent, "on_failure": proposal.on_failure}
    choices["interruption"] = interruption
    if isinstance(subject, Release):
        # Every command runs on one machine, where a dead holder's lock is free at once.
        asked = Promoting(subject, goes_back, lease_seconds=3600, **choices)
        execution = SimulatedPromotion(world, asked).execution
    else:
        kind: Kind = "rollback" if goes_back else "deploy"
        execution = world.start(Invocation(kind, subject, **choices))
    world.wait()
    return execution
