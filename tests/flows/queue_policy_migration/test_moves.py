"""Every kind of move: first the naive way, then by handover, judged by the call log."""

import json

import pytest

from phasegate.runtime import clock
from support.queues import (
    APART,
    BY_PARAMETER,
    ORDERS,
    OWNER,
    RENAMED,
    SHARED,
    SPLIT,
    SWAPPED,
    THING,
    deployed_text,
    emptied,
    holding,
    inline,
    is_exact,
    live,
    naively,
    one_step,
    policy,
    shown,
    template,
    two_stacks,
    url,
)
from support.virtual_site import VirtualSite


@pytest.fixture
def seeded_site(tmp_path, seed):
    with VirtualSite(tmp_path, seed=seed) as site:
        yield site


def test_the_naive_split_loses_under_some_seeds(tmp_path):
    ends = set()
    for seed in range(8):
        with VirtualSite(tmp_path, seed=seed) as site:
            naively(site, SHARED)
            assert naively(site, SPLIT) == "UPDATE_COMPLETE"
            ends.add(tuple(live(site)))
    assert ends == {("Old", "New"), ("Old", None)}


@pytest.mark.parametrize("seed", range(50))
def test_handover_keeps_the_split_protected_under_every_seed(seeded_site):
    site = seeded_site
    naively(site, SHARED)
    one_step(site, SPLIT)
    site.deployed()
    assert (emptied(site), live(site), is_exact(site)) == (set(), ["Old", "New"], True)


@pytest.mark.parametrize("seed", range(6))
def test_the_naive_rename_loses_under_every_seed(seeded_site):
    site = seeded_site
    naively(site, SHARED)
    assert (naively(site, RENAMED), live(site)) == ("UPDATE_COMPLETE", [None, None])


def conditional(choice):
    sections = {
        "Parameters": {"Use": {"Type": "String", "Default": choice}},
        "Conditions": {
            "Early": {"Fn::Equals": [{"Ref": "Use"}, "early"]},
            "Late": {"Fn::Not": [{"Condition": "Early"}]},
        },
    }
    return template(
        sections=sections,
        First=policy("Old", "A", "B", Condition="Early"),
        Second=policy("New", "A", "B", Condition="Late"),
    )


def looped(prefix, word):
    loop = ["Name", ["A", "B"], {prefix + "${Name}": policy(word, {"Ref": {"Fn::Sub": "${Name}"}})}]
    transform = {"Transform": "AWS::LanguageExtensions"}
    return template(sections=transform, **{"Fn::ForEach::Policies": loop})


def referred_to(name, word):
    outputs = {"Outputs": {"Id": {"Value": {"Fn::Sub": f"id-${{{name}}}"}}}}
    thing = THING | {"DependsOn": name}
    return template(sections=outputs, Thing=thing, **{name: policy(word, "A", "B")})


WITHIN_A_STACK = {
    "merge": (APART, template(First=policy("New", "A", "B")), ["New", "New"]),
    "rename": (SHARED, RENAMED, ["New", "New"]),
    "swap": (APART, SWAPPED, ["Other", "Old"]),
    "to inline": (SHARED, template(X=inline("X", "A"), Y=inline("Y", "B")), ["X", "Y"]),
    "from inline": (template(X=inline("X", "A"), Y=inline("Y", "B")), SHARED, ["Old", "Old"]),
    "inline swap": (
        template(X=inline("X", "A"), Y=inline("Y", "B")),
        template(X=inline("X", "B"), Y=inline("Y", "A")),
        ["Y", "X"],
    ),
    "same id, other type": (
        APART,
        template(First=inline("X", "A"), Second=policy("Other", "B")),
        ["X", "Other"],
    ),
    "conditions": (conditional("early"), conditional("late"), ["New", "New"]),
    "loops": (looped("Early", "Old"), looped("Late", "New"), ["New", "New"]),
    "referred to": (referred_to("First", "Old"), referred_to("Second", "New"), ["New", "New"]),
}


