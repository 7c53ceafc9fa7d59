"""What plan and status say, what they refuse, and the repair of drift."""

import json

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.cli.demos.queues import play
from phasegate.cli.session import CommandSession
from phasegate.runtime import clock
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.iam.queue_policies import statements
from phasegate.tasks.run.host import Host
from support.queues import (
    BY_PARAMETER,
    OWNER,
    RENAMED,
    SHARED,
    SPLIT,
    THING,
    document,
    emptied,
    holding,
    is_exact,
    live,
    naively,
    one_step,
    overwrite,
    policy,
    raw,
    shown,
    template,
    two_stacks,
    url,
)
from support.stacks import chain


def test_the_plan_shows_statements_and_phases_and_changes_nothing(site):
    naively(site, SHARED)
    one_step(site, SPLIT)
    since = clock.now()
    assert site.plan().steps["q"].phases == [
        "queue a: First -> First",
        "  before: Deny sqs:Old for *",
        "  after:  Deny sqs:Old for *",
        "queue b: First -> Second",
        "  before: Deny sqs:Old for *",
        "  after:  Deny sqs:New for *",
        "release: pin First with Retain, then drop First; the queues keep their policies",
        "adopt: create First, Second with Retain, along with all other changes; then unpin",
    ]
    assert site.operations(since=since) == site.calls("SetQueueAttributes") == []


def test_so_does_the_plan_of_a_rollback(site):
    naively(site, SHARED)
    one_step(site, SPLIT, queue_policies="detach-attach")
    site.deployed()
    plans = []
    site.rollback(confirm=plans.append)
    assert shown(plans[0]).splitlines() == [
        "queue a: First -> First",
        "  before: Deny sqs:Old for *",
        "  after:  Deny sqs:Old for *",
        "queue b: Second -> First",
        "  before: Deny sqs:New for *",
        "  after:  Deny sqs:Old for *",
        "release: pin First, Second with Retain, then drop First, Second; the queues keep their "
        "policies",
        "adopt: create First with Retain, along with all other changes; then unpin",
    ]


def test_the_plan_of_a_rollback_that_deletes_the_new_owner(site):
    site.blueprint({"owner": {"template": template("A", OWNER, Old=policy("Old", "A"))}})
    site.deployed()
    site.blueprint({"owner": {"template": OWNER}, "taker": holding("New", url(site, "a"))})
    site.deployed()
    plans = []
    site.rollback(confirm=plans.append)
    assert plans[0].steps["taker"].phases == [
        "queue a: New -> owner.Old",
        "  before: Deny sqs:New for *",
        "  after:  Deny sqs:Old for *",
        "release: pin New with Retain, then drop New; the queues keep their policies",
    ]
    assert "queue a: taker.New -> Old" in plans[0].steps["owner"].phases


def test_what_moves_no_queue_takes_one_update(site):
    naively(site, SHARED)
    one_step(site, template("ABC", First=policy("New", "A", "B", "C")))
    since = clock.now()
    assert shown(site.plan()) == ""
    site.deployed()
    assert (len(site.operations(since=since)), live(site, "abc")) == (1, ["New"] * 3)


def test_stacks_without_policies_cost_no_call(site):
    for version in "12":
        site.blueprint(chain(version))
        site.deployed()
    assert not {"GetQueueAttributes", "ListStackResources"} & {one.action for one in site.calls()}


def test_two_owners_are_refused_before_anything_exists(site):
    steps = two_stacks("giver", "side by side")
    steps["taker"] = holding("New", {"Fn::ImportValue": "queue-url"})
    site.blueprint(steps)
    with pytest.raises(InputError, match=r"queue a would have more than one owner: giver.Old"):
        site.deploy()
    assert site.operations() == []


def test_a_second_owner_that_the_plan_could_not_see_is_refused_in_its_turn(site):
    naively(site, OWNER, "outside")
    address = url(site, "a")
    relay = template(
        "",
        {"Outputs": {"Url": {"Value": {"Fn::GetAtt": ["Thing", "Value"]}}}},
        Thing=THING | {"Properties": {"Type": "String", "Value": address}},
        Old=policy("Old", address),
    )
    late = holding("New", "Url", BY_PARAMETER, parameters={"Url": "${{ steps.a.outputs.Url }}"})
    site.blueprint({"a": {"template": relay}, "b": late})
    assert "New writes to depends on a value that is not known" in shown(site.plan())
    assert "more than one owner" in site.deploy().message
    assert live(site, "a") == ["Old"]


