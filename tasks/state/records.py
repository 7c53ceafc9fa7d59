"""What the journal holds. These are stored, so every later release must read them whole."""

import json
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from phasegate.blueprints.problems import InputError, Problem

FORMAT = 2
# Stands for a revision that the run never saw, because another operation followed its own.
OVERTAKEN = "overtaken"
# The run's id follows this in every request token and in every change set's name.
TOKEN_PREFIX = "phasegate-"
# The message of a step that had no stack to delete.
NO_STACK = "no stack"
# The command that takes a promotion back.
UNDO = "promote-undo"

RunKind = Literal["deploy", "destroy", "recover", "rehearse", "promote"]
RunState = Literal[
    "planning",
    "running",
    "succeeded",
    "failed",
    "stopped",
    "rolling_back",
    "rolled_back",
    "rollback_failed",
]
StepState = Literal[
    "pending",
    "running",
    "ready",
    "failed",
    "halted",
    "stopped",
    "restored",
    "deleted",
    "kept",
    "skipped",
]


class Record(BaseModel):
    # Fields that a later release adds within this format survive being read and written back.
    model_config = ConfigDict(extra="allow", defer_build=True)


class Span(Record):
    """A stretch of a step's time: stack, action, gate, boot, wait, configure, batch or phase."""

    kind: str
    label: str
    start: float
    end: float | None = None
    outcome: str = ""
    # What a gate last saw, or the last lines that an action printed.
    output: str = ""
    # Who answered an approval.
    by: str = ""


class Sample(Record):
    """A measurement, such as a group's serving capacity."""

    series: str
    time: float
    value: float
    # Until when it was watched and seen to hold. Earlier releases did not record that.
    until: float | None = None


class Fleet(Record):
    """How an Auto Scaling group stood when the run last looked at it."""

    group: str
    time: float
    size: int
    serving: int
    instances: int
    # How many of those are not on the version that the group launches.
    outdated: int
    # Which version that is. Empty unless the run has changed it, or tried to.
    launches: Literal["new", "old", ""] = ""
    suspended: list[str] = Field(default_factory=list)


class Evidence(Record):
    """What was found out about an instance that failed, with secrets masked."""

    # The logical id of the instance or of its group.
    resource: str
    # Empty if the launch itself failed.
    instance: str = ""
    time: float
    # What was wrong with it, such as "signalled FAILURE".
    finding: str
    # Whether the roll went on without it.
    tolerated: bool = False
    # Its bootstrap script's own reason, or else EC2's for stopping it.
    reason: str = ""
    # What its load balancers said, and its latest scaling activity.
    health: list[str] = Field(default_factory=list)
    activity: str = ""
    # The end of its console's output, and the last lines of its script in that.
    console: list[str] = Field(default_factory=list)
    script: list[str] = Field(default_factory=list)
    # What could not be collected, and why.
    gaps: list[str] = Field(default_factory=list)
    # Whether `keep_failed` left it running.
    kept: bool = False

    @property
    def headline(self) -> str:
        subject = " of ".join(filter(None, [self.instance, self.resource]))
        return ": ".join(filter(None, [f"{subject} {self.finding}", self.reason])).rstrip(".") + "."


class Remark(Record):
    time: float
    kind: str
    step: str
    text: str


class Identity(Record):
    """What tells one environment from the others. `state.identity` compares them."""

    blueprint: str
    # Its key under `environments`, if the blueprint has those.
    name: str = ""
    # The inputs that its stacks' names, regions and roles use.
    inputs: dict[str, str] = Field(default_factory=dict)
    # The caller's own, each only if some step has no other.
    account: str = ""
    region: str = ""

    @property
    def label(self) -> str:
        """Such as `prod`, or `env=prod`. Empty for a blueprint that has only one environment."""
        pairs = (f"{key}={value}" for key, value in self.inputs.items() if value != self.name)
        return ", ".join(filter(None, [self.name, *pairs]))

    @property
    def values(self) -> list[str]:
        """They stay the same when `-i env=prod` becomes `--env prod`."""
        return sorted({self.name, *self.inputs.values()} - {""})

    def __str__(self) -> str:
        return titled(self.blueprint, self.label)


def titled(blueprint: str, environment: str) -> str:
    return f"{blueprint} ({environment})" if environment else blueprint


