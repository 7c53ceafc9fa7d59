"""Commands that read: how the stacks stand, the history, and who holds the lock."""

from dataclasses import dataclass, field

from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.flows.lifecycle import plan_steps, sanitised
from phasegate.flows.step import PATTERNS
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.stacks.desired import revealing_outputs
from phasegate.tasks.stacks.facts import next_move
from phasegate.tasks.stacks.stuck import explain_stuck
from phasegate.tasks.state.lock import Holder
from phasegate.tasks.state.records import RunRecord


@dataclass
class StepStatus:
    step: str
    stack: str
    region: str
    # None where there is no such stack, and UNKNOWN where it could not be read.
    status: str | None = "UNKNOWN"
    outputs: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Status:
    blueprint: str
    steps: list[StepStatus]
    holders: list[Holder]
    last_run: RunRecord | None


def status(blueprint: Blueprint, options: Options) -> Status:
    run = Run(blueprint, options)
    steps = {
        name: StepStatus(name, work.step.stack, work.aws.region)
        for name, work in run.works.items()
        if work.step.stack
    }

    def inspect(work: Work, planned: StepPlan, plan: Plan) -> None:
        if step := steps.get(work.name):
            stack = work.look()
            step.status = stack.status if stack else None
            if stack:
                step.outputs = run.secrets.scrub_values(stack.outputs)
                if template := blueprint.templates.get(work.name):
                    step.outputs |= revealing_outputs(template, stack)
                if next_move(stack) == "refuse":
                    step.warnings.append(explain_stuck(work, stack))
                step.warnings += [text for one in PATTERNS for text in one.inspect(work, stack)]

    with sanitised(run):
        if last := run.latest():
            run.take_over(last)
        looked = plan_steps(run, "status", {}, inspect)
        holders = run.locks.holders(run.record.stacks)
    for name, step in steps.items():
        step.warnings = run.secrets.scrub_values(step.warnings + looked.steps[name].refusals)
    return Status(blueprint.name, list(steps.values()), holders, last)