SAM = {"Transform": "AWS::Serverless-2016-10-31"}


def subscriber(**more):
    through = {"QueueArn": {"Fn::GetAtt": ["A", "Arn"]}, "QueueUrl": {"Ref": "A"}, **more}
    event = {"Type": "SNS", "Properties": {"Topic": "t", "SqsSubscription": through}}
    code = {"InlineCode": "pass", "Handler": "index.go", "Runtime": "python3.13"}
    properties = code | {"Role": "arn:aws:iam::123456789012:role/work", "Events": {"E": event}}
    return {"Type": "AWS::Serverless::Function", "Properties": properties}


GENERATED = {"Worker": subscriber()}
NAMED = {"Worker": subscriber(QueuePolicyLogicalId="Mine")}
SAM_MOVES = {
    "function renamed": (GENERATED, {"Other": subscriber()}, "OtherEQueuePolicy, WorkerEQ"),
    "policy renamed": (GENERATED, NAMED, "Mine, WorkerEQueuePolicy"),
    "to a declared one": (GENERATED, {"Own": policy("New", "A")}, "WorkerEQueuePolicy"),
    "from a declared one": ({"Own": policy("Old", "A")}, GENERATED, "WorkerEQueuePolicy"),
}


@pytest.mark.parametrize("name", SAM_MOVES)
def test_the_move_of_a_policy_that_sam_generates_is_refused(site, name):
    before, after, names = SAM_MOVES[name]
    naively(site, template("A", SAM, **before))
    overwrite(site, "a", json.dumps(document("Old")))
    one_step(site, template("A", SAM, **after))
    since = clock.now()
    with pytest.raises(InputError, match=f"A Transform generates {names}"):
        site.deploy()
    assert (site.operations(since=since), live(site, "a")) == ([], ["Old"])


def test_declaring_what_sam_generated_under_its_own_id_is_no_move(site):
    naively(site, template("A", SAM, Worker=subscriber(QueuePolicyLogicalId="Mine")))
    overwrite(site, "a", json.dumps(document("Old")))
    one_step(site, template("A", SAM, Mine=policy("Old", "A")))
    [step] = site.plan().steps.values()
    assert (step.phases, step.refusals) == ([], [])


def test_a_policy_that_sam_generates_is_a_second_owner(site):
    one_step(site, template("A", SAM, Own=policy("Old", "A"), Worker=subscriber()))
    [step] = site.plan().steps.values()
    assert "q.WorkerEQueuePolicy, which a Transform generates" in step.refusals[0]
    assert "may be hidden by a Transform" in step.warnings[0]


def test_a_policy_that_may_have_moved_into_a_nested_stack_is_not_cleared(site):
    naively(site, OWNER, "outside")
    site.blueprint({"q": holding("Old", url(site, "a"))})
    site.deployed()
    s3 = site.box.client("s3")
    s3.create_bucket(Bucket="templates")
    inner = json.dumps(holding("New", url(site, "a"))["template"])
    s3.put_object(Bucket="templates", Key="inner.json", Body=inner)
    where = {"TemplateURL": "https://templates.s3.amazonaws.com/inner.json"}
    one_step(site, template("", Inner={"Type": "AWS::CloudFormation::Stack", "Properties": where}))
    assert "hidden by the nested stack Inner" in shown(site.plan())
    site.deployed()
    assert (emptied(site), live(site, "a")) == (set(), ["New"])
    assert "cannot be seen, so it was left in place" in site.said()


def topic_policy(word, topic):
    properties = {"Topics": [topic], "PolicyDocument": document(word)}
    return {"Type": "AWS::SNS::TopicPolicy", "Properties": properties}


def test_two_stacks_on_one_topic_show_the_statements_at_stake(site):
    arn = f"arn:aws:sns:us-east-1:{site.box.account}:alarms"
    site.blueprint({name: {"template": template("", P=topic_policy(name, arn))} for name in "ab"})
    [warning] = site.plan().steps["b"].warnings
    assert "topic alarms would have more than one owner" in warning
    assert "a.P (Deny sqs:a for *) and b.P (Deny sqs:b for *)" in warning


