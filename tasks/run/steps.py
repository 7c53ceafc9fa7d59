"""One pass over a run's steps, to plan or to act."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import references
from phasegate.runtime.threads import new_event
from phasegate.tasks.control.scheduler import Graph
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.halt import Halt
from phasegate.tasks.run.mode import Goal, Mode
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_journal import StepJournal
from phasegate.tasks.run.step_log import StepLog
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.view import StackView
from phasegate.tasks.state.records import StepRecord


class Steps(Mapping[str, StepRun]):
    """Each pass starts with nothing cached, so a plan's guesses never reach a real parameter."""

    def __init__(self, run: Run, goal: Goal, mode: Mode, plan: Plan) -> None:
        self.run, self.goal, self.mode, self.plan = run, goal, mode, plan
        self._halted = new_event()
        self._referenced: dict[str, set[str]] = defaultdict(set)
        for reference in references([spec.parameters for spec in run.blueprint.steps.values()]):
            if not reference.output:
                self._referenced[reference.step].add(reference.name)
        self._steps = {
            name: self._step(name, run.blueprint.steps[name], record)
            for name, record in run.step_records.items()
        }
        # The steps that the run has worked on, and that the blueprint no longer names.
        self.dropped = [self._dropped_step(record) for record in run.dropped_records()]
        if goal is Goal.ROLLBACK:
            self._steps |= {step.name: step for step in self.dropped}
            self.dropped = []

    @classmethod
    def for_planning(cls, run: Run, goal: Goal, command: str) -> "Steps":
        """With a plan that has an empty entry for each step."""
        steps = cls(run, goal, Mode.PLANNING, Plan(command, run.blueprint.name, {}))
        for name, step in steps.items():
            steps.plan.steps[name] = StepPlan(name, step.stack.name, step.aws.region)
        return steps

    @classmethod
    def for_acting(cls, run: Run, goal: Goal, plan: Plan) -> "Steps":
        return cls(run, goal, Mode.ACTING, plan)

    def _step(self, name: str, spec: Step, record: StepRecord) -> StepRun:
        run, direction = self.run, self.goal.direction
        log = StepLog(name, run.events, run.stop)
        journal = StepJournal(run, name, record, direction)
        return StepRun(
            name=name,
            spec=spec,
            blueprint=run.blueprint,
            options=run.options,
            mode=self.mode,
            direction=direction,
            plan=self.plan,
            peers=self,
            referenced_resources=frozenset(self._referenced[name]),
            halt=Halt(self.goal, run.stop, self._halted),
            cloud=run.cloud,
            secrets=run.secrets,
            stack=StackView(spec.stack, run.reader(spec), run.uploads, journal, log.wait),
            journal=journal,
            log=log,
        )

    def _dropped_step(self, record: StepRecord) -> StepRun:
        spec = Step(stack=record.stack, region=record.region, role_arn=record.role_arn)
        # A step of today's blueprint may have taken its name.
        name = f"{record.name} ({record.stack})" if record.name in self._steps else record.name
        return self._step(name, spec, record)

    @property
    def halted(self) -> bool:
        return self._halted.is_set()

    def upstream(self) -> Graph:
        """Each step's upstream steps. A dropped step may name one that is not here any more."""
        return {name: self._steps.keys() & step.record.upstream for name, step in self.items()}

    def __getitem__(self, name: str) -> StepRun:
        return self._steps[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)
