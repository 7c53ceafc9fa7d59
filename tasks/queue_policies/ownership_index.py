"""Who owns which queue across a run's steps, now and once the run is over."""

from collections.abc import Iterator
from dataclasses import replace

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.tasks.plan.model import Plan
from phasegate.tasks.queue_policies.notes import Ledger, originals
from phasegate.tasks.queue_policies.ownership import (
    QUEUE,
    Policy,
    Target,
    has_queue_policies,
    hiding_places,
    released_queues,
    targets_of,
)
from phasegate.tasks.queue_policies.sqs import read_policy
from phasegate.tasks.queue_policies.stack_policies import Deployed, Side, Wanted
from phasegate.tasks.queue_policies.strategy import Queues, Situation, may_gain
from phasegate.tasks.run.run import Run
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError
from phasegate.tasks.runtime.scheduler import reachable
from phasegate.tasks.stacks.converge import previous_state
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.facts import Stack

_SUBSCRIPTION = "AWS::SNS::Subscription"


class Survey:
    """One look at the cloud. Make another once something has changed."""

    def __init__(self, run: Run, plan: Plan | None) -> None:
        self.run, self._plan = run, plan
        self._deployed: dict[str, Deployed | None] = {}
        self._wanted: dict[str, Side | None] = {}
        self._exports: dict[tuple[str, str], dict[str, str]] = {}
        self._live: dict[Target, str | None] = {}
        self.unreadable: dict[Target, AwsError] = {}

    def knowing(self, work: Work, stack: Stack | None, desired: Desired | None) -> "Survey":
        """A step knows its own stack, and its own values, better than the plan did."""
        self._deployed[work.name] = self._side_of(work, stack, still=True)
        self._wanted[work.name] = Wanted(self, work, desired) if desired else None
        return self

    def deployed(self, work: Work) -> Deployed | None:
        if work.name not in self._deployed:
            # While a step may be running, its last look is its own.
            planning = self.run.plan is None or self.run.plan is not self._plan
            still = planning or work.ready.is_set()
            stack = work.look() if still else work.stacks.describe(work.step.stack)
            self._deployed[work.name] = self._side_of(work, stack, still=still)
        return self._deployed[work.name]

    def _side_of(self, work: Work, stack: Stack | None, *, still: bool) -> Deployed | None:
        return Deployed(self, work, stack, still=still) if stack and stack.deployed else None

    def wanted(self, work: Work) -> Side | None:
        """What the run leaves in this stack."""
        if work.name not in self._wanted:
            self._wanted[work.name] = self._end_state(work)
        return self._wanted[work.name]

    def _end_state(self, work: Work) -> Side | None:
        plan, before = self._plan, work.record.before
        action = plan.steps[work.name].action if plan else "keep"
        if not work.step.stack or action in ("delete", "absent"):
            return None
        if plan and work.name in plan.desired:
            return Wanted(self, work, plan.desired[work.name])
        if action == "restore" and before:
            return Wanted(self, work, previous_state(work, before))
        return self.deployed(work)

    def exports(self, work: Work) -> dict[str, str]:
        place = work.aws.account, work.aws.region
        if place not in self._exports:
            try:
                listed = work.aws.items("cloudformation", "list_exports", "Exports")
            except AwsError:
                listed = []
            self._exports[place] = {one["Name"]: one["Value"] for one in listed}
        return self._exports[place]

    def live(self, work: Work, queue: Target) -> str | None:
        """Its policy, empty if it has none, and None if it is not there or cannot be read."""
        if queue not in self._live:
            try:
                self._live[queue] = read_policy(work, queue)
            except AwsError as error:
                self._live[queue], self.unreadable[queue] = None, error
        return self._live[queue]

    def may_be_secret(self, work: Work, queue: Target) -> bool:
        """Whether its live policy may hold a value that this run has never been told."""
        old = self.deployed(work)
        owners = [one for one in (old.policies if old else {}).values() if queue in one.targets]
        owners = owners or self._donors(work, queue)
        # With no owner left to tell, the next owner's document is the best evidence.
        owners = owners or [one for _, one in self.heirs() if queue in one.targets]
        return any(owner.secret for owner in owners)

    def _donors(self, work: Work, queue: Target) -> list[Policy]:
        """Its owners in other steps. Only a step with phases in the plan can be giving it up."""
        planned = self._plan.steps if self._plan else {}
        return [
            policy
            for other in self.run.works.values()
            if other is not work and other.name in planned and planned[other.name].phases
            if (side := self.deployed(other))
            for policy in side.queue_policies.values()
            if queue in policy.targets
        ]

    def heirs(self, apart_from: Work | None = None) -> Iterator[tuple[Work, Policy]]:
        """The queue policies of the end state."""
        for work in self.run.works.values():
            side = self.wanted(work) if work is not apart_from else None
            if side and has_queue_policies(side.written):
                yield from ((work, policy) for policy in side.queue_policies.values())

    def hiding_places(self) -> list[str]:
        """Nested stacks and Transforms that this run adds or alters."""
        found = []
        for work in self.run.works.values():
            side = self.wanted(work)
            if side and (places := hiding_places(side.template)):
                if work.record.before and not self.run.restoring:
                    known = hiding_places(previous_state(work, work.record.before).template)
                else:
                    old = None if work.record.created else self.deployed(work)
                    known = hiding_places(old.template) if old else {}
                changed = (place for place in places if places[place] != known.get(place))
                found += [f"{place} in the step {work.name}" for place in changed]
        return found

    def situation(self, work: Work) -> Situation:
        old, new = self.deployed(work), self.wanted(work)
        before, after = (side.queue_policies if side else {} for side in (old, new))
        released = set(Ledger.of(work).released)
        released.update(released_queues(old.template) if old else ())
        now = Situation(before, after, released=frozenset(map(Ledger.of(work).queue, released)))
        if old and new:
            now = replace(now, doomed=_doomed(old, new))

        gained = {queue for policy in after.values() for queue in now.gained(policy)}
        remembered = {queue for queue, text in originals(self.run).items() if text != ""}
        # A policy that was written a moment ago may not show yet.
        occupied = frozenset(
            one
            for one in gained
            if one in remembered or self.live(work, one) or (one.exists and self._donors(work, one))
        )
        now = replace(now, occupied=occupied)
        if new and work.step.queue_policies == "ordered":
            needs = {name: new.template.dependencies(name) for name in new.template.resources}
            now = replace(now, dependencies=needs)
        # Other steps matter only to a queue that leaves this one, and reading them costs calls.
        leaving = now.released.union(*map(now.lost, before.values())) - now.claimed
        if not (leaving or any(one.unsure for one in before.values())):
            return now

        heirs = list(self.heirs(apart_from=work))
        elsewhere = targets_of(policy for _, policy in heirs)
        # Going back, a queue gets the policy that it had, whether or not a stack owned that.
        elsewhere |= remembered if self.run.restoring else set()
        subscribed, staying = (set(one.of_type(_SUBSCRIPTION) if one else ()) for one in (old, new))
        return replace(
            now,
            wanted_elsewhere=elsewhere - now.claimed,
            attached_later=targets_of(one for heir, one in heirs if self._attaches(heir, work)),
            hidden_heir=bool(self.hiding_places()) or any(self._may_gain(*one) for one in heirs),
            unsubscribes=new is not None and bool(subscribed - staying),
        )

    def _may_gain(self, work: Work, policy: Policy) -> bool:
        if not policy.unsure:
            return False
        old = None if work.record.changed else self.deployed(work)
        return may_gain(old.policies.get(policy.name) if old else None, policy)

    def _attaches(self, heir: Work, donor: Work) -> bool:
        blueprint = self.run.blueprint
        if heir.step.queue_policies != "detach-attach" or self.run.restoring:
            return False
        needs = {name: blueprint.needs(name) for name in blueprint.steps}
        return donor.name in reachable(needs, [heir.name])


def _doomed(old: Side, new: Side) -> Queues:
    """The queues that the update certainly deletes."""
    doomed, staying = set(), new.of_type(QUEUE)
    for name in old.of_type(QUEUE):
        address = old.ref(name)
        if name in staying:
            goes = new.ref(name) not in (address, UNKNOWN)
            policy = new.template.resources[name].get("UpdateReplacePolicy")
        else:
            goes, policy = True, old.template.resources[name].get("DeletionPolicy")
        if goes and policy in (None, "Delete"):
            doomed.add(old.queue_at(address))
    return frozenset(doomed)