@pytest.mark.parametrize("name", WITHIN_A_STACK)
def test_moves_within_a_stack_and_their_rollbacks(site, name):
    before, after, expected = WITHIN_A_STACK[name]
    naively(site, before)
    started, first_text = live(site), deployed_text(site)
    one_step(site, after, capabilities=["CAPABILITY_AUTO_EXPAND"])
    site.deployed()
    assert (emptied(site), live(site), is_exact(site)) == (set(), expected, True)
    assert "warning" not in site.said()
    if name in ("merge", "same id, other type"):
        record = site.rollback()
        assert record.state == "rolled_back", record.message
        assert (emptied(site), live(site), deployed_text(site)) == (set(), started, first_text)


def spelled(site, how, word):
    address = url(site, "a")
    site.box.client("ssm").put_parameter(Name="/q", Value=address, Type="String", Overwrite=True)
    from_ssm = {"Parameters": {"Url": {"Type": "AWS::SSM::Parameter::Value<String>"}}}
    hidden = {"Parameters": {"Url": {"Type": "String", "NoEcho": True}}}
    return {
        "url": holding(word, address),
        "parameter": holding(word, "Url", BY_PARAMETER, parameters={"Url": address}),
        "import": holding(word, {"Fn::ImportValue": "queue-url"}),
        "ssm": holding(word, "Url", from_ssm, parameters={"Url": "/q"}),
        "hidden": holding(word, "Url", hidden, parameters={"Url": address}),
    }[how]


@pytest.mark.parametrize("ways", ["url parameter", "import ssm", "ssm url", "hidden hidden"])
def test_a_queue_is_recognised_however_it_is_spelled(site, ways):
    naively(site, OWNER, "outside")
    for how, word in zip(ways.split(), ("Old", "New"), strict=True):
        site.blueprint({"q": spelled(site, how, word)})
        plan = shown(site.plan()) if word == "New" else ""
        site.deployed()
    assert (emptied(site), live(site, "a"), is_exact(site)) == (set(), ["New"], True)
    assert ("is not known here" if "hidden" in ways else "queue a: Old -> New") in plan


@pytest.mark.parametrize("order", ORDERS)
def test_a_move_between_stacks_in_any_order_and_back(site, order):
    site.blueprint(two_stacks("giver", order))
    site.deployed()
    site.blueprint(two_stacks("taker", order))
    assert "queue a: giver.Old -> New" in shown(site.plan())
    site.deployed()
    assert (emptied(site), live(site, "a")) == (set(), ["New"])
    assert is_exact(site, "giver") and is_exact(site, "taker")
    assert site.rollback().state == "rolled_back"
    assert (emptied(site), live(site, "a")) == (set(), ["Old"])


def test_a_move_to_a_new_stack_whose_rollback_deletes_it(site):
    keeper = OWNER | {"Resources": OWNER["Resources"] | {"Old": policy("Old", "A")}}
    site.blueprint({"owner": {"template": keeper}})
    site.deployed()
    taker = holding("New", {"Fn::ImportValue": "queue-url"})
    site.blueprint({"owner": {"template": OWNER}, "taker": taker})
    site.deployed()
    assert (emptied(site), live(site, "a"), is_exact(site, "owner")) == (set(), ["New"], True)
    assert site.rollback().state == "rolled_back"
    assert (emptied(site), live(site, "a"), site.stack("taker")) == (set(), ["Old"], None)


def test_the_naive_move_between_stacks_loses_when_the_taker_goes_first(site):
    naively(site, OWNER, "owner")
    address = url(site, "a")
    naively(site, holding("Old", address)["template"], "giver")
    naively(site, holding("New", address)["template"], "taker")
    naively(site, holding(None, address)["template"], "giver")
    assert live(site, "a") == [None]


