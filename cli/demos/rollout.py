"""`phasegate demo rollout`: a good roll, then a bad image caught at the canary."""

import sys

from phasegate.blueprints.language.loader import load
from phasegate.cli.demos import EXAMPLES
from phasegate.cli.private_sandbox import private_sandbox
from phasegate.cli.session import CommandSession
from phasegate.flows.commands.deploy import deploy
from phasegate.sandbox import Sandbox

_EXAMPLE = EXAMPLES / "rollout"
_GOOD, _BAD = "ami-00000000000000e30", "ami-0bad0000000000000"


def play(session: CommandSession) -> int:
    """Exits with 0 if the bad image was caught, since that is what there is to show."""
    with private_sandbox(_EXAMPLE / "scenario.yaml") as private:
        _say("\nFirst, four web servers behind a load balancer.")
        first = session.run(deploy, load(_EXAMPLE), **private.choices)
        if not first.went_well("deploy"):
            return session.finish(first, "deploy")
        _say("\nNow a new image: one canary, then half of the group at a time.")
        good = session.run(deploy, load(_EXAMPLE, {"image": _GOOD}), **private.choices)
        if not good.went_well("deploy"):
            return session.finish(good, "deploy")
        _say("\nAnd now an image whose application does not start. This deploy should fail.")
        bad = session.run(deploy, load(_EXAMPLE, {"image": _BAD}), **private.choices)
        lowest, launched, running = _account(private.box, since=good.started)
    _say("\nBy the sandbox's own account:")
    _say(f"  fewest instances serving during both rolls: {lowest}")
    _say(f"  instances ever launched from the bad image: {launched}")
    _say(f"  running now: {len(running)} of {', '.join(sorted(set(running)))}")
    session.finish(bad, "deploy", lowest_serving=lowest, bad_launches=launched, running=running)
    return 0 if bad.state == "failed" and set(running) == {_GOOD} else 1


def _account(box: Sandbox, since: float) -> tuple[int, int, list[str]]:
    """The lowest serving capacity, the launches of the bad image, and the images now running."""
    timeline = box.timeline
    lowest = min(m.count or 0 for m in timeline if m.what == "serving" and m.time >= since)
    images = {m.physical_id: m.detail for m in timeline if m.what == "launch"}
    gone = {m.physical_id for m in timeline if m.what == "terminating"}
    running = [image for instance, image in images.items() if instance not in gone]
    return lowest, list(images.values()).count(_BAD), running


def _say(text: str) -> None:
    print(text, file=sys.stderr)