class AppliedStep(Record):
    """A step as a deploy applied it. `run.applied_steps` writes and reads this."""

    step: str = ""
    # The blueprint's keys that a rollback or a deletion needs, with no secret among them. Format 1
    # recorded none.
    spec: dict[str, Any]
    # What the expressions in those keys were evaluated with.
    inputs: dict[str, Any] = Field(default_factory=dict)
    environment: str = ""
    # The place of each step that it came after, by the name which that step had.
    upstream: dict[str, str] = Field(default_factory=dict)


class Imprint(Record):
    """One state of a stack, by which a later change of someone else's shows."""

    # A digest of the template, as CloudFormation returns it.
    template: str
    # Without the secret ones.
    parameters: dict[str, str]
    tags: dict[str, str]


class Secrecy(Record):
    """The names of a stack's parameters and outputs whose values hold a secret."""

    parameters: list[str] = Field(default_factory=list)
    outputs: list[str] = Field(default_factory=list)

    def __or__(self, other: "Secrecy") -> "Secrecy":
        return Secrecy(
            parameters=sorted({*self.parameters, *other.parameters}),
            outputs=sorted({*self.outputs, *other.outputs}),
        )


class Snapshot(Record):
    """A stack as it was before the run first changed it."""

    # The key under which the journal keeps the template's text.
    template: str
    # None where the value is secret.
    parameters: dict[str, str | None]
    tags: dict[str, str]
    capabilities: list[str]
    service_role: str | None
    outputs: dict[str, str]
    # The physical ids that other steps use, as `Resource.id`.
    ids: dict[str, str] = Field(default_factory=dict)
    # None if phasegate has no record of deploying that state.
    applied: AppliedStep | None = None


class LookupRecord(Record):
    """What a lookup gave, or a template in S3 held, when the run read it."""

    name: str
    source: str
    value: str


class Operation(Record):
    """A stack operation, written down before it is asked for."""

    kind: Literal["CREATE", "UPDATE", "DELETE", "UPDATE_ROLLBACK"]
    token: str
    stack_id: str
    # The stack's revision before the operation. A later read that still shows it is stale.
    revision: str
    started: float
    change_set_id: str = ""
    # A digest of the template, parameters and tags that it sends.
    aim: str = ""
    # The key under which the journal keeps the template's text.
    template: str = ""
    # The resources that it replaces or deletes.
    replaces: list[str] = Field(default_factory=list)
    # Whether a rollback or a recovery asked for it.
    restoring: bool = False
    # The stack's status at its end. Empty until the run has seen that.
    outcome: str = ""
    # What the stack's own record says once the operation has succeeded.
    applied: AppliedStep | None = None
    secrecy: Secrecy = Field(default_factory=Secrecy)

    def is_of(self, run_id: str) -> bool:
        return self.token.startswith(f"{TOKEN_PREFIX}{run_id}-")

    @property
    def succeeded(self) -> bool:
        return self.outcome == f"{self.kind}_COMPLETE"


class StepRecord(Record):
    format: int = FORMAT
    name: str
    stack: str = ""
    account: str = ""
    region: str = ""
    role_arn: str | None = None
    upstream: list[str] = Field(default_factory=list)
    state: StepState = "pending"
    message: str = ""
    started: float | None = None
    finished: float | None = None
    outputs: dict[str, str] = Field(default_factory=dict)
    lookups: list[LookupRecord] = Field(default_factory=list)
    spans: list[Span] = Field(default_factory=list)
    samples: list[Sample] = Field(default_factory=list)
    fleets: list[Fleet] = Field(default_factory=list)
    evidence: list[Evidence] = Field(default_factory=list)
    # The id of the stack that the run changed. Another stack may have the same name by now.
    stack_id: str = ""
    created: bool = False
    # Whether the run deletes the stack, because the blueprint no longer names it.
    pruned: bool = False
    # Whether an action with an `undo` or a `once_per` has succeeded in the run.
    has_acted: bool = False
    applied: AppliedStep | None = None
    before: Snapshot | None = None
    # Whether the step, or CloudFormation, has put the stack back as it was after a failure.
    is_back: bool = False
    # When a rollback began and ended its work on the step.
    undo_started: float | None = None
    undo_finished: float | None = None
    # The last one that the run began, or that it found in flight and took over.
    operation: Operation | None = None
    # The states in which the run's last operation can have left the stack: done, and undone.
    left_as: list[Imprint] = Field(default_factory=list)
    # What someone else changed between two of the run's operations, in words.
    overtaken_by: list[str] = Field(default_factory=list)
    replaced: list[str] = Field(default_factory=list)
    # The stack's outputs and physical ids just before a rollback that may change them again.
    superseded: dict[str, str] = Field(default_factory=dict)
    # The stack's revision after the run's last operation on it, or OVERTAKEN.
    left_at: str = ""
    # What each pattern needs in order to resume. Read and write it through `state.notes`.
    notes: dict[str, Any] = Field(default_factory=dict)

    @property
    def place(self) -> str:
        return f"{self.account}/{self.region}/{self.stack}"

    @property
    def changed(self) -> bool:
        return self.created or self.before is not None

    @property
    def is_still_changed(self) -> bool:
        return (self.changed and not self.is_back) or self.has_acted

    @property
    def shown_state(self) -> str:
        """A stack that was never there is recorded as `deleted` too."""
        return "absent" if self.state == "deleted" and self.message == NO_STACK else self.state

    @property
    def concerns_a_rollback(self) -> bool:
        return self.changed or self.pruned or self.has_acted

    @property
    def in_flight(self) -> bool:
        """Whether the run has written down a stack operation, and has not seen it end."""
        return self.operation is not None and not self.operation.outcome


