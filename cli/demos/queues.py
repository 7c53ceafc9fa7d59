"""`phasegate demo queues`: a plain update loses a queue's policy, and a handover keeps it."""

import sys
from typing import Any

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.syntax.files import read_text
from phasegate.cli.demos import EXAMPLES
from phasegate.cli.private_sandbox import private_sandbox
from phasegate.cli.session import CommandSession
from phasegate.flows.commands.deploy import deploy
from phasegate.runtime import clock
from phasegate.sandbox import Sandbox

_EXAMPLE = EXAMPLES / "queues"
_QUEUES = ("Orders", "Refunds")


def play(session: CommandSession) -> int:
    blueprint = load(_EXAMPLE)
    stack = blueprint.steps["mail"].stack
    with private_sandbox(_EXAMPLE / "scenario.yaml") as private:
        box, region = private.box, private.choices["endpoint"].region
        cloudformation = box.client("cloudformation", region)
        _say("\nTwo queues share a policy, and Refunds is to get its own. First, a plain update.")
        for name in ("naive", stack):
            _send(cloudformation, "create", name, "shared.yaml")
        since = clock.now()
        _send(cloudformation, "update", "naive", "split.yaml")
        naive = _outcome(box, region, "naive", since)

        _say("\nNow the same change to a copy of that stack, with phasegate.")
        since = clock.now()
        record = session.run(deploy, blueprint, **private.choices)
        handover = _outcome(box, region, stack, since)
    return session.finish(record, "deploy", naive=naive, handover=handover)


def _send(cloudformation: Any, verb: str, stack: str, file: str) -> None:
    act = getattr(cloudformation, f"{verb}_stack")
    act(StackName=stack, TemplateBody=read_text(_EXAMPLE / file))
    waiter = cloudformation.get_waiter(f"stack_{verb}_complete")
    waiter.wait(StackName=stack, WaiterConfig={"Delay": 0.1, "MaxAttempts": 1200})


def _outcome(box: Sandbox, region: str, stack: str, since: float) -> dict[str, Any]:
    cloudformation, sqs = box.client("cloudformation", region), box.client("sqs", region)
    status = cloudformation.describe_stacks(StackName=stack)["Stacks"][0]["StackStatus"]
    listed = cloudformation.list_stack_resources(StackName=stack)["StackResourceSummaries"]
    names = {one["PhysicalResourceId"]: one["LogicalResourceId"] for one in listed}
    queues = {url: name for url, name in names.items() if name in _QUEUES}

    _say("\nBy the sandbox's own account:")
    clears = 0
    for call in box.calls:
        if call.action == "SetQueueAttributes" and call.time >= since:
            emptied = not call.params["Attributes"]["Policy"]
            clears += emptied
            deed = "CLEARED" if emptied else "written"
            _say(f"  {call.time - since:4.1f}s  policy of {queues[call.params['QueueUrl']]} {deed}")
    replies = {
        name: sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["Policy"])
        for url, name in queues.items()
    }
    bare = [
        name for name, reply in replies.items() if not reply.get("Attributes", {}).get("Policy")
    ]
    verdict = f"{' and '.join(bare)} has NO POLICY" if bare else "both queues have their policies"
    _say(f"  The stack is {status}, and {verdict}.")
    return {"status": status, "without_policy": bare, "clears": clears}


def _say(text: str) -> None:
    print(text, file=sys.stderr)
