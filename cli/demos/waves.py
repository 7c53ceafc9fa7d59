"""`phasegate demo waves`: a release that passes four waves, then one that an alarm sends back."""

from functools import partial
from typing import Any

from phasegate.blueprints.arns import account_in
from phasegate.blueprints.language.release import Release, load_release
from phasegate.cli.demos import EXAMPLES
from phasegate.cli.output import say_aside
from phasegate.cli.private_sandbox import private_sandbox
from phasegate.cli.session import CommandSession
from phasegate.flows.commands.promote import promote
from phasegate.runtime.threads import new_event, start_thread
from phasegate.sandbox import Sandbox
from phasegate.tasks.promotions.promotion import Wishes

_EXAMPLE = EXAMPLES / "waves"
_GOOD, _BAD = "1.0", "2.0"
# The bad version has errors only here.
_TROUBLED = "eu"
_EXPECTED = [_BAD, _BAD, _GOOD, _GOOD, _GOOD, _GOOD]


def play(session: CommandSession) -> int:
    """Exits with 0 if the third wave went back and the fourth was spared."""
    good, bad = (load_release(_EXAMPLE, {"version": one, "bake": "PT3S"}) for one in (_GOOD, _BAD))
    # The demo cannot wait for office hours in Dublin.
    engine = partial(promote, wishes=Wishes(overrides=["window"]))
    with private_sandbox(_EXAMPLE / "scenario.yaml") as private:
        say_aside(f"\nFirst, version {_GOOD} goes to six environments in four waves.")
        record = session.promote(engine, good, **private.choices)
        if not record.went_well("promote"):
            return session.finish(record, "promote")
        say_aside(f"\nNow {_BAD}, which sets off an alarm in {_TROUBLED}. It should go no further.")
        over = new_event()

        def watch() -> None:
            while not (over.wait(0.2) or _sound_alarm_if_bad(private.box, bad)):
                pass

        watcher = start_thread("alarm", watch)
        try:
            record = session.promote(engine, bad, **private.choices)
        finally:
            over.set()
            watcher.join()
        versions = {name: _version(private.box, bad, name) for name in bad.blueprints}
        last = {bad.blueprints[name].steps["service"].stack for name in bad.waves[-1]}
        operations = (one for one in private.box.timeline if one.kind == "operation")
        touched = sum(one.stack in last and one.time >= record.started for one in operations)
    say_aside("\nBy the sandbox's own account:")
    for name, version in versions.items():
        say_aside(f"  {name} has {version}")
    say_aside(f"  operations in the last wave during the second promotion: {touched}")
    session.finish(record, "promote", versions=versions, last_wave_operations=touched)
    return 0 if list(versions.values()) == _EXPECTED and not touched else 1


def _client(box: Sandbox, release: Release, environment: str, service: str) -> tuple[Any, str]:
    """A client in the environment, and the name of the stack there."""
    step = release.blueprints[environment].steps["service"]
    return box.client(service, step.region or "", account_in(step.role_arn)), step.stack


def _version(box: Sandbox, release: Release, environment: str) -> str:
    client, stack = _client(box, release, environment, "cloudformation")
    (found,) = client.describe_stacks(StackName=stack)["Stacks"]
    return str(found["Parameters"][0]["ParameterValue"])


def _sound_alarm_if_bad(box: Sandbox, release: Release) -> bool:
    if _version(box, release, _TROUBLED) != _BAD:
        return False
    client, _ = _client(box, release, _TROUBLED, "cloudwatch")
    (alarm,) = client.describe_alarms()["MetricAlarms"]
    client.set_alarm_state(AlarmName=alarm["AlarmName"], StateValue="ALARM", StateReason="3 errors")
    return True
