"""Which generation each resource gets, with no cloud."""

from dataclasses import replace

import pytest

from phasegate.tasks.bootstrap.decision import ResourceFacts, Sources, decide, rollback_generation
from phasegate.tasks.bootstrap.generations import NO_GENERATION, Stamp
from phasegate.tasks.bootstrap.latch import MIXED, Latch, Variable
from phasegate.tasks.run.mode import Direction
from phasegate.tasks.stacks.diff import Change
from phasegate.tasks.state.notes import LatchNote

OPEN, CLOSED = Latch("open"), Latch("closed")
HOST, OTHER_HOST = Variable("value", "10.0.0.1", "source"), Variable("value", "10.0.0.2", "source")
WITH_HOST = Latch("open", {"HOST": HOST})


def resource(name="It", *, is_group, current="now", going_on_with=None, latch=OPEN, **facts):
    generation = going_on_with or current
    kept = Stamp(name, is_group, generation if is_group else current, current, pinned=not is_group)
    return ResourceFacts(kept, generation, latch, "fresh", **facts)


def group(name="It", **facts):
    return resource(name, is_group=True, **facts)


def instance(name="It", **facts):
    return resource(name, is_group=False, **facts)


def changes(**actions):
    return {name: Change(action, name, "Type") for name, action in actions.items()}


def waiting_for(*inside, **more):
    """A resource whose HOST is not known yet."""
    sources = {"HOST": Sources(frozenset(inside), **more)}
    return {"latch": WITH_HOST, "variables": {"HOST": None}, "sources": sources}


def summary(stamp):
    flags = ("launches", "opens", "pinned", "in_doubt", "has_old_scripts", "outdated", "unknown")
    return " ".join([stamp.generation, *(flag for flag in flags if getattr(stamp, flag))])