def test_a_move_of_a_topic_or_bucket_policy_gets_a_warning(site):
    def version(name):
        on_bucket = {"Bucket": {"Ref": "Files"}, "PolicyDocument": document("X")}
        policies = {
            f"{name}Topic": topic_policy("X", {"Ref": "News"}),
            f"{name}Bucket": {"Type": "AWS::S3::BucketPolicy", "Properties": on_bucket},
        }
        owned = {"News": {"Type": "AWS::SNS::Topic"}, "Files": {"Type": "AWS::S3::Bucket"}}
        return template("", **owned, **policies)

    naively(site, version("Old"))
    one_step(site, version("New"))
    topic, bucket = site.plan().steps["q"].warnings
    assert "moves from q.OldTopic to q.NewTopic" in topic
    assert "moves from q.OldBucket to q.NewBucket" in bucket and "import it" in bucket


def with_an_opaque_condition():
    """Only CloudFormation knows the value, so phasegate cannot write the document itself."""
    body = template(Thing=THING, Second=policy("New", "A", "B"))
    [statement] = body["Resources"]["Second"]["Properties"]["PolicyDocument"]["Statement"]
    statement["Condition"] = {"StringEquals": {"aws:x": {"Fn::GetAtt": ["Thing", "Value"]}}}
    return body


@pytest.mark.parametrize(
    ("body", "updates"), [(RENAMED, 0), (with_an_opaque_condition(), 4)], ids=["plain", "opaque"]
)
def test_status_finds_drift_and_deploy_repairs_it(site, body, updates):
    one_step(site, body)
    site.deployed()
    assert site.status().steps[0].warnings == [] and not site.plan().changes_something
    intended = json.loads(raw(site, "a"))["Statement"]
    overwrite(site, "a", "")
    overwrite(site, "b", json.dumps(document("Edited")))
    wiped, edited = site.status().steps[0].warnings
    assert "Queue a has no policy" in wiped and "Deny sqs:Edited for *" in edited
    assert "repair: give queue a" in shown(site.plan())
    since = clock.now()
    site.deployed()
    assert [json.loads(raw(site, queue))["Statement"] for queue in "ab"] == [intended] * 2
    assert (len(site.operations(since=since)), is_exact(site)) == (updates, True)
    assert not emptied(site, since)


def test_drift_that_the_plan_did_not_show_is_left_alone(site):
    naively(site, SHARED)
    one_step(site, template(Thing=THING, **SHARED["Resources"]))
    site.deployed(confirm=lambda plan: overwrite(site, "a", json.dumps(document("Edited"))))
    assert live(site) == ["Edited", "Old"]


def test_a_policy_set_by_hand_is_announced_and_comes_back_on_rollback(site):
    naively(site, template())
    overwrite(site, "a", json.dumps(document("Manual")))
    one_step(site, RENAMED)
    assert "a policy that no step owns" in shown(site.plan())
    site.deployed()
    plans = []
    assert site.rollback(confirm=plans.append).state == "rolled_back"
    assert (emptied(site), live(site)) == ({"b"}, ["Manual", None])
    assert [line for line in plans[0].steps["q"].phases if "after:" in line] == [
        "  after:  the policy that it had before the run",
        "  after:  no policy (it is cleared)",
    ]


def test_a_policy_that_its_author_retains_is_not_cleared(site):
    naively(site, template(First=policy("Old", "A", "B", DeletionPolicy="Retain")))
    one_step(site, template(Second=policy("New", "A")))
    site.deployed()
    assert (emptied(site), live(site)) == (set(), ["New", "Old"])


def test_a_policy_that_cannot_be_saved_does_not_move(site):
    naively(site, SHARED)
    site.scenario(faults=[{"kind": "denied", "action": "GetQueueAttributes"}])
    one_step(site, SPLIT)
    with pytest.raises(InputError, match="must be saved before it moves"):
        site.deploy()


def test_permissions_are_asked_for_only_where_there_are_queue_policies(site):
    place = {"partition": "aws", "account": "1", "region": "*"}
    site.blueprint(chain("1"))
    assert statements(load(site.path), "a", **place) == []
    site.blueprint(two_stacks("taker", "side by side"))
    [statement] = statements(load(site.path), "giver", **place)
    assert statement["Action"] == ["sqs:GetQueueAttributes", "sqs:SetQueueAttributes"]


def test_the_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PHASEGATE_HOME", str(tmp_path))
    assert play(CommandSession(Host(), Stop(), yes=True, as_json=True)) == 0
    told = json.loads(capsys.readouterr().out)
    assert told["naive"] == {
        "status": "UPDATE_COMPLETE",
        "without_policy": ["Refunds"],
        "clears": 1,
    }
    assert told["handover"] == {"status": "UPDATE_COMPLETE", "without_policy": [], "clears": 0}
