"""A promotion's plan: those of its environments as one, with the waves and their gates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.release import Release
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.blueprints.suggested_commands import naming_environment
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.plan.steps import scrub_plan
from phasegate.tasks.promotions.promotion import Promotion
from phasegate.tasks.promotions.survey import Prospect
from phasegate.tasks.run.secrets import MASK


def promotion_plan(promotion: Promotion, prospects: Mapping[str, Prospect]) -> Plan:
    release = promotion.release
    plan = Plan("promote", release.first.name, {})
    for name, prospect in prospects.items():
        if prospect.plan:
            add_environment(plan, name, prospect.plan)
            continue
        plan.steps[name] = planned = StepPlan(name, "", "", "unchanged")
        if prospect.is_replaced:
            planned.note("has-release", "It has passed this release, and has a later deploy now.")
        elif prospect.arrival and prospect.arrival.is_ready:
            planned.note("has-release", "It has this release, and is not baked again.")
        else:
            planned.add_phase("has-release", "It has this release. Its wave's gates are still due.")
    plan.note("release", f"The release is {promotion.record.fingerprint}.")
    if promotion.resumed:
        plan.note("resumes", f"The promotion {promotion.record.id} goes on where it was.")
        for name in (name for name, value in promotion.record.inputs.items() if value == MASK):
            told = f"The input {name} is not recorded. Check that it is what the earlier waves got."
            plan.note("resumes", told)
    for number, names in enumerate(release.waves, 1):
        plan.note("wave", _wave_text(promotion, number, names), about=names)
        if _needs_approval(promotion, names, prospects):
            plan.note("wave-approval", f"Wave {number} will ask for approval.", about=[str(number)])
    if left_out := [name for name in release.first.environments if name not in release.blueprints]:
        plan.note("wave", f"In no wave, and so left as they are: {', '.join(left_out)}.")
    scrub_plan(plan, promotion.secrets)
    return plan


def add_environment(plan: Plan, name: str, own: Plan) -> None:
    """Its steps are named like `prod/web`."""
    for step in own.steps.values():
        key = f"{name}/{step.step}"
        remarks = [replace(one, text=naming_environment(one.text, name)) for one in step.remarks]
        plan.steps[key] = replace(step, step=key, remarks=remarks)
    plan.remarks += [replace(one, text=f"{name}: {one.text}") for one in own.remarks]


def plan_in(plan: Plan, name: str) -> Plan | None:
    """One environment's deploy, out of a promotion's plan. None if it has none."""
    named = ((*key.partition("/"), step) for key, step in plan.steps.items())
    steps = {own: step for environment, _, own, step in named if own and environment == name}
    is_deploy = steps and plan.command == "promote"
    return Plan("deploy", plan.blueprint, steps, name) if is_deploy else None


def _needs_approval(
    promotion: Promotion, names: Sequence[str], prospects: Mapping[str, Prospect]
) -> bool:
    for name in names:
        wave, arrival = promotion.release.wave_of(name), prospects[name].arrival
        due = {"before": wave.before} if arrival is None else {}
        due |= {} if arrival and arrival.is_ready else {"ready": wave.ready}
        for section, entries in due.items():
            for index, entry in enumerate(entries):
                is_open = promotion.gate_key(name, section, index) not in promotion.notes.passed
                is_waived = is_overridden(promotion.wishes.overrides, name, entry)
                if entry.approval and is_open and not is_waived:
                    return True
    return False


def _wave_text(promotion: Promotion, number: int, names: Sequence[str]) -> str:
    wave = promotion.release.wave_of(names[0])

    def titles(entries: Sequence[GateEntry]) -> Iterator[str]:
        for entry in entries:
            skipping = [
                one for one in names if is_overridden(promotion.wishes.overrides, one, entry)
            ]
            yield entry.gate.title() + (f" (OVERRIDDEN in {', '.join(skipping)})" * bool(skipping))

    limit = (
        f", {wave.max_parallel} at a time" if (wave.max_parallel or len(names)) < len(names) else ""
    )
    text = f"Wave {number}: {', '.join(names)}{limit}."
    for lead, entries in (("Before it", wave.before), ("Then in each", wave.ready)):
        text += f" {lead}: {', '.join(titles(entries))}." if entries else ""
    return text


def _names_of(environment: str, entry: GateEntry) -> tuple[str, str]:
    return entry.kind, f"{environment}.{entry.kind}"


def is_overridden(overrides: Sequence[str], environment: str, entry: GateEntry) -> bool:
    return any(name in overrides for name in _names_of(environment, entry))


def check_overrides(release: Release, overrides: Sequence[str]) -> None:
    known = [
        name
        for environment in release.blueprints
        for entry in release.wave_of(environment).gates
        for name in _names_of(environment, entry)
    ]
    for name in (one for one in overrides if one not in known):
        remedy = suggest(name, dict.fromkeys(known)) if known else "Leave it out."
        raise InputError(Problem("--override", None, f"No wave has the gate '{name}'.", remedy))
