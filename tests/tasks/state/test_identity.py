"""Which recorded environment a claim stands for, with no cloud and no store."""

import pytest

from phasegate.tasks.state.environment_record import EnvironmentRecord
from phasegate.tasks.state.identity import Claim, is_successor, recognise
from phasegate.tasks.state.records import Identity, RunRecord

FILE = "shop/blueprint.yaml"
CALLER = {"account": "111111111111", "region": "us-east-1"}
PROD, STAGING = {"env": "prod"}, {"env": "staging"}


def places(stacks, scope="111111111111/us-east-1"):
    return sorted(f"{scope}/{name}" for name in stacks.split())


def by_default(named):
    """Here, a stack has its default name if that begins with `app-`."""
    return [place for place in named if "/app-" in place]


def claim(stacks, *, scope="111111111111/us-east-1", file=FILE, checkout="", given=None, **more):
    """`inputs` are those that name stacks, and `given` are the others."""
    own = {key: more.pop(key) for key in ("renamed_from", "declared") if key in more}
    identity, named = Identity(**{"blueprint": "app"} | CALLER | more), places(stacks, scope)
    inputs = identity.inputs | (given or {})
    defaults, path = frozenset(by_default(named)), f"{checkout}/{file}"
    return Claim(identity, inputs, frozenset(named), defaults, file, path, **own)


def record(stacks, *, key="it", current="", given=None, former_names=(), **identity):
    identity, named = Identity(**{"blueprint": "app"} | CALLER | identity), places(stacks)
    inputs = identity.inputs | (given or {})
    return EnvironmentRecord(
        key=key,
        identity=identity,
        former_names=list(former_names),
        file=FILE,
        path=f"/{FILE}",
        named=named,
        named_by_default=by_default(named),
        recent=[RunRecord(id="1", kind="deploy", blueprint="app", inputs=inputs, started=0)],
        current=current,
    )


THE_SAME = {
    "nothing has changed": (record("net web"), claim("net web")),
    "one file spells out another stack": (record("net web"), claim("net api")),
    "the file has moved": (record("net web"), claim("net web api", file="new/app.yaml")),
    "the file has moved, and a step with a default name is replaced": (
        record("net app-web"),
        claim("net app-api", file="new/app.yaml"),
    ),
    "an input that names no stack has changed": (
        record("net prod", inputs=PROD, given={"size": 2}),
        claim("net prod api", inputs=PROD, given={"size": 8}),
    ),
    "an input has become an environment": (
        record("net prod", inputs=PROD),
        claim("net api", name="prod", declared=("prod", "staging")),
    ),
    "a named environment has another stack in another build's folder": (
        record("net web", name="prod"),
        claim("net api", name="prod", file="build-2/blueprint.yaml"),
    ),
    "the blueprint is renamed": (record("net web"), claim("net web", blueprint="shop")),
    "the blueprint says that it is renamed, and has other stacks": (
        record("net web"),
        claim("net api", blueprint="shop", renamed_from="app"),
    ),
    "the blueprint has its former name again": (
        record("net web", blueprint="shop", former_names=["app"]),
        claim("net api"),
    ),
    "the environment is renamed": (
        record("net web", name="prod"),
        claim("net web", name="live", declared=("live", "staging")),
    ),
    "the input is renamed": (
        record("net prod", inputs=PROD),
        claim("net prod", inputs={"stage": "prod"}),
    ),
    "a new step's name is the first to use an input": (
        record("net", given=PROD),
        claim("net prod", inputs=PROD),
    ),
    "the last step whose name used an input has gone": (
        record("net prod", inputs=PROD),
        claim("net", given=PROD),
    ),
    "a new step is the first to use the caller's region": (
        record("net", region=""),
        claim("net web"),
    ),
}
ANOTHER = {
    "an input that names stacks differs": (
        record("net prod", inputs=PROD),
        claim("net staging", inputs=STAGING),
    ),
    "one value begins with the other": (
        record("net prod", inputs=PROD),
        claim("net prod-test", inputs={"env": "prod-test"}),
    ),
    "two inputs have swapped their values": (
        record("net a-b", inputs={"cell": "a", "zone": "b"}),
        claim("net b-a", inputs={"cell": "b", "zone": "a"}),
    ),
    "the name differs": (record("net prod", name="prod"), claim("net staging", name="staging")),
    "the name differs, and it has some of the stacks": (
        record("net prod", name="prod"),
        claim("net", name="staging"),
    ),
    "the blueprint lists both, and they have the same stacks": (
        record("net", name="prod"),
        claim("net", name="staging", declared=("prod", "staging")),
    ),
    "the caller's region differs": (record("net"), claim("net web", region="eu-west-1")),
    "the caller's account differs": (record("net"), claim("net web", account="222222222222")),
    "another blueprint has one stack more": (record("net"), claim("net web", blueprint="shop")),
    "another file spells out a stack of its own": (
        record("net prod"),
        claim("net staging", file="shop/staging.yaml"),
    ),
    "a folder of the same name elsewhere spells out a stack of its own": (
        record("net prod"),
        claim("net staging", checkout="staging"),
    ),
    "a new step's name uses an input that had another value": (
        record("net", given=STAGING),
        claim("net prod", inputs=PROD),
    ),
    "a step has gone, and the input that named it has another value": (
        record("net prod", inputs=PROD),
        claim("net", given=STAGING),
    ),
    "a step has come and one has gone, and other inputs name stacks": (
        record("net web", given=PROD),
        claim("net prod", inputs=PROD),
    ),
}


