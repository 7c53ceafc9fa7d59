"""Checks on `rollout`."""

from collections.abc import Iterator

from phasegate.blueprints.cfn.update_policy import POLICY_NAMES, DeclaredGroup, read_group
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.rollout import Rollout
from phasegate.blueprints.problems import Problem
from phasegate.blueprints.syntax.documents import Keys

_ONLY_FOR_PHASEGATE = ("batches", "max_unavailable", "min_successful_percent", "keep_failed")

Fault = tuple[Keys, str, str]


def problems(blueprint: Blueprint, step: str) -> Iterator[Problem]:
    for name, rollout in blueprint.steps[step].rollout.items():
        # In a nested template that is not local, only the plan can read the group.
        if not (view := blueprint.holder_of(step, name)):
            continue
        group = read_group(view, name.rpartition(".")[2])
        for keys, message, remedy in faults(name, rollout, group):
            place = ("steps", step, "rollout", name, *keys)
            yield blueprint.problem(*place, message=message, remedy=remedy)


def faults(name: str, rollout: Rollout, group: DeclaredGroup) -> Iterator[Fault]:
    """What is wrong with a `rollout` entry: a path within it, a message and a remedy for each."""
    if group.policy is None:
        for reason in unsafe_to_roll(weighted=group.weighted, warm_pool=group.has_warm_pool):
            remedy = "Give it an UpdatePolicy, so that CloudFormation replaces its instances."
            yield (), f"phasegate cannot roll {name} safely: {reason}.", remedy
        return
    policy = POLICY_NAMES[group.policy]
    why = f"CloudFormation rolls {name}, as its template has {policy}, and cannot be paused."
    if rollout.take_over:
        # The policy is still there only if a loop, a macro or a nested stack makes the group.
        message = f"phasegate cannot take {policy} out of {name}, which is not written out "
        message += "in the step's own template."
        yield ("take_over",), message, "Remove the policy from the template."
        return
    remedy = "Remove it, or set `take_over: true` so that phasegate rolls the group."
    for key in _ONLY_FOR_PHASEGATE:
        if getattr(rollout, key) != Rollout.model_fields[key].default:
            yield (key,), f"'{key}' would have no effect. {why}", remedy
    for index, entry in enumerate(rollout.between):
        if entry.approval:
            yield ("between", index), f"An approval would hold nothing back. {why}", remedy


def unsafe_to_roll(*, weighted: bool, warm_pool: bool) -> Iterator[str]:
    if weighted:
        yield "its sizes count weights, not instances"
    if warm_pool:
        yield "it has a warm pool, from which a batch could draw instances of the old version"
