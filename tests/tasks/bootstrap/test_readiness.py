"""When a resource counts as ready for the instances that configure after it, with no cloud."""

import pytest

from phasegate.blueprints.language.roll_owner import RollOwner
from phasegate.blueprints.language.rollout import Rollout
from phasegate.tasks.bootstrap.generations import Stamp
from phasegate.tasks.bootstrap.readiness import Awaited, Readiness, judge
from phasegate.tasks.run.bulletins import BootProgress

READY, WAITING, ASK = Readiness.READY, Readiness.WAITING, Readiness.ASK_INSTANCES
IT = frozenset({"It"})
KEPT = {"It": Stamp("It", True, "g1")}
LAUNCHING = {"It": Stamp("It", True, "g2", launches=True, opens=True)}
ROLLED, SAME_STACK = {"owner": RollOwner(None, Rollout())}, {"is_in_waiters_stack": True}

CASES = {
    "its step has not begun": ({}, {}, WAITING),
    "the change touches it": ({"touched": IT}, {}, WAITING),
    "the change leaves it alone": ({"touched": frozenset({"Other"})}, {}, READY),
    "CloudFormation has completed it": ({"touched": IT, "completed": IT}, {}, READY),
    "its step has finished": ({"finished": True}, ROLLED, READY),
    "it is itself waiting": ({"finished": True, "waiting": IT}, {}, WAITING),
    "it will be changed again": ({"finished": True, "changing_again": IT}, {}, WAITING),
    "waiting for that would deadlock two steps": (
        {"completed": IT, "changing_again": IT},
        {"waits_for_waiter": True},
        READY,
    ),
    "waiting for that would deadlock its stack": ({"changing_again": IT}, SAME_STACK, READY),
    "its own stack does the ordering": ({}, SAME_STACK, READY),
    "a roll with no bootstrap is still to come": ({"completed": IT}, ROLLED, WAITING),
    "that roll comes after the waiter": ({}, ROLLED | SAME_STACK, READY),
    "a complete group is still being rolled": ({"completed": IT, "stamps": LAUNCHING}, ROLLED, ASK),
    "a group that launches nothing": ({"touched": frozenset(), "stamps": KEPT}, ROLLED, READY),
    "a resumed roll looks like no change": (
        {"touched": frozenset(), "stamps": KEPT},
        ROLLED | {"noted_generation": "g1"},
        ASK,
    ),
    "an instance refresh waits for no signal": (
        {"completed": IT, "stamps": LAUNCHING},
        {"owner": RollOwner("refresh")},
        ASK,
    ),
    "a rolling update does": (
        {"completed": IT, "stamps": LAUNCHING},
        {"owner": RollOwner("rolling")},
        READY,
    ),
    "a new stack has nothing to roll": (
        {"completed": IT, "stamps": LAUNCHING},
        ROLLED | {"is_new": True},
        READY,
    ),
}


@pytest.mark.parametrize(("progress", "facts", "expected"), CASES.values(), ids=CASES)
def test_judge(progress, facts, expected):
    others = {key: fact for key, fact in facts.items() if key != "owner"}
    published = BootProgress({"It": facts.get("owner", RollOwner())}, **progress)
    assert judge(Awaited("It", published, **others)) is expected
