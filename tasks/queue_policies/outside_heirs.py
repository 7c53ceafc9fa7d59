"""The live stacks outside a run that declare a policy on a queue which the run would clear.

Nothing on a queue says who wrote its policy, so the templates of all other stacks in the account
and region are read. That is costly, and is done only when a queue that lives on is to be cleared.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.problems import InputError
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.queue_policies.ownership import Policy, Target, has_queue_policies
from phasegate.tasks.queue_policies.stack_policies import DeployedPolicies, Neighbours
from phasegate.tasks.run.mode import Mode
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.reader import is_missing

# Credentials that are denied this many stacks are unlikely to be allowed the rest.
_MOST_DENIALS = 20


@dataclass(frozen=True)
class Ruling:
    """Whether a queue that the run has no policy for keeps the one that it has."""

    queue: Target
    keeps_policy: bool
    # The stack that declares a policy on it, and that policy, as far as they are known.
    stack: str = ""
    policy: Policy | None = None
    # Why there may be such a stack although none was found.
    doubt: str = ""

    @property
    def warning(self) -> str:
        if self.stack:
            return (
                f"The stack {self.stack}, which is not part of this run, declares a policy on "
                f"{self.queue}. So the queue keeps the policy that it has."
            )
        if not self.doubt:
            return ""
        outcome = (
            "Its policy is not known to be this step's, so it is left in place. If it should have "
            "none, clear it yourself."
            if self.keeps_policy
            else "Nothing shows that another has written to it, so its policy is cleared. To keep "
            "it, deploy `DeletionPolicy: Retain` on the old policy first."
        )
        return (
            f"Whether another stack declares a policy on {self.queue} cannot be seen: "
            f"{self.doubt.rstrip('.')}. {outcome}"
        )


class _OutsidePolicies(DeployedPolicies):
    """The policies of a stack that is no step's. `step` only lends its credentials."""

    def __init__(self, index: Neighbours, step: StepRun, stack: Stack, template: Template) -> None:
        super().__init__(index, step, stack, still=False, template=template)

    @property
    def place(self) -> Place:
        return replace(self.step.place, stack=self.stack.name)

    def exists(self, name: str) -> bool:
        # A policy that is being created is not listed yet, and may have written already.
        is_declared = "FAILED" not in self.stack.status and self.view.exists(name)
        return bool(is_declared) or super().exists(name)


@dataclass
class Survey:
    """What the other stacks of one account and region declare."""

    policies: list[tuple[str, Policy]] = field(default_factory=list)
    # Why some may have been missed.
    doubts: list[str] = field(default_factory=list)

    def ruling(self, queue: Target, *, has_foreign_policy: bool) -> Ruling:
        """Where the stacks do not tell, a policy that someone else has written is the evidence."""
        for stack, policy in self.policies:
            if queue in policy.targets:
                return Ruling(queue, True, stack, policy)
        if self.doubts:
            return Ruling(queue, has_foreign_policy, doubt=self.doubts[0])
        return Ruling(queue, False)


def survey(index: Neighbours, step: StepRun) -> Survey:
    """One listing, and a template for each stack. The run reads no template twice."""
    try:
        listed = step.aws.items("cloudformation", "describe_stacks", "Stacks")
    except AwsError as error:
        return Survey(doubts=[str(error)])
    here = step.aws.account, step.aws.region
    own = {
        one.stack.name for one in step.peers.values() if (one.aws.account, one.aws.region) == here
    }
    found, denials = Survey(), 0
    for stack in sorted(map(Stack.from_reply, listed), key=lambda one: one.name):
        if stack.name in own or not stack.deployed or denials >= _MOST_DENIALS:
            continue
        try:
            policies = _queue_policies(index, step, stack)
        except AwsError as error:
            denials += error.denied
            if not is_missing(error):
                found.doubts.append(str(error))
        except InputError:
            found.doubts.append(f"the template of {stack.name} is not understood")
        else:
            found.policies += [(stack.name, policy) for policy in policies]
            found.doubts += [
                f"the queues of {policy.name} in the stack {stack.name} are not known"
                for policy in policies
                if policy.unsure
            ]
    return found


def _queue_policies(index: Neighbours, step: StepRun, stack: Stack) -> list[Policy]:
    # The processed template shows what macros have made. Nested stacks are listed by themselves.
    template = step.stack.reader.template(stack, "Processed")
    if not has_queue_policies(template):
        return []
    return list(_OutsidePolicies(index, step, stack, template).queue_policies.values())


def rule_on(
    index: Neighbours,
    step: StepRun,
    queues: Collection[Target],
    has_foreign_policy: Callable[[Target], bool],
) -> dict[Target, Ruling]:
    """Decide, from a fresh survey, which of these queues must not be cleared."""
    if not queues:
        return {}
    found, rulings, foreseen = survey(index, step), {}, step.plan.outside_heirs
    for queue in sorted(queues):
        ruling = found.ruling(queue, has_foreign_policy=has_foreign_policy(queue))
        key = f"{queue.region}:{queue.account}:{queue.name}"
        if step.mode is Mode.PLANNING and ruling.stack:
            foreseen[key] = ruling.stack
        elif ruling.doubt and key in foreseen:
            # A read that is refused now does not outweigh what the plan saw.
            ruling = Ruling(queue, True, foreseen[key])
        rulings[queue] = ruling
    return rulings
