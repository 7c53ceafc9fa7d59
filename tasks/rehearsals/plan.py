"""The plans of a rehearsal and of a sweep, with what is refused beforehand."""

from dataclasses import replace

from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.durations import spoken
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.rehearsal.copied_stack import CopyPlaces
from phasegate.blueprints.rehearsal.copy import skipped_approvals
from phasegate.blueprints.rehearsal.isolation import Breach, Isolation, looks_outside
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.plan.deploy import plan_deploy
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.rehearsals.leftovers import Leftover, Leftovers
from phasegate.tasks.run.mode import Goal
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.steps import Steps


def plan_rehearsal(run: Run, original: Blueprint, copy: str, found: Leftovers) -> Plan:
    # This comes before a deploy's plan, which would read the very secrets that are refused here.
    if breaches := _breaches(run, original, copy, found):
        plan = Steps.for_planning(run, Goal.DEPLOY, "rehearse").plan
        for name, planned in plan.steps.items():
            planned.action = "create" if planned.stack else "checkpoint"
            planned.refuse("breach", *(str(one) for one in breaches if one.step == name))
        return plan
    plan = plan_deploy(run, "rehearse")
    for name, planned in plan.steps.items():
        planned.remarks = [one for one in planned.remarks if one.kind != "irreversible"]
        planned.warn("looks-outside", *looks_outside(run.blueprint, name))
        if original.steps[name].service_role and not run.blueprint.steps[name].service_role:
            planned.warn(
                "service-role", "Its service_role is in another account, so it is not used."
            )
        if planned.stack and run.roster.records[name].place in found.places:
            planned.refuse(
                "stack-exists", f"There is a stack {planned.stack} already. Rehearse again."
            )
    for name, question in skipped_approvals(original):
        plan.steps[name].warn("approval-skipped", f"Its approval is skipped: {question}")
    plan.note("leftover", *map(_fate, found.copies))
    rto = original.rehearsal.rto if original.rehearsal else None
    against = f" against an RTO of {spoken(rto.total_seconds())}" if rto else ""
    plan.note("rehearsal", f"The copy is timed{against}, then deleted with all its data.")
    return plan


def _fate(leftover: Leftover) -> str:
    if leftover.running:
        return f"The copy {leftover.copy} is still running, and is spared."
    return f"What is left of the copy {leftover.copy} is swept."


def plan_sweep(run: Run, leftovers: list[Leftover]) -> Plan:
    plan = Plan("sweep", run.blueprint.name, {})
    plan.note("leftover", *map(_fate, leftovers))
    for leftover in leftovers:
        there = {stack_id.split("/")[1] for stack_id in leftover.stack_ids}
        for name, step in leftover.steps.items():
            planned = StepPlan(f"{name} ({leftover.copy})", step.stack, step.region or "", "absent")
            if step.stack in there:
                planned.action = "keep" if leftover.running else "delete"
            elif not leftover.running:
                planned.add_phase("leftover", "Any gate data that it left is deleted.")
            plan.steps[planned.step] = planned
    return plan


def _breaches(run: Run, original: Blueprint, copy: str, found: Leftovers) -> list[Breach]:
    stacks = run.blueprint.templates
    placements = {name: _placement(run, original, name, found) for name in stacks}
    isolation = Isolation(run.blueprint, copy, placements)
    doomed = {stack for one in found.copies if not one.running for stack in one.stack_ids}
    exports: dict[Place, set[str]] = {}
    taken = {}
    for name in isolation.fixed_exports():
        place = placements[name].copy
        if place not in exports:
            listed = _aws(run, name).items("cloudformation", "list_exports", "Exports")
            exports[place] = {
                one["Name"] for one in listed if one["ExportingStackId"] not in doomed
            }
        taken[name] = exports[place]
    return isolation.breaches(taken, crowded=any(one.running for one in found.copies))


def _aws(run: Run, step: str) -> Aws:
    return run.roster.reader(run.blueprint.steps[step]).aws


def _placement(run: Run, original: Blueprint, name: str, found: Leftovers) -> CopyPlaces:
    aws, step = _aws(run, name), original.steps[name]
    here = Place(aws.partition, aws.account, aws.region)
    # A standby stack under the original's name collides with the copy as the original would.
    if f"{aws.account}/{aws.region}/{step.stack}" in found.places:
        return CopyPlaces(here, here)
    # Where no region is set at all, assume that the original is in the copy's.
    home = run.cloud.at(step.region or run.cloud.default_region or aws.region, step.role_arn)
    return CopyPlaces(here, replace(here, account=home.account, region=home.region))


def plan_teardown(run: Run) -> Plan:
    """Every stack of a copy is deleted, whatever it holds."""
    plan = Steps.for_planning(run, Goal.DESTROY, "destroy").plan
    for planned in plan.steps.values():
        planned.action = "delete"
    return plan
