"""Refuses a run that would wait for an approval which nobody can give."""

from collections.abc import Iterator

from prefect.settings import get_current_settings

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.release import Release
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.syntax.documents import Keys
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.promotions.plan import plan_in


def steps_that_ask(blueprint: Blueprint, plan: Plan) -> list[str]:
    """`ready` gates are passed by every deploy, and `between` gates only when something rolls."""
    if plan.command != "deploy":
        return []
    asking = []
    for name, step in blueprint.steps.items():
        gates = [] if plan.steps[name].action == "skip" else list(step.ready)
        if plan.steps[name].action in ("update", "may update") or plan.steps[name].has("phase"):
            gates += [entry for rollout in step.rollout.values() for entry in rollout.between]
        if any(entry.approval for entry in gates):
            asking.append(name)
    return asking


def _askers(subject: Blueprint | Release, plan: Plan) -> Iterator[tuple[Blueprint, Keys, str]]:
    """What will ask for an approval: each with its blueprint, its keys there and its name."""
    if isinstance(subject, Blueprint):
        for name in steps_that_ask(subject, plan):
            yield subject, ("steps", name), f"The step '{name}'"
        return
    for environment, blueprint in subject.blueprints.items():
        if own := plan_in(plan, environment):
            yield from _askers(blueprint, own)
    for number in (one.subjects[0] for one in plan.remarks if one.code == "wave-approval"):
        yield subject.first, ("waves", int(number) - 1), f"Wave {number}"


def refuse_unanswerable(subject: Blueprint | Release, plan: Plan) -> None:
    """For a run without a terminal. An embedded server is private to it, and has no UI."""
    if get_current_settings().api.url:
        return
    for blueprint, keys, asker in _askers(subject, plan):
        message = (
            f"{asker} needs an approval, and nobody could give it: there is no "
            "terminal and no shared Prefect server. Nothing was changed."
        )
        remedy = "Deploy from a terminal, or set PREFECT_API_URL and use `phasegate approve`."
        raise InputError(blueprint.problem(*keys, message=message, remedy=remedy))
