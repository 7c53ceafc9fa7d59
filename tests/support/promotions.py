"""A blueprint with waves, and what each environment's stacks really hold."""

from functools import partial

from botocore.exceptions import ClientError

from phasegate.blueprints.language.release import load_release
from phasegate.flows.commands.promote import promote, undo
from phasegate.runtime import clock
from phasegate.runtime.threads import start_thread
from phasegate.simulator.processes import EngineProcess
from phasegate.tasks.promotions.promotion import Wishes
from phasegate.tasks.state.stores import FolderStore
from support.site import eventually
from support.stacks import value

HOUR = 3600
ALARM = "errors-${{ environment.name }}"
BAKE = {"bake": {"duration": "PT1H", "alarms": [ALARM]}}
VERSION = "${{ inputs.version }}"


class Waves:
    """Each wave is a mapping, or a list of environments. `places` has an account and a region."""

    def __init__(self, site, *waves, steps=None, places=None, own=None, **top):
        self.site, self.places = site, places or {}
        waves = [one if isinstance(one, dict) else {"environments": one} for one in waves]
        self.names = [name for wave in waves for name in wave["environments"]]
        environments = {name: dict((own or {}).get(name, {})) for name in self.names}
        for name, (account, region) in self.places.items():
            role = f"arn:aws:iam::{account}:role/deploy"
            environments[name] |= {"region": region, "role_arn": role}
        top = {"inputs": {"version": {"default": "1"}}, **top}
        site.blueprint(
            steps or {"a": value(VERSION)}, environments=environments, waves=waves, **top
        )
        for name in self.names:
            self.client(name, "cloudwatch").put_metric_alarm(
                AlarmName=f"errors-{name}",
                EvaluationPeriods=1,
                ComparisonOperator="GreaterThanThreshold",
            )

    def client(self, name, service):
        account, region = self.places.get(name, (None, "us-east-1"))
        return self.site.box.client(service, region, account)

    def deploy_all(self, version="1"):
        for name in self.names:
            self.site.deployed({"version": version}, name)
        return self

    def start(self, version, overrides=(), interruption=None, **choices):
        """A process in virtual time, with `outcome` and `kill()`."""
        release = load_release(self.site.path, {"version": version})
        return self._start(
            partial(promote, release, wishes=Wishes(overrides)), interruption, choices
        )

    def _start(self, engine, interruption, choices):
        site = self.site
        # A long lease is seldom renewed. On this machine it still ends with its holder.
        store, options = FolderStore(site.home), site.options(lease_seconds=3 * HOUR, **choices)
        process = EngineProcess(site.runtime, site.box, store, options, interruption=interruption)
        process.start(engine, "owner")
        return process

    def promote(self, version, overrides=(), **choices):
        return self.start(version, overrides, **choices).outcome.result()

    def promoted(self, version, overrides=(), **choices):
        record = self.promote(version, overrides, **choices)
        assert record.state == "succeeded", record.message
        return record

    def start_undo(self, interruption=None, **inputs):
        release = load_release(self.site.path, inputs, partial=True)
        return self._start(partial(undo, release), interruption, {})

    def undo(self, **inputs):
        return self.start_undo(**inputs).outcome.result()

    def version(self, name, step="a"):
        """What the stack's parameter in SSM holds. None if there is none."""
        try:
            found = self.client(name, "cloudformation").describe_stack_resource(
                StackName=f"app-{name}-{step}", LogicalResourceId="Thing"
            )
            thing = found["StackResourceDetail"].get("PhysicalResourceId", "none")
            return self.client(name, "ssm").get_parameter(Name=thing)["Parameter"]["Value"]
        except ClientError:
            return None

    def versions(self, step="a"):
        return [self.version(name, step) for name in self.names]

    def until(self, name, version):
        give_up_at = clock.now() + 200 * HOUR
        while self.version(name) != version:
            assert clock.now() < give_up_at, "it never happened"
            clock.sleep(5)
        eventually(lambda: not self.site.pending_change_sets())

    def alarm(self, name, state="ALARM"):
        self.client(name, "cloudwatch").set_alarm_state(
            AlarmName=f"errors-{name}", StateValue=state, StateReason="5 errors"
        )

    def alarm_once_it_has(self, name, version, after=600):
        def sound():
            self.until(name, version)
            clock.sleep(after)
            self.alarm(name)

        start_thread("alarm", sound)

    def changes(self, name, since=0.0):
        """When each operation on the environment's stacks began."""
        operations = (one for one in self.site.box.timeline if one.kind == "operation")
        own = (one.time for one in operations if one.stack.rpartition("-")[0] == f"app-{name}")
        return [time for time in own if time >= since]
