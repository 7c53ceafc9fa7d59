"""One pass over a run's steps, to plan or to act."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from phasegate.blueprints.digraph import is_acyclic
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import references
from phasegate.tasks.control.scheduler import Graph
from phasegate.tasks.plan.model import Plan, StepPlan
from phasegate.tasks.run.applied_steps import read_step, step_to_go_back_with
from phasegate.tasks.run.halt import Halt, SharedHalt
from phasegate.tasks.run.mode import Goal, Mode
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.secret_flow import given_secrets
from phasegate.tasks.run.sightings import Sightings
from phasegate.tasks.run.step_journal import StepJournal
from phasegate.tasks.run.step_log import StepLog
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.view import StackView
from phasegate.tasks.state.records import AppliedStep


class Steps(Mapping[str, StepRun]):
    """Each pass starts with nothing cached, so a plan's guesses never reach a real parameter."""

    def __init__(self, run: Run, goal: Goal, mode: Mode, plan: Plan) -> None:
        self.run, self.goal, self.mode, self.plan = run, goal, mode, plan
        self._names = run.roster.names
        self._given_secrets = given_secrets(run.blueprint)
        journals = {
            name: StepJournal(run, name, record, goal.direction)
            for name, record in run.roster.records.items()
        }
        specs = {name: self._spec(name, journal) for name, journal in journals.items()}
        self._halted = SharedHalt()
        self._referenced: dict[str, set[str]] = defaultdict(set)
        for reference in references([[spec.parameters, spec.tags] for spec in specs.values()]):
            if not reference.output:
                self._referenced[reference.step].add(reference.name)
        self._steps = {name: self._step(name, specs[name], journals[name]) for name in specs}

    @classmethod
    def for_planning(cls, run: Run, goal: Goal, command: str) -> "Steps":
        """With a plan that has an empty entry for each step."""
        plan = Plan(command, run.blueprint.name, {}, environment=run.environment.identity.label)
        steps = cls(run, goal, Mode.PLANNING, plan)
        for name, step in steps.items():
            plan.steps[name] = StepPlan(
                name, step.stack.name, step.aws.region, account=step.aws.account
            )
        return steps

    @classmethod
    def for_acting(cls, run: Run, goal: Goal, plan: Plan) -> "Steps":
        return cls(run, goal, Mode.ACTING, plan)

    def _spec(self, name: str, journal: StepJournal) -> Step:
        """The past is read from the record, and not from today's blueprint."""
        record, owner = journal.record, journal.owner

        def recorded(applied: AppliedStep | None) -> Step | None:
            return read_step(applied, name, self._names) if applied and applied.spec else None

        if name in self.run.roster.dropped:
            place = {"stack": record.stack, "region": record.region, "role_arn": record.role_arn}
            protect = {"protect": bool(owner and owner.protect)}
            spec = (recorded(journal.stack.last_sent) or Step()).model_copy(update=place | protect)
        else:
            spec = self.run.blueprint.steps[name]
        if self.goal is Goal.RECOVER:
            return step_to_go_back_with(spec, None, recorded(journal.stack.applied))
        if self.goal is not Goal.ROLLBACK:
            return spec
        sent = recorded(record.applied if record.changed else journal.stack.last_sent)
        earlier = recorded(record.before.applied) if record.before else None
        spec = step_to_go_back_with(spec, sent, earlier)
        # A later deploy may have protected the stack, and changed nothing else.
        return spec.model_copy(update={"protect": spec.protect or bool(owner and owner.protect)})

    def _step(self, name: str, spec: Step, journal: StepJournal) -> StepRun:
        run = self.run
        log = StepLog(name, run.events, run.stop)
        return StepRun(
            name=name,
            spec=spec,
            is_dropped=name in run.roster.dropped,
            blueprint=run.blueprint,
            options=run.options,
            mode=self.mode,
            direction=self.goal.direction,
            plan=self.plan,
            peers=self,
            referenced_resources=frozenset(self._referenced[name]),
            given_secrets=self._given_secrets.get(name, ()),
            halt=Halt(self.goal, run.stop, self._halted),
            cloud=run.cloud,
            secrets=run.secrets,
            stack=StackView(spec.stack, run.roster.reader(spec), run.uploads, journal, log.wait),
            journal=journal,
            log=log,
            sightings=Sightings(journal.record),
        )

    @property
    def halted(self) -> bool:
        return self._halted.is_set()

    @cached_property
    def upstream(self) -> Graph:
        """What each step comes after, by the blueprint and by the record.

        Where the two would make a circle, a rollback believes the record, and the others the
        blueprint.
        """
        steps, blueprint = self._steps, self.run.blueprint
        today = {name: blueprint.upstream(name) for name in blueprint.steps}
        of_run = {name: steps.keys() & step.record.upstream for name, step in steps.items()}
        applied = {
            name: self._named(step.journal.stack.last_sent)
            for name, step in steps.items()
            if step.is_dropped or not step.is_chosen or self.goal is not Goal.DEPLOY
        }
        if self.goal is not Goal.ROLLBACK:
            return _joined(steps, [today, of_run, applied, self.plan.deployed_order])
        earlier = {
            name: self._named(step.record.before.applied)
            for name, step in steps.items()
            if step.record.before
        }
        return _joined(steps, [of_run, earlier, applied, today])

    def _named(self, applied: AppliedStep | None) -> set[str]:
        places = applied.upstream.values() if applied else ()
        return {self._names[place] for place in places if place in self._names}

    def __getitem__(self, name: str) -> StepRun:
        return self._steps[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)


def _joined(names: Mapping[str, object], graphs: list[Graph]) -> Graph:
    """The edges of all graphs, without those of a later one that would close a circle."""
    joined: dict[str, set[str]] = {name: set() for name in names}
    for graph in graphs:
        more = {name: joined[name].union(graph[name]) for name in graph}
        if is_acyclic(joined | more):
            joined |= more
            continue
        for name, upstream in more.items():
            if upstream != joined[name] and is_acyclic(joined | {name: upstream}):
                joined[name] = upstream
    return joined
