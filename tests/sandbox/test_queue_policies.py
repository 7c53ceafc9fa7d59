"""The ways in which CloudFormation loses a queue's policy."""

QUEUES = {name: {"Type": "AWS::SQS::Queue"} for name in ("A", "B")}
DOCUMENT = {"Statement": [{"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage"}]}


def policy(*queues, **attributes):
    properties = {"Queues": [{"Ref": name} for name in queues], "PolicyDocument": DOCUMENT}
    return {"Type": "AWS::SQS::QueuePolicy", "Properties": properties, **attributes}


def has_policy(aws, queue, stack="s"):
    url = aws.physical(queue, stack)
    found = aws.box.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])
    return "Attributes" in found


def split_survives(aws, seed, stack, **second):
    aws.play(seed=seed)
    aws.create(QUEUES | {"First": policy("A", "B")}, stack)
    split = {"First": policy("A"), "Second": policy("B", **second)}
    assert aws.update(QUEUES | split, stack) == "UPDATE_COMPLETE"
    return has_policy(aws, "B", stack)


def test_a_split_races_and_the_seed_picks_the_winner(aws):
    outcomes = [split_survives(aws, seed, f"s{seed}") for seed in range(6)]
    assert set(outcomes) == {True, False}
    assert [split_survives(aws, seed, f"again{seed}") for seed in range(6)] == outcomes
    assert split_survives(aws, outcomes.index(False), "ordered", DependsOn="First")


def test_a_rename_always_empties_the_queue(aws):
    aws.create(QUEUES | {"Old": policy("A")})
    assert aws.update(QUEUES | {"New": policy("A")}) == "UPDATE_COMPLETE"
    assert not has_policy(aws, "A")
    writes = [call for call in aws.box.calls if call.action == "SetQueueAttributes"]
    assert [bool(call.params["Attributes"]["Policy"]) for call in writes] == [True, True, False]
    assert {call.caller for call in writes} == {"cloudformation"}


def test_retain_keeps_the_policy(aws):
    aws.create(QUEUES | {"Old": policy("A")})
    aws.update(QUEUES | {"Old": policy("A", DeletionPolicy="Retain", Metadata={"Pinned": "yes"})})
    aws.update(QUEUES)
    assert has_policy(aws, "A")
    assert aws.moments(resource="Old")[-1].what == "DELETE_SKIPPED"
