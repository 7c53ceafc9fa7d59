"""The planner against a model of CloudFormation in which every race goes the wrong way."""

from contextlib import suppress

import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.types import QUEUE_INLINE_POLICY, QUEUE_POLICY
from phasegate.tasks.queue_policies.documents import matches
from phasegate.tasks.queue_policies.ownership import Policy, Target, target_at, targets_of
from phasegate.tasks.queue_policies.strategy import Situation, plan_migration

QUEUES = [Target("queue", name) for name in "abcd"]
STACKS = ("x", "y")
OWNERS = st.tuples(st.sampled_from(STACKS), st.sampled_from("PQR"))


@st.composite
def assignments(draw):
    owners = {queue: draw(st.none() | OWNERS) for queue in QUEUES}
    stacks = {stack: {} for stack in STACKS}
    for stack, name in sorted(set(filter(None, owners.values()))):
        queues = frozenset(queue for queue in QUEUES if owners[queue] == (stack, name))
        kind = QUEUE_INLINE_POLICY if len(queues) == 1 and draw(st.booleans()) else QUEUE_POLICY
        stacks[stack][name] = Policy(name, kind, queues, document=f"{stack}.{name}")
    return stacks


def documents(stacks):
    policies = [policy for stack in stacks.values() for policy in stack.values()]
    return {queue: policy.document for policy in policies for queue in policy.targets}


class RolledBack(Exception):
    pass


class Model:
    def __init__(self, stacks, failing_update=None):
        self.stacks, self.retained = dict(stacks), {stack: set() for stack in stacks}
        self.live, self.emptied, self.left = documents(stacks), set(), failing_update

    def update(self, stack, policies, retained=()):
        old, fails = self.stacks[stack], self.left == 0
        self.left = self.left and self.left - 1
        self._modify(old, policies)
        if fails:
            self._modify(policies, old)
            self._clean_up(policies, old, retained)
            raise RolledBack
        self._clean_up(old, policies, self.retained[stack])
        self.stacks[stack], self.retained[stack] = policies, set(retained)

    def _modify(self, old, new):
        for name, policy in new.items():
            if old.get(name) != policy:
                self.live |= dict.fromkeys(policy.targets, policy.document)
        for name in old.keys() & new.keys():
            self.clear(old[name].targets - new[name].targets)

    def _clean_up(self, old, new, retained):
        for name in old.keys() - new.keys() - set(retained):
            self.clear(old[name].targets)

    def clear(self, queues):
        self.emptied |= queues
        self.live = {queue: text for queue, text in self.live.items() if queue not in queues}

    def hand_over(self, stack, after):
        old, new = self.stacks[stack], after[stack]
        others = [one for name in STACKS if name != stack for one in after[name].values()]
        now = Situation(old, new, frozenset(self.live), wanted_elsewhere=targets_of(others))
        migration = plan_migration(now, "handover")
        if migration.release:
            self.update(stack, old, migration.pin)
            self.update(stack, {n: one for n, one in old.items() if n not in migration.release})
        assert all(new[n].type == one.type for n, one in self.stacks[stack].items() if n in new)
        self.update(stack, new, migration.adopt)
        self.clear(migration.cleared)
        if migration.adopt:
            self.update(stack, new)
        return migration


@settings(max_examples=250)
@given(assignments(), assignments(), st.permutations(STACKS), st.none() | st.integers(0, 7))
def test_handover_never_empties_a_queue_that_should_have_a_policy(before, after, order, failing):
    model = Model(before, failing)
    with suppress(RolledBack):
        migrations = [model.hand_over(stack, after) for stack in order]
        assert model.live == documents(after)
        announced = {queue for one in migrations for queue in one.cleared | one.dropped}
        assert announced == documents(before).keys() - documents(after).keys()
    assert not model.emptied & documents(before).keys() & documents(after).keys()


def test_the_same_model_catches_the_naive_update():
    def loses(pair):
        model = Model(pair[0])
        for stack in STACKS:
            model.update(stack, pair[1][stack])
        return model.live != documents(pair[1])

    assert find(
        st.tuples(assignments(), assignments()), loses, settings=settings(phases=[Phase.generate])
    )


def policies(**queues):
    return {
        name: Policy(name, QUEUE_POLICY, frozenset(Target("queue", one) for one in names))
        for name, names in queues.items()
    }


@pytest.mark.parametrize(
    ("before", "after", "more", "why"),
    [
        (policies(P="a"), policies(Q="a"), {}, "P is deleted in cleanup"),
        (policies(P="a", Q="b"), policies(P="ab"), {}, "Q is deleted in cleanup"),
        (policies(P="a", Q="b"), policies(P="b", Q="a"), {}, "P and Q would each have to go first"),
        (policies(P="a"), {}, {"wanted_elsewhere": frozenset(QUEUES)}, "moves to another stack"),
        (policies(P="ab"), policies(P="a", Q="b"), {"dependencies": {"P": {"Q"}}}, "go first"),
    ],
)
def test_ordered_is_refused_where_it_cannot_work(before, after, more, why):
    assert why in plan_migration(Situation(before, after, **more), "ordered").refusal


def test_a_new_queue_or_a_new_document_needs_no_migration():
    assert not plan_migration(
        Situation(policies(P="a"), policies(P="ab", Q="c")), "handover"
    ).staged


def test_every_spelling_of_a_queue_is_the_same_queue():
    spellings = [
        "https://sqs.eu-west-1.amazonaws.com/111122223333/mail",
        "https://eu-west-1.queue.amazonaws.com/111122223333/mail/",
        "arn:aws:sqs:eu-west-1:111122223333:mail",
    ]
    found = {target_at("queue", one, "999999999999", "us-east-1") for one in spellings}
    assert found == {Target("queue", "mail", "111122223333", "eu-west-1")}


WRITTEN = {
    "Effect": "Allow",
    "Principal": {"AWS": [111122223333]},
    "Action": ["SQS:SendMessage", "sqs:GetQueueUrl"],
    "Condition": {"Bool": {"aws:SecureTransport": True}},
}
RETURNED = (
    '{"Version":"2008-10-17","Id":"x","Statement":[{"Sid":"1","Effect":"Allow",'
    '"Principal":{"AWS":"arn:aws:iam::111122223333:root"},'
    '"Action":["sqs:getqueueurl","sqs:SendMessage"],'
    '"Condition":{"Bool":{"aws:securetransport":"true"}}}]}'
)


@pytest.mark.parametrize(
    ("statement", "same"),
    [
        (WRITTEN, True),
        (WRITTEN | {"Principal": UNKNOWN}, True),
        (WRITTEN | {"Action": [UNKNOWN, "sqs:SendMessage"]}, True),
        ([WRITTEN, UNKNOWN], True),
        (WRITTEN | {"Action": [UNKNOWN, "sqs:PurgeQueue"]}, False),
        (WRITTEN | {"Effect": "Deny"}, False),
        (WRITTEN | {"Principal": "*"}, False),
        (WRITTEN | {"Condition": {}}, False),
        (WRITTEN | {"Resource": "arn:aws:sqs:::other"}, False),
        ([WRITTEN, WRITTEN | {"Effect": "Deny"}], False),
        ([], False),
    ],
)
def test_documents_are_compared_by_meaning(statement, same):
    assert matches({"Statement": statement}, RETURNED) is same
    assert not matches({"Statement": statement}, "")
