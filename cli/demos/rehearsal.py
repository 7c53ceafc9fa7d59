"""`phasegate demo rehearsal`: production in one region, and its recovery rehearsed in another."""

import shlex
import sys

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.cli.demos import EXAMPLES
from phasegate.cli.private_sandbox import private_sandbox
from phasegate.cli.session import CommandSession
from phasegate.flows.commands.deploy import deploy
from phasegate.flows.commands.rehearse import rehearse
from phasegate.sandbox import Sandbox

_EXAMPLE = EXAMPLES / "rehearsal"
_REGIONS = ("us-east-1", "eu-west-1")


def play(session: CommandSession) -> int:
    with private_sandbox(_EXAMPLE / "scenario.yaml") as private:
        _say(f"\nFirst, production in {_REGIONS[0]}.")
        record = session.run(deploy, load(_EXAMPLE), **private.choices)
        if not record.went_well("deploy"):
            return session.finish(record, "deploy")
        _say(f"\nNow suppose that the region is lost. How long does {_REGIONS[1]} take?")
        record = session.run(rehearse, load_with_rehearsal_inputs(_EXAMPLE), **private.choices)
        stacks = {region: _stacks(private.box, region) for region in _REGIONS}
        touched = sum(
            moment.region == _REGIONS[0] and moment.time >= record.started
            for moment in private.box.timeline
            if moment.kind == "operation"
        )
    _say("\nBy the sandbox's own account:")
    for region, names in stacks.items():
        _say(f"  stacks in {region}: {', '.join(names) or 'none'}")
    _say(f"  operations on production during the rehearsal: {touched}")
    _say(f"For the timeline: phasegate report {shlex.quote(str(_EXAMPLE))} --sandbox")
    return session.finish(record, "rehearse", stacks=stacks, production_operations=touched)


def _stacks(box: Sandbox, region: str) -> list[str]:
    listed = box.client("cloudformation", region).describe_stacks()["Stacks"]
    return sorted(stack["StackName"] for stack in listed)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
