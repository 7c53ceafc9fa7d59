"""Reading today's value of what a template takes from outside itself."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.runtime.threads import new_lock
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.plan.inflows import Inflow
from phasegate.tasks.run.bulletins import Shared
from phasegate.tasks.run.step_run import StepRun


@dataclass
class InflowReader:
    """One plan's reads. A value is None if it is not there, and UNKNOWN if it cannot be read.

    A step's service role may be able to read what the caller cannot, so that is no refusal.
    """

    _values: dict[Shared, Any] = field(default_factory=dict)
    _exports: dict[tuple[str, str], dict[str, tuple[str, str]] | None] = field(default_factory=dict)
    _listing: Any = field(default_factory=new_lock)

    def value(self, step: StepRun, inflow: Inflow) -> Any:
        if inflow.shared not in self._values:
            value = UNKNOWN
            with suppress(AwsError):
                value = self._read(step, inflow)
            self._values[inflow.shared] = value
        return self._values[inflow.shared]

    def exports(self, step: StepRun) -> dict[str, tuple[str, str]] | None:
        """Each export in the step's region, with its stack's name and its value."""
        place = step.aws.account, step.aws.region
        with self._listing:
            if place not in self._exports:
                self._exports[place] = None
                with suppress(AwsError):
                    listed = step.aws.items("cloudformation", "list_exports", "Exports")
                    self._exports[place] = {
                        one["Name"]: (one["ExportingStackId"].split("/")[-2], one["Value"])
                        for one in listed
                    }
        return self._exports[place]

    def _read(self, step: StepRun, inflow: Inflow) -> Any:
        shared, wanted = inflow.shared, inflow.output
        if wanted:
            if (shared.account, shared.region) != (step.aws.account, step.aws.region):
                return UNKNOWN
            stack = step.stack.reader.describe(wanted.stack) if wanted.output else UNKNOWN
            return stack if stack in (None, UNKNOWN) else stack.outputs.get(wanted.output)
        if shared.kind == "export":
            exports = self.exports(step)
            return UNKNOWN if exports is None else exports.get(shared.name, (None, None))[1]
        # Not GetParameter: this is the call that CloudFormation needs to be allowed.
        found = step.aws.call("ssm", "get_parameters", Names=[inflow.written])["Parameters"]
        if not found:
            return None
        is_secure = found[0].get("Type") == "SecureString"
        return f"(version {found[0].get('Version')})" if is_secure else found[0]["Value"]