SUBSCRIPTION = {"Type": "AWS::SNS::Subscription", "Properties": {"Protocol": "sqs"}}
LEFT_WITHOUT_AN_OWNER = {
    "alone": (SHARED, template(First=policy("Old", "A")), ["Old", None], 1),
    "beside a move": (SHARED, template(Second=policy("New", "A")), ["New", None], 4),
    "after its subscription": (
        template(First=policy("Old", "A"), Second=policy("Old", "B"), Feed=SUBSCRIPTION),
        template(First=policy("Old", "A")),
        ["Old", None],
        3,
    ),
}


@pytest.mark.parametrize("name", LEFT_WITHOUT_AN_OWNER)
def test_only_a_queue_with_no_owner_is_cleared(site, name):
    before, after, expected, updates = LEFT_WITHOUT_AN_OWNER[name]
    naively(site, before)
    one_step(site, after)
    assert "no policy (it is cleared)" in shown(site.plan())
    since = clock.now()
    site.deployed()
    assert (emptied(site), live(site), is_exact(site)) == ({"b"}, expected, True)
    assert len(site.operations(since=since)) == updates
    gone = [
        m.time for m in site.box.timeline if (m.resource, m.what) == ("Feed", "DELETE_COMPLETE")
    ]
    assert all("b" in emptied(site, at) for at in gone) and bool(gone) == ("Feed" in str(before))


def test_other_changes_come_once_and_secrets_stay_put(site):
    def version(name, value):
        secret = {"Type": "String", "Value": {"Ref": "Token"}}
        body = template(
            sections={"Parameters": {"Token": {"Type": "String", "NoEcho": True, "Default": "-"}}},
            Thing=THING | {"Properties": {"Type": "String", "Value": value}},
            Keeper=THING | {"Properties": secret},
            **{name: policy(name, "A", "B")},
        )
        statement = body["Resources"][name]["Properties"]["PolicyDocument"]["Statement"][0]
        statement["Condition"] = {"StringEquals": {"sts:ExternalId": {"Ref": "Token"}}}
        return body

    naively(site, version("Old", "1"), Token="hunter2-hunter2")
    one_step(site, version("New", "2"), tags={"team": "mail"})
    plan, since = site.plan(), clock.now()
    site.deployed()

    kept = site.box.client("ssm").get_parameter(Name=site.physical_id("q", "Keeper"))
    assert (kept["Parameter"]["Value"], live(site)) == ("hunter2-hunter2", ["New", "New"])
    starts = [one.time for one in site.operations(since=since)]
    [changed] = [
        m.time for m in site.box.timeline if (m.resource, m.what) == ("Thing", "UPDATE_COMPLETE")
    ]
    assert len(starts) == 4 and starts[2] < changed < starts[3]
    stored = "".join(path.read_text() for path in site.home.rglob("*") if path.is_file())
    assert "hunter2" not in stored + site.said() + json.dumps(plan.document())


def test_text_outside_ascii_in_a_stack_that_another_tool_deployed(site):
    thing = THING | {"Properties": {"Type": "String", "Value": "Grüße"}}
    body = json.dumps(template(Thing=thing, **SHARED["Resources"]), ensure_ascii=False)
    site.cloudformation.create_stack(StackName="app-q", TemplateBody=body)
    after = json.dumps(template(Thing=thing, **SPLIT["Resources"]), ensure_ascii=False)
    one_step(site, site.write("q.json", after).name)
    site.deployed()
    changed = [m for m in site.box.timeline if (m.resource, m.what) == ("Thing", "UPDATE_COMPLETE")]
    assert (changed, live(site)) == ([], ["Old", "New"])


def test_split_and_rename_on_ministack(ministack_site):
    site = ministack_site
    naively(site, SHARED)
    for body, expected in (
        (SPLIT, ["Old", "New"]),
        (template(Third=policy("X", "A", "B")), ["X"] * 2),
    ):
        one_step(site, body)
        site.deployed()
        assert (live(site), is_exact(site)) == (expected, True)
    assert "warning" not in site.said()
    naively(site, RENAMED)
    assert live(site) == [None, None]
