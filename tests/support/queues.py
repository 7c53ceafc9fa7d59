"""Templates with queue policies, and what the cloud says became of them."""

import json

from support.site import eventually


def document(word):
    """Its one action names it."""
    return {"Statement": [{"Effect": "Deny", "Principal": "*", "Action": [f"sqs:{word}"]}]}


def _address(queue):
    return {"Ref": queue} if isinstance(queue, str) and "/" not in queue else queue


def policy(word, *queues, **more):
    properties = {"Queues": list(map(_address, queues)), "PolicyDocument": document(word)}
    return {"Type": "AWS::SQS::QueuePolicy", "Properties": properties, **more}


def inline(word, queue):
    properties = {"Queue": _address(queue), "PolicyDocument": document(word)}
    return {"Type": "AWS::SQS::QueueInlinePolicy", "Properties": properties}


def template(queues="AB", sections=None, **resources):
    """The queues A and B are called a and b."""
    own = {q: {"Type": "AWS::SQS::Queue", "Properties": {"QueueName": q.lower()}} for q in queues}
    return {**(sections or {}), "Resources": own | resources}


THING = {"Type": "AWS::SSM::Parameter", "Properties": {"Type": "String", "Value": "x"}}


def opaque(word, *queues):
    """Its word is the Value of the resource so named, which only CloudFormation can look up."""
    resource = policy(word, *queues)
    [statement] = resource["Properties"]["PolicyDocument"]["Statement"]
    statement["Action"] = [{"Fn::GetAtt": [f"{word}Word", "Value"]}]
    source = THING | {"Properties": {"Type": "String", "Value": f"sqs:{word}"}}
    return {word: resource, f"{word}Word": source}


def breaking(resource, during, **more):
    return {"kind": "resource", "resource": resource, "during": during, "count": 1, **more}


SHARED = template(First=policy("Old", "A", "B"))
SPLIT = template(First=policy("Old", "A"), Second=policy("New", "B"))
RENAMED = template(Second=policy("New", "A", "B"))


def one_step(site, body, **step):
    site.blueprint({"q": {"template": body, **step}})


def naively(site, body, step="q", **parameters):
    """One plain create or update. Returns the status that it ends in."""
    act = site.cloudformation.update_stack if site.stack(step) else site.cloudformation.create_stack
    listed = [{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()]
    act(
        StackName=f"app-{step}",
        TemplateBody=json.dumps(body),
        Parameters=listed,
        Capabilities=["CAPABILITY_AUTO_EXPAND"],
    )
    return eventually(lambda: "PROGRESS" not in (status := site.state_of(step)) and status)


def url(site, name):
    return site.box.client("sqs").get_queue_url(QueueName=name)["QueueUrl"]


def raw(site, name):
    sqs = site.box.client("sqs")
    reply = sqs.get_queue_attributes(QueueUrl=url(site, name), AttributeNames=["Policy"])
    return reply.get("Attributes", {}).get("Policy")


def live(site, names="ab"):
    """The word of each queue's policy, or None."""

    def word(text):
        return text and json.loads(text)["Statement"][0]["Action"][0].removeprefix("sqs:")

    return [word(raw(site, name)) or None for name in names]


def overwrite(site, name, text):
    site.box.client("sqs").set_queue_attributes(
        QueueUrl=url(site, name), Attributes={"Policy": text}
    )


def emptied(site, since=0.0):
    """The queues whose policy anyone has cleared, by the sandbox's call log."""
    return {
        call.params["QueueUrl"].rpartition("/")[2]
        for call in site.box.calls
        if call.action == "SetQueueAttributes" and call.time >= since
        if call.params["Attributes"].get("Policy") == ""
    }


def deployed_text(site, step="q"):
    reply = site.cloudformation.get_template(StackName=f"app-{step}", TemplateStage="Original")
    body = reply["TemplateBody"]
    return body if isinstance(body, str) else json.dumps(body)


def is_exact(site, step="q"):
    return deployed_text(site, step) == (site.folder / f"{step}.yaml").read_text()


def shown(plan):
    lines = (one.phases + one.warnings + one.refusals for one in plan.steps.values())
    return "\n".join(line for group in lines for line in group)


APART = template(First=policy("Old", "A"), Second=policy("Other", "B"))
SWAPPED = template(First=policy("Old", "B"), Second=policy("Other", "A"))


OWNER = template(
    "A", {"Outputs": {"Url": {"Value": {"Ref": "A"}, "Export": {"Name": "queue-url"}}}}
)
BY_PARAMETER = {"Parameters": {"Url": {"Type": "String"}}}


def holding(word, queue, sections=None, **step):
    resources = {word: policy(word, queue)} if word else {"Thing": THING}
    return {"template": template("", sections, **resources), **step}


def two_stacks(holder, order, **step):
    """The policy of `owner`'s queue lives in `giver` or in `taker`."""
    steps = {"owner": {"template": OWNER}}
    for name, word in (("giver", "Old"), ("taker", "New")):
        parameters = {"Url": "${{ steps.owner.outputs.Url }}"}
        after = [order.split()[0]] if order.endswith(f"then {name}") else []
        mine = word if name == holder else None
        steps[name] = holding(mine, "Url", BY_PARAMETER, parameters=parameters, after=after, **step)
    return steps


ORDERS = ["giver then taker", "taker then giver", "side by side"]
