"""The arithmetic of a roll, with no cloud."""

from collections import Counter
from itertools import count
from random import Random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from phasegate.blueprints.language.rollout import Rollout, count_of
from phasegate.tasks.rollouts import arithmetic
from phasegate.tasks.rollouts.facts import Instance
from phasegate.tasks.state.notes import Surge

SIZES = st.one_of(st.integers(1, 40).map(str), st.integers(1, 100).map("{}%".format))


class Group:
    def __init__(self, size):
        self.members, self._numbers = [], count()
        self.old = self.launch(size)

    def launch(self, how_many):
        for _ in range(how_many):
            crowd = Counter(one.zone for one in self.members)
            self.members.append(
                Instance(f"i-{next(self._numbers)}", min("abc", key=crowd.__getitem__))
            )
        return {one.id for one in self.members[len(self.members) - how_many :]}

    def terminate(self, ids):
        self.members = [one for one in self.members if one.id not in ids]
        self.old -= set(ids)

    @property
    def ids(self):
        return {one.id for one in self.members}


@settings(max_examples=200)
@example(size=30, batches=["5"], percent=100, odds=0, luck=Random(0))
@given(
    size=st.integers(0, 60),
    batches=st.lists(SIZES, min_size=1, max_size=3),
    percent=st.integers(1, 100),
    odds=st.sampled_from([0, 0.05, 0.3, 1]),
    luck=st.randoms(use_true_random=True),
)
def test_a_surge_never_costs_capacity(size, batches, percent, odds, luck):
    rollout, group = Rollout(batches=batches), Group(size)
    for done in range(size):
        if not group.old:
            break
        batch = arithmetic.batch_size(rollout, done, size, len(group.old))
        before, fresh = group.ids, group.launch(batch)
        bad = {one for one in sorted(fresh) if luck.random() < odds}
        serving = group.ids - bad
        outcome = arithmetic.judge(
            batch=batch, unready=len(bad), failed=0, percent=percent, overdue=True
        )
        if outcome == "failed":
            group.terminate(arithmetic.abandoned(group.members, size, fresh, serving, set()))
            assert group.ids == before
            return
        assert odds < 1, "a batch in which nothing worked has passed"
        group.terminate(arithmetic.after_surge(group.members, size, group.old, serving, bad))
        assert len(group.ids & serving) == len(group.ids) == size
    assert not group.old
    crowd = Counter(one.zone for one in group.members)
    assert odds or max(crowd[z] for z in "abc") - min(crowd[z] for z in "abc") <= 2


@given(size=st.integers(1, 40), batch=SIZES, limit=SIZES, down=st.sets(st.integers(0, 39)))
def test_terminating_first_keeps_to_its_limit(size, batch, limit, down):
    group, allowed = Group(size), count_of(limit, size)
    serving = group.ids - {f"i-{number}" for number in down}
    wanted = arithmetic.batch_size(Rollout(batches=[batch], max_unavailable=limit), 0, size, size)
    going = arithmetic.before_launch(group.members, size, group.old, serving, wanted, allowed)
    assert going
    assert len(serving - set(going)) >= min(len(serving), size - allowed)


@pytest.mark.parametrize(
    ("batches", "size", "expected"),
    [
        (None, 10, [1, 2, 2, 2, 2, 1]),
        (None, 3, [1, 1, 1]),
        (["1", "50%"], 100, [1, 50, 49]),
        (["500"], 4, [4]),
        (["1"], 0, []),
    ],
)
def test_schedules(batches, size, expected):
    assert arithmetic.schedule(Rollout(batches=batches), size, size) == expected


@pytest.mark.parametrize(
    ("unready", "failed", "percent", "overdue", "outcome"),
    [
        (0, 0, 100, False, "passed"),
        (3, 0, 100, False, "waiting"),
        (3, 1, 100, False, "failed"),
        (1, 0, 100, True, "failed"),
        (1, 0, 80, False, "waiting"),
        (1, 0, 80, True, "passed"),
        (1, 1, 80, False, "passed"),
        (1, 1, 81, False, "failed"),
    ],
)
def test_verdicts_on_a_batch_of_five(unready, failed, percent, overdue, outcome):
    verdict = arithmetic.judge(
        batch=5, unready=unready, failed=failed, percent=percent, overdue=overdue
    )
    assert verdict == outcome


def test_idle_old_instances_go_first_and_then_those_of_the_fullest_zone():
    members = [Instance(f"i-{n}", zone) for n, zone in enumerate("aabbbb")]
    old, serving = {"i-0", "i-1", "i-2"}, {f"i-{n}" for n in (0, 2, 3, 4, 5)}
    assert arithmetic.after_surge(members, 4, old, serving, set()) == ["i-1", "i-2"]


def surge_of(minimum, maximum, size, raised_to):
    sizes = {"minimum": minimum, "maximum": maximum, "size": size, "raised_to": raised_to}
    return Surge(**sizes, present=["i-0", "i-1"], retiring=["i-0"])


# For a batch of two, phasegate sets these groups' limits to 4 and 6, and to 4 and 10.
TIGHT, ROOMY = (2, 5, 4, 6), (2, 10, 4, 6)


@pytest.mark.parametrize(
    ("surge", "limits", "expected"),
    [
        pytest.param(TIGHT, (4, 6), TIGHT, id="as raised"),
        pytest.param(ROOMY, (4, 10), ROOMY, id="as raised, with room"),
        pytest.param(TIGHT, (2, 5), TIGHT, id="not raised yet"),
        pytest.param(TIGHT, (3, 6), (3, 5, 4, 6), id="a lower minimum"),
        pytest.param(TIGHT, (5, 6), (5, 5, 5, 6), id="a higher minimum"),
        pytest.param(TIGHT, (4, 20), (2, 20, 4, 6), id="a higher maximum"),
        pytest.param(ROOMY, (4, 6), (2, 6, 4, 6), id="a lower maximum"),
        pytest.param(TIGHT, (8, 12), (8, 12, 8, 6), id="both above the batch"),
    ],
)
def test_a_limit_that_someone_else_set_stays(surge, limits, expected):
    assert arithmetic.with_others_limits(surge_of(*surge), *limits) == surge_of(*expected)


@pytest.mark.parametrize(
    ("surge", "sizes", "expected"),
    [
        pytest.param(TIGHT, (4, 6, 6), TIGHT, id="as raised"),
        pytest.param(TIGHT, (2, 5, 4), TIGHT, id="not raised yet"),
        pytest.param(ROOMY, (4, 10, 5), ROOMY, id="one fewer"),
        pytest.param(ROOMY, (4, 10, 9), (2, 10, 7, 9), id="three more"),
        pytest.param(TIGHT, (4, 9, 9), (2, 9, 7, 9), id="three more, and room for them"),
        pytest.param(TIGHT, (4, 20, 6), (2, 20, 4, 6), id="only room"),
        pytest.param(TIGHT, (5, 6, 6), (5, 5, 5, 7), id="a higher minimum"),
        pytest.param(ROOMY, (8, 10, 8), (8, 10, 8, 10), id="a minimum above the batch"),
        pytest.param(ROOMY, (5, 10, 10), (5, 10, 8, 10), id="more than the new minimum"),
    ],
)
def test_the_batch_comes_on_top_of_what_someone_else_adds(surge, sizes, expected):
    kept = arithmetic.with_others_sizes(surge_of(*surge), *sizes)
    assert kept == surge_of(*expected)
    raised = kept.size, max(kept.maximum, kept.raised_to), kept.raised_to
    assert arithmetic.with_others_sizes(kept, *raised) == kept
