"""What a command would do, as a value that can be shown, vetted and confirmed."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from phasegate.blueprints.cfn.update_policy import PolicyKind
from phasegate.blueprints.hazards.findings import Finding
from phasegate.tasks.bootstrap.generations import BootPlan
from phasegate.tasks.plan.remarks import Remarks
from phasegate.tasks.stacks.desired import Desired
from phasegate.tasks.stacks.diff import Change, ValueChange
from phasegate.tasks.state.journal import digest
from phasegate.tasks.state.records import titled

Action = Literal[
    "create",
    "recreate",
    "update",
    "may update",
    "unchanged",
    "checkpoint",
    "restore",
    "recover",
    "delete",
    "keep",
    "absent",
    "skip",
]
IDLE = ("unchanged", "checkpoint", "keep", "absent", "skip")


@dataclass(frozen=True)
class CapacityPlan:
    """The fewest instances of a group that serve, on each way that an update can take."""

    group: str
    # Its desired capacity now, and after the update.
    size: int
    size_after: int
    # Each is None where it depends on a value that is known only later.
    forward: int | None
    # When CloudFormation rolls the update back, and when phasegate goes back.
    cloudformation_back: int | None
    back: int | None


@dataclass(frozen=True)
class LaunchPlan:
    """A resource with generated bootstrap that launches new instances."""

    resource: str
    # The steps and resources that it configures after.
    after: list[str]
    # Whether it launches only once those are ready, and so does not boot beside them.
    delayed: bool


@dataclass(frozen=True)
class RollPlan:
    """A group whose instances are replaced."""

    group: str
    # phasegate's own batches, or the kind of UpdatePolicy.
    by: Literal["batches"] | PolicyKind
    instances: int
    # The size of each of phasegate's own batches.
    batches: list[int]
    # Under those, the most instances that run at once, counting those that drain.
    most_running: int | None = None


@dataclass(frozen=True)
class MigrationPlan:
    """Queues whose policies move. `release`, `adopt` and `detach` name policy resources."""

    strategy: str
    queues: list[str]
    release: list[str]
    adopt: list[str]
    detach: list[str]
    # The queues that have no policy for a while.
    exposed: list[str]


@dataclass
class StepPlan(Remarks):
    step: str
    stack: str
    region: str
    action: Action = "checkpoint"
    changes: list[Change] = field(default_factory=list)
    # The values that are known only once earlier steps have run.
    known_later: list[str] = field(default_factory=list)
    # The URLs of queues whose live policy will be made to match its template.
    repairs: list[str] = field(default_factory=list)
    gates: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    account: str = ""
    # Whether the environment stops using the stack, which stays for the others that use it.
    lets_go: bool = False
    capacity: list[CapacityPlan] = field(default_factory=list)
    # The stack's own values that change.
    parameters: list[ValueChange] = field(default_factory=list)
    outputs: list[ValueChange] = field(default_factory=list)
    tags: list[ValueChange] = field(default_factory=list)
    # What each of the three patterns will do.
    launches: list[LaunchPlan] = field(default_factory=list)
    rolls: list[RollPlan] = field(default_factory=list)
    migration: MigrationPlan | None = None

    @property
    def changes_something(self) -> bool:
        return self.action not in IDLE or self.has("phase") or self.lets_go

    @property
    def fingerprint(self) -> str:
        """A digest of what the step would do, without wording, paths or a group's live size."""
        effects: dict[str, Any] = {
            "place": [self.step, self.account, self.region, self.stack],
            "action": [self.action, self.lets_go],
            "changes": sorted(map(asdict, self.changes), key=lambda one: str(one["resource"])),
            "values": [
                list(map(asdict, one)) for one in (self.parameters, self.outputs, self.tags)
            ],
            "launches": list(map(asdict, self.launches)),
            "rolls": [[one.group, one.by] for one in self.rolls],
            "migration": [self.migration and asdict(self.migration), self.repairs],
        }
        phases = (one for one in self.remarks if one.kind == "phase")
        if actions := [one.subjects for one in phases if one.code == "action"]:
            effects["actions"] = actions
        return digest(json.dumps(effects, sort_keys=True))

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = asdict(self) | {"fingerprint": self.fingerprint}
        for entry, change in zip(document["changes"], self.changes, strict=True):
            entry["loses_data"] = change.loses_data
        return document | {
            "phases": self.phases,
            "notes": self.notes,
            "warnings": self.warnings,
            "irreversible": self.irreversible,
            "refusals": self.refusals,
        }


@dataclass
class Plan(Remarks):
    command: str
    blueprint: str
    steps: dict[str, StepPlan]
    # Such as `prod` or `env=prod`. Empty for a blueprint that has only one.
    environment: str = ""
    # The rest is for the engine, and is never shown: `desired` holds secrets.
    desired: dict[str, Desired] = field(default_factory=dict, repr=False)
    boots: dict[str, BootPlan] = field(default_factory=dict, repr=False)
    # The steps in which instances are expected to be replaced.
    rolling: set[str] = field(default_factory=set, repr=False)
    # In a rollback: the kept stacks that get new addresses, and those that cannot go back.
    readdressed: set[str] = field(default_factory=set, repr=False)
    overtaken: set[str] = field(default_factory=set, repr=False)
    # For each queue that is left to a stack outside the run, that stack's name.
    outside_heirs: dict[str, str] = field(default_factory=dict, repr=False)
    # The inputs that a saved plan must not hold.
    secret_inputs: set[str] = field(default_factory=set, repr=False)
    # By step, the parameters that are NoEcho, or are passed to one in a nested stack.
    hidden_parameters: dict[str, set[str]] = field(default_factory=dict, repr=False)
    # In a destroy: what each stack comes after, by the templates that are deployed.
    deployed_order: Mapping[str, Collection[str]] = field(default_factory=dict, repr=False)
    # The steps that are refused because AWS refused a read.
    unread: set[str] = field(default_factory=set, repr=False)

    @property
    def subject(self) -> str:
        return titled(self.blueprint, self.environment)

    @property
    def verb(self) -> str:
        return self.command.replace("rollback", "roll back")

    @property
    def changes_something(self) -> bool:
        return any(step.changes_something for step in self.steps.values())

    @property
    def refused(self) -> bool:
        return any(step.has("refusal") for step in self.steps.values())

    @property
    def blocked(self) -> bool:
        """Whether it is refused for something other than a lack of consent to lose data."""
        remarks = (one for step in self.steps.values() for one in step.remarks)
        return any(one.kind == "refusal" and one.code != "consent" for one in remarks)

    @property
    def fingerprint(self) -> str:
        """Two plans that would do the same have the same one, wherever they were made."""
        steps = sorted(one.fingerprint for one in self.steps.values() if one.changes_something)
        return digest(json.dumps([self.command, self.blueprint, self.environment, steps]))

    def document(self) -> dict[str, Any]:
        return {
            "command": self.command,
            "blueprint": self.blueprint,
            "environment": self.environment,
            "fingerprint": self.fingerprint,
            "changes_something": self.changes_something,
            "refused": self.refused,
            "notes": self.notes,
            "remarks": list(map(asdict, self.remarks)),
            "steps": [step.document() for step in self.steps.values()],
        }
