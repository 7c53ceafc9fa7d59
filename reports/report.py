"""What a report says about a run. The HTML, the Markdown and the JSON all show this one value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from phasegate.blueprints.durations import timestamp
from phasegate.blueprints.language.wave import wave_numbers
from phasegate.reports.fleets import fleet_lines
from phasegate.reports.text import noun_of
from phasegate.tasks.run.sightings import SERVING
from phasegate.tasks.state.notes import REHEARSAL_NOTES
from phasegate.tasks.state.promotion_notes import PROMOTION_NOTES
from phasegate.tasks.state.records import RunRecord, Sample, StepRecord


@dataclass(frozen=True)
class Bar:
    """Times in a report are seconds since the run began."""

    kind: str
    label: str
    start: float
    seconds: float
    outcome: str
    # What a gate saw or an action printed, and who answered an approval.
    output: str = ""
    by: str = ""


@dataclass(frozen=True)
class StepReport:
    name: str
    stack: str
    region: str
    state: str
    message: str
    start: float | None
    seconds: float | None
    bars: list[Bar]
    outputs: dict[str, str]
    account: str
    evidence: list[dict[str, Any]]


@dataclass(frozen=True)
class Capacity:
    """How many instances of a group were serving."""

    step: str
    group: str
    first: float
    low: float
    high: float
    last: float
    # A time and a count, for each change.
    points: list[tuple[float, float]]
    # The stretches of time in which it was watched. Outside them, the count is not known.
    observed: list[tuple[float, float]]

    def unknown(self, end: float) -> list[tuple[float, float]]:
        """The stretches between those, and after them until `end`."""
        starts = [*(start for start, _ in self.observed[1:]), end]
        gaps = zip((until for _, until in self.observed), starts, strict=True)
        return [(since, until) for since, until in gaps if until > since]


@dataclass(frozen=True)
class RehearsalResult:
    id: str
    started: str
    verdict: str
    rto: float | None
    time_to_ready: float | None
    rto_missed: bool
    clock_start: float | None
    skipped_approvals: list[str]
    retained: list[str]
    left: list[str]
    torn_down: bool
    rpo: float | None
    rpo_missed: bool
    recovery_points: list[dict[str, Any]]
    # The age of the oldest of those, which is how much data would have been lost.
    data_age: float | None
    templates: str


@dataclass(frozen=True)
class PromotionResult:
    release: str
    # The environments of each wave. They are the report's steps.
    waves: list[list[str]]
    # The gates that were skipped: each with `gate`, `environment`, `by` and `time`.
    overrides: list[dict[str, Any]]


@dataclass(frozen=True)
class Report:
    id: str
    kind: str
    blueprint: str
    environment: str
    title: str
    state: str
    verdict: str
    message: str
    sandbox: bool
    actor: str
    started: str
    finished: bool
    seconds: float
    attempts: int
    inputs: dict[str, Any]
    steps: list[StepReport]
    critical_path: list[str]
    capacity: list[Capacity]
    warnings: list[str]
    rehearsal: RehearsalResult | None
    # Oldest first, ending with this run.
    trend: list[RehearsalResult]
    # What state each group was left in, in words.
    fleets: list[str]
    link: str
    promotion: PromotionResult | None

    @property
    def waves(self) -> list[tuple[int, StepReport]]:
        """A promotion's environments in their order, each after its wave's number."""
        numbers = wave_numbers(self.promotion.waves if self.promotion else ())
        steps = {one.name: one for one in self.steps}
        return [(number, steps[name]) for name, number in numbers.items() if name in steps]

    @property
    def places(self) -> list[str]:
        named = (f"account {one.account} in {one.region}" for one in self.steps if one.stack)
        return list(dict.fromkeys(named))

    @property
    def checks(self) -> list[tuple[StepReport, Bar]]:
        """The gates and the actions."""
        bars = ((step, bar) for step in self.steps for bar in step.bars)
        return [(step, bar) for step, bar in bars if bar.kind in ("gate", "action")]


def build_report(
    record: RunRecord,
    earlier: Sequence[RunRecord] = (),
    *,
    sandbox: bool = False,
    alive: bool = True,
) -> Report:
    """`earlier` are past rehearsals. `alive` says whether an unfinished run still has its lock."""
    end = max(_moments(record))
    rehearsal = _rehearsal(record, alive)
    past = (_rehearsal(one, False) for one in sorted(earlier, key=lambda one: one.started))
    warnings = (
        f"{remark.step}: {remark.text}" if remark.step else remark.text
        for remark in record.remarks
        if remark.kind == "warning"
    )
    steps = sorted(record.steps, key=lambda step: (step.started is None, step.started or 0))
    return Report(
        id=record.id,
        kind=record.kind,
        blueprint=record.blueprint,
        environment=record.environment.label if record.environment else "",
        title=f"{noun_of(record.kind).capitalize()} of {record.subject}",
        state=record.state,
        verdict=_verdict(record, alive),
        message=record.message,
        sandbox=sandbox,
        actor=record.actor,
        started=timestamp(record.started),
        finished=record.finished is not None,
        seconds=_since(record.started, end),
        attempts=record.attempts,
        inputs=record.inputs,
        steps=[_step(step, record.started, end) for step in steps],
        critical_path=[step.name for step in record.critical_path()],
        capacity=[one for step in steps for one in _capacity(step, record.started)],
        warnings=list(dict.fromkeys(warnings)),
        rehearsal=rehearsal,
        trend=[one for one in (*past, rehearsal) if one] if rehearsal else [],
        fleets=fleet_lines(record),
        link=record.link,
        promotion=_promotion(record),
    )


def facts_of(evidence: Mapping[str, Any]) -> list[str]:
    """What is known of a failed instance beside its headline and its console, a line each."""
    facts = [f"Load balancer: {why}" for why in evidence["health"]]
    if evidence["activity"]:
        facts.append(f"Scaling activity: {evidence['activity']}")
    if evidence["kept"]:
        facts.append("It was left running, out of service.")
    if evidence["tolerated"]:
        facts.append("The roll went on without it.")
    return [*facts, *evidence["gaps"]]


def _since(start: float, moment: float) -> float:
    return round(max(0.0, moment - start), 3)


def _moments(record: RunRecord) -> Iterator[float]:
    """The times in a record. A killed run has no end time, so the latest of these is used."""
    yield record.finished or record.started
    for step in record.steps:
        yield step.finished or step.started or record.started
        yield from (span.end or span.start for span in step.spans)
        yield from (sample.until or sample.time for sample in step.samples)


def _verdict(record: RunRecord, alive: bool) -> str:
    notes = REHEARSAL_NOTES.read(record)
    missed = [
        name for name, is_so in (("RTO", notes.rto_missed), ("RPO", notes.rpo_missed)) if is_so
    ]
    return f"{' and '.join(missed)} missed" if missed else record.shown_state(alive=alive)


def _step(step: StepRecord, origin: float, end: float) -> StepReport:
    bars = [
        Bar(
            span.kind,
            span.label,
            _since(origin, span.start),
            _since(span.start, span.end or end),
            span.outcome or ("done" if span.end else "unfinished"),
            span.output,
            span.by,
        )
        for span in sorted(step.spans, key=lambda span: span.start)
    ]
    return StepReport(
        step.name,
        step.stack,
        step.region,
        step.shown_state,
        step.message,
        _since(origin, step.started) if step.started else None,
        _since(step.started, step.finished or end) if step.started else None,
        bars,
        step.outputs,
        step.account,
        [one.model_dump() | {"headline": one.headline} for one in step.evidence],
    )


def _capacity(step: StepRecord, origin: float) -> Iterator[Capacity]:
    groups: dict[str, list[Sample]] = {}
    for sample in sorted(step.samples, key=lambda sample: sample.time):
        if sample.series.startswith(SERVING):
            groups.setdefault(sample.series.removeprefix(SERVING), []).append(sample)
    for group, samples in groups.items():
        points = [(_since(origin, one.time), one.value) for one in samples]
        counts = [one.value for one in samples]
        figures = counts[0], min(counts), max(counts), counts[-1]
        yield Capacity(step.name, group, *figures, points, _observed(samples, origin))


def _observed(samples: Sequence[Sample], origin: float) -> list[tuple[float, float]]:
    stretches: list[tuple[float, float]] = []
    for sample in samples:
        start, end = _since(origin, sample.time), _since(origin, sample.until or sample.time)
        if stretches and start <= stretches[-1][1]:
            start = stretches.pop()[0]
        stretches.append((start, end))
    return stretches


def _promotion(record: RunRecord) -> PromotionResult | None:
    if record.kind != "promote":
        return None
    notes = PROMOTION_NOTES.read(record)
    overrides = [one.model_dump() for one in notes.overrides]
    return PromotionResult(record.fingerprint, notes.waves, overrides)


def _rehearsal(record: RunRecord, alive: bool) -> RehearsalResult | None:
    if not REHEARSAL_NOTES.are_in(record):
        return None
    notes = REHEARSAL_NOTES.read(record)
    clock = notes.clock_started
    ages = [one.age for one in notes.recovery_points if one.age is not None]
    return RehearsalResult(
        id=record.id,
        started=timestamp(record.started),
        verdict=_verdict(record, alive),
        rto=notes.rto,
        time_to_ready=notes.time_to_ready,
        rto_missed=notes.rto_missed,
        clock_start=_since(record.started, clock) if clock else None,
        skipped_approvals=notes.skipped_approvals,
        retained=notes.retained,
        left=notes.left,
        torn_down=notes.torn_down,
        rpo=notes.rpo,
        rpo_missed=notes.rpo_missed,
        recovery_points=[one.model_dump() for one in notes.recovery_points],
        data_age=max(ages) if ages and all(one.snapshot for one in notes.recovery_points) else None,
        templates=notes.templates,
    )
