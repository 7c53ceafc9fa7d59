"""What a plan says about generated bootstrap."""

from collections.abc import Mapping

from phasegate.blueprints.bootstrap.machines import dig, rolls_itself
from phasegate.blueprints.bootstrap.timeouts import LONGEST_PAUSE
from phasegate.blueprints.durations import spoken
from phasegate.tasks.bootstrap.generations import NO_GENERATION, Stamp
from phasegate.tasks.bootstrap.readiness import describe, is_rolled_by_phasegate, points_of
from phasegate.tasks.plan.model import StepPlan
from phasegate.tasks.run.step_run import Work

_REPLACE = "To have it replaced, set `on_change: replace` in its bootstrap."


def _is_live(work: Work, name: str) -> bool:
    stack = work.look()
    return bool(stack and stack.deployed and name in work.stacks.template(stack).resources)


def _is_left_running(work: Work, stamp: Stamp) -> bool:
    """A group that gets a new version, and whose instances nothing replaces."""
    declared = work.run.blueprint.templates[work.name].resources[stamp.name]
    is_rolled = rolls_itself(declared) or is_rolled_by_phasegate(work, stamp.name)
    return stamp.is_group and stamp.launches and not is_rolled and _is_live(work, stamp.name)


def delays(work: Work, stamps: Mapping[str, Stamp]) -> dict[str, str]:
    """For each resource that must not launch ahead of other steps, the reason."""
    waits, reasons = work.run.blueprint.waits, {}
    for name, stamp in stamps.items():
        if not waits.awaited_steps(work.name, name):
            continue
        if stamp.in_doubt:
            reasons[name] = "CloudFormation may replace it, and its gate is open already"
        elif _is_left_running(work, stamp):
            reasons[name] = "a closed gate would keep it from healing itself"
        elif stamp.launches:
            reasons[name] = waits.reason_to_delay(work.name, name, updating=_is_live(work, name))
    return {name: reason for name, reason in reasons.items() if reason}


def refusals(work: Work, stamps: Mapping[str, Stamp]) -> list[str]:
    def is_rolled_later(name: str) -> bool:
        launches = name in stamps and stamps[name].launches
        return launches and is_rolled_by_phasegate(work, name) and _is_live(work, name)

    return [
        f"{name} would hold up the stack while it waits for {point.resource}, which phasegate "
        f"rolls only once the stack is complete. Move {name} to a step of its own, or give "
        f"{point.resource} an UpdatePolicy."
        for name, stamp in stamps.items()
        for point in points_of(work, name)
        if point.step == work.name and is_rolled_later(point.resource)
        if stamp.launches and not (is_rolled_later(name) or _is_left_running(work, stamp))
    ]


def outdated_warning(work: Work, stamp: Stamp) -> str:
    """For a single instance that is left as it is."""
    if stamp.is_group or stamp.launches or not (stamp.has_old_scripts or stamp.outdated):
        return ""
    resource = work.resources().get(stamp.name)
    named = f"{stamp.name} ({resource.physical_id})" if resource else stamp.name
    if stamp.generation == NO_GENERATION:
        found = "was launched without these scripts"
    else:
        values = [f"outdated values of {', '.join(stamp.outdated)}"] * bool(stamp.outdated)
        found = "keeps " + " and ".join(["its old scripts"] * stamp.has_old_scripts + values)
    return (
        f"{named} {found}. UserData runs only at first launch, so the instance is left as it is "
        f"and nothing waits for its signal. {_REPLACE}"
    )


def review_stamps(work: Work, step: StepPlan, stamps: Mapping[str, Stamp]) -> None:
    waits = work.run.blueprint.waits
    held, step.refusals = delays(work, stamps), step.refusals + refusals(work, stamps)
    is_late = bool(held) and waits.can_delay(work.name)
    for name, reason in held.items():
        awaited = ", ".join(sorted(waits.awaited_steps(work.name, name)))
        if is_late:
            step.warnings.append(f"{name} launches only once {awaited} is ready, because {reason}.")
        else:
            step.warnings.append(
                f"{name} should launch only once {awaited} is ready, because {reason}. It cannot, "
                "since the two steps wait for each other."
            )
    for name, stamp in stamps.items():
        points, bootstrap = points_of(work, name), work.step.bootstrap[name]
        if stamp.launches and points and not is_late:
            step.phases.append(f"{name} boots at once, and configures after {describe(points)}")
        elif stamp.opens and not stamp.launches:
            step.phases.append(f"{name} has a gate that was never opened, and is released")
        if stamp.launches and stamp.outdated:
            step.notes.append(f"{name} is launched anew, for {', '.join(stamp.outdated)}.")
        if warning := outdated_warning(work, stamp):
            step.warnings.append(warning)
        if stamp.unknown and not stamp.launches:
            renewed = stamp.is_group or bootstrap.on_change == "replace"
            fate = "is launched anew" if renewed else "keeps the old value, and is named"
            step.notes.append(f"If {' or '.join(stamp.unknown)} changes, {name} {fate}.")
        if stamp.launches and stamp.is_group:
            _review_group(work, step, name, waits_early=bool(points) and not is_late)


def _review_group(work: Work, step: StepPlan, name: str, *, waits_early: bool) -> None:
    waits = work.run.blueprint.waits
    own = work.step.bootstrap[name].timeout.total_seconds()
    needed = waits.limit(work.name, name) if waits_early else own
    if (grace := waits.grace(work.name, name)) is not None and grace < needed:
        step.warnings.append(
            f"{name} has a HealthCheckGracePeriod of {grace:.0f} s, and an instance may take "
            f"{spoken(needed)} to configure. One that takes longer than the grace period is "
            f"replaced, again and again. Set it to {needed:.0f}, or shorten the timeouts."
        )
    declared = work.run.blueprint.templates[work.name].resources[name]
    rolling = dig(declared, "UpdatePolicy", "AutoScalingRollingUpdate")
    if rolling is None or not _is_live(work, name):
        return
    if needed > LONGEST_PAUSE:
        step.warnings.append(
            f"An instance of {name} may take {spoken(needed)}, and PauseTime is at most 1 h. One "
            "that takes longer fails the update. With no UpdatePolicy, a `rollout` can wait."
        )
    if waits_early:
        step.warnings.append(
            f"CloudFormation may terminate the first batch of {name} before its replacements have "
            "waited for upstream. Only MinInstancesInService is sure to serve meanwhile."
        )