MOVED = {"latch": WITH_HOST, "variables": {"HOST": OTHER_HOST}}
HELD = Latch("open", {"HOST": replace(HOST, held="earlier")})
FORWARD = {
    "an unchanged group": (group(), {}, "now"),
    "a group with a new image": (group(relaunches=True), {}, "fresh launches opens"),
    "a group that is only resized": (group(), changes(It="modify"), "now"),
    "a group that is replaced": (group(), changes(It="replace"), "fresh launches opens"),
    "a group that is added": (group(is_deployed=False, latch=CLOSED), {}, "fresh launches opens"),
    "a group that gains bootstrap": (
        group(current=NO_GENERATION, latch=CLOSED),
        {},
        "fresh launches opens",
    ),
    "a group whose latch was never opened": (group(latch=CLOSED), {}, "now opens"),
    "a group whose value has moved": (group(**MOVED), {}, "fresh launches opens outdated"),
    "a group with mixed values": (
        group(latch=WITH_HOST.held_as(MIXED), variables={"HOST": HOST}),
        {},
        "fresh launches opens outdated",
    ),
    "a group that gains a variable": (
        group(variables={"HOST": HOST}),
        {},
        "fresh launches opens outdated",
    ),
    "upstream is sure to move": (
        group(**waiting_for(uses_other_steps=True, moves=True)),
        {},
        "fresh launches opens outdated",
    ),
    "upstream may move": (group(**waiting_for(uses_other_steps=True)), {}, "now unknown"),
    "a value in its stack is at rest": (group(**waiting_for("Db")), {}, "now"),
    "a value in its stack may move": (
        group(**waiting_for("Db")),
        changes(Db="modify"),
        "now unknown",
    ),
    "a value in its stack is replaced": (
        group(**waiting_for("Db")),
        changes(Db="replace"),
        "fresh launches opens outdated",
    ),
    "a value at rest had moved before": (
        instance(**waiting_for("Db") | {"latch": HELD}),
        {},
        "now pinned outdated",
    ),
    "an unchanged instance": (instance(), {}, "now pinned"),
    "an instance keeps its old scripts": (
        instance(has_other_scripts=True),
        {},
        "now pinned has_old_scripts",
    ),
    "an instance keeps its old value": (instance(**MOVED), {}, "now pinned outdated"),
    "an instance that gains bootstrap is not gated": (
        instance(current=NO_GENERATION, latch=CLOSED, has_other_scripts=True),
        {},
        "none pinned has_old_scripts",
    ),
    "an instance is replaced for its scripts": (
        instance(has_other_scripts=True, is_replaceable=True),
        {},
        "fresh launches opens",
    ),
    "an instance is replaced for its value": (
        instance(is_replaceable=True, **MOVED),
        {},
        "fresh launches opens outdated",
    ),
    "an instance is no longer replaceable": (
        instance(has_other_scripts=True, was_replaceable=True),
        {},
        "now pinned has_old_scripts",
    ),
    "CloudFormation replaces an instance": (
        instance(),
        changes(It="replace"),
        "fresh launches opens",
    ),
    "CloudFormation may replace an instance": (
        instance(),
        changes(It="may replace"),
        "now pinned in_doubt",
    ),
}
BACK = {
    "a group launches from its earlier latch": (
        group(going_on_with="earlier", relaunches=True),
        {},
        "earlier launches",
    ),
    "an earlier latch that was lost is opened": (
        group(going_on_with="earlier", relaunches=True, latch=CLOSED),
        {},
        "earlier launches opens",
    ),
    "a group goes back to having no bootstrap": (
        group(going_on_with=NO_GENERATION, relaunches=True, latch=CLOSED),
        {},
        "none launches",
    ),
    "a group's earlier values are dead": (
        group(going_on_with="earlier", **MOVED),
        {},
        "fresh launches opens outdated",
    ),
    "an instance is replaced from its earlier latch": (
        instance(going_on_with="earlier", is_replaceable=True, **MOVED),
        {},
        "earlier launches outdated",
    ),
    "an instance that the run kept has a dead value": (
        instance(is_replaceable=True, **MOVED),
        {},
        "fresh launches opens outdated",
    ),
    "taking its launch template away replaces an instance": (
        instance(going_on_with="earlier", was_replaceable=True),
        {},
        "earlier launches",
    ),
    "an instance must wait for something that is made anew": (
        instance(going_on_with="earlier", awaited_inside=frozenset({"Db"})),
        changes(It="replace", Db="replace"),
        "fresh launches opens",
    ),
}


@pytest.mark.parametrize(("facts", "changed", "expected"), FORWARD.values(), ids=FORWARD)
def test_forward(facts, changed, expected):
    assert summary(decide([facts], changed, Direction.FORWARD).stamps["It"]) == expected


@pytest.mark.parametrize(("facts", "changed", "expected"), BACK.values(), ids=BACK)
def test_back(facts, changed, expected):
    assert summary(decide([facts], changed, Direction.BACK).stamps["It"]) == expected


def test_replacing_one_instance_renews_all_that_use_its_address_in_turn():
    resources = [
        group("Web", **waiting_for("Api")),
        instance("Api", is_replaceable=True, **waiting_for("Db")),
        instance("Db", is_replaceable=True, has_other_scripts=True),
        group("Apart"),
    ]
    chosen = decide(resources, {}, Direction.FORWARD)
    assert [name for name, one in chosen.stamps.items() if one.launches] == ["Web", "Api", "Db"]
    assert chosen.renewing == {"Api", "Db"}


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        (None, "earlier"),
        (LatchNote(generation="now"), "earlier"),
        (LatchNote(generation="now", model="earlier"), "now"),
        (LatchNote(generation="never-deployed", model="earlier"), "earlier"),
    ],
)
def test_a_resumed_rollback_keeps_the_generation_that_it_made(note, expected):
    assert rollback_generation(Stamp("It", True, "now", "now", model="earlier"), note) == expected