@pytest.mark.parametrize(("earlier", "today"), THE_SAME.values(), ids=THE_SAME)
def test_an_environment_is_recognised(earlier, today):
    assert recognise(today, [earlier]) is earlier


@pytest.mark.parametrize(("earlier", "today"), ANOTHER.values(), ids=ANOTHER)
def test_an_environment_is_not_taken_for_another(earlier, today):
    assert recognise(today, [earlier]) is None


CHOICES = {
    "no record": ([], None),
    "the same identity, before the same stacks": (
        [record("net", inputs=PROD), record("net prod", key="other", blueprint="shop")],
        "it",
    ),
    "the most stacks in common, before the latest run": (
        [
            record("net prod", inputs=PROD, current="1"),
            record("net", key="other", inputs=PROD, current="2"),
        ],
        "it",
    ),
    "the latest run of two with the same identity": (
        [
            record("net prod", inputs=PROD, current="2"),
            record("net prod", key="other", inputs=PROD, current="1"),
        ],
        "it",
    ),
    "the latest run of two with the same stacks": (
        [
            record("net prod", blueprint="shop", current="2"),
            record("net prod", key="other", blueprint="store", current="1"),
        ],
        "it",
    ),
    "the same stacks, before one that has grown": (
        [record("net prod", blueprint="shop"), record("net", key="other")],
        "it",
    ),
    "neither of two that may have grown": ([record("net"), record("prod", key="other")], None),
}


@pytest.mark.parametrize(("records", "key"), CHOICES.values(), ids=CHOICES)
def test_the_choice_among_records_does_not_depend_on_their_order(records, key):
    for ordered in (records, records[::-1]):
        found = recognise(claim("net prod", inputs=PROD), ordered)
        assert (found and found.key) == key


EUROPE = "111111111111/eu-west-1"
SUCCESSIONS = {
    "default names in the same region": (record("app-a"), claim("app-b"), True),
    "default names in another region": (record("app-a"), claim("app-b", scope=EUROPE), False),
    "names that a script may have written": (record("prod"), claim("staging"), False),
    "one such name among default ones": (record("app-a prod"), claim("app-b"), False),
    "the same input": (record("a-prod", inputs=PROD), claim("b-prod", inputs=PROD), True),
    "another input": (record("app-a", inputs=PROD), claim("app-b", inputs=STAGING), False),
    "the same name, in another region": (
        record("a", name="prod"),
        claim("b", name="prod", scope=EUROPE),
        True,
    ),
    "another name": (record("app-a", name="prod"), claim("app-b", name="staging"), False),
    "an input that has become a name": (record("a", inputs=PROD), claim("b", name="prod"), True),
    "a name where there was none": (record("app-a"), claim("app-b", name="prod"), False),
    "another file": (
        record("a", name="prod"),
        claim("b", name="prod", file="other/blueprint.yaml"),
        False,
    ),
    "a caller in another region": (
        record("a", name="prod"),
        claim("b", name="prod", region="eu-west-1"),
        False,
    ),
    "a caller in another account": (
        record("a", name="prod"),
        claim("b", name="prod", account="222222222222"),
        False,
    ),
    "a caller whose region no step uses any more": (
        record("a", name="prod"),
        claim("b", name="prod", region=""),
        True,
    ),
}


@pytest.mark.parametrize(("earlier", "today", "follows"), SUCCESSIONS.values(), ids=SUCCESSIONS)
def test_an_environment_whose_every_stack_has_changed(earlier, today, follows):
    assert is_successor(today, earlier) is follows