class Rollback(Record):
    """The `rollback` command's part in a deploy's record."""

    actor: str
    started: float
    # How the deploy stood before it.
    deploy_state: RunState
    deploy_finished: float | None


class RunRecord(Record):
    """One run. A run that is resumed, or rolled back later, keeps its record."""

    format: int = FORMAT
    id: str
    kind: RunKind
    blueprint: str
    inputs: dict[str, Any] = Field(default_factory=dict)
    fingerprint: str = ""
    # None for a run that began in format 1.
    environment: Identity | None = None
    # `account/region/name`.
    stacks: list[str] = Field(default_factory=list)
    actor: str = ""
    state: RunState = "planning"
    message: str = ""
    started: float
    finished: float | None = None
    attempts: int = 1
    rollback: Rollback | None = None
    # The address of its last flow run in Prefect's UI, if that has one.
    link: str = ""
    remarks: list[Remark] = Field(default_factory=list)
    notes: dict[str, Any] = Field(default_factory=dict)
    # Each step is stored in a file of its own, so that a write does not grow with the blueprint.
    steps: list[StepRecord] = Field(default_factory=list)

    @property
    def unfinished(self) -> bool:
        return self.state in ("planning", "running", "stopped", "rolling_back")

    @property
    def subject(self) -> str:
        return str(self.environment or self.blueprint)

    @property
    def can_be_undone(self) -> bool:
        """Whether it is a deploy that has left a rollback something to do. It needs its steps."""
        return self.kind == "deploy" and any(
            step.concerns_a_rollback or (step.notes and self.unfinished) for step in self.steps
        )

    @property
    def outputs(self) -> dict[str, dict[str, str]]:
        return {step.name: step.outputs for step in self.steps if step.outputs}

    def stands_since(self, moment: float) -> bool:
        """Whether it is a deploy that was at work after that moment, and is not rolled back."""
        stands = self.kind == "deploy" and self.state not in ("planning", "rolled_back")
        return stands and (self.finished or self.started) > moment

    def shown_state(self, *, alive: bool) -> str:
        """A killed run's record still says running, so it reads "interrupted"."""
        killed = self.unfinished and not self.finished and not alive
        return "interrupted" if killed else self.state.replace("_", " ")

    def went_well(self, command: str) -> bool:
        return self.state == ("rolled_back" if command in ("rollback", UNDO) else "succeeded")

    def critical_path(self) -> list[StepRecord]:
        """The chain of steps, each waiting for the one before, that ended last."""
        ended = {step.name: step for step in self.steps if step.finished}
        path: list[StepRecord] = []
        candidates = list(ended.values())
        while candidates:
            last = max(candidates, key=lambda step: step.finished or 0)
            path.append(last)
            del ended[last.name]
            candidates = [ended[name] for name in last.upstream if name in ended]
        return path[::-1]


R = TypeVar("R", bound=Record)


def decode(kind: type[R], data: bytes, where: str) -> R:
    """Read a stored record, refusing one that is damaged or from a later format."""
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            message = f"It is in format {document['format']}, and this phasegate reads {FORMAT}."
            raise InputError(Problem(where, None, message, "Upgrade phasegate."))
        return kind.model_validate(document)
    except (ValueError, KeyError, TypeError) as error:
        found = error.errors()[0]["msg"] if isinstance(error, ValidationError) else repr(error)
        raise damaged(where, found) from None


def damaged(where: str, found: str) -> InputError:
    remedy = "It was left as it is. Restore it from a backup, or move it away to go on without it."
    return InputError(Problem(where, None, f"This state file is damaged: {found}.", remedy))
