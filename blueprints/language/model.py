"""The shape of a blueprint file. The docstrings become the help in `phasegate schema`."""

import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.cfn.capabilities import Capability
from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.action import Action
from phasegate.blueprints.language.drift import DriftSettings
from phasegate.blueprints.language.lookups import Given, Lookup, Unread
from phasegate.blueprints.language.notification import Notification
from phasegate.blueprints.language.rollout import Rollout
from phasegate.blueprints.language.values import Model, Reference, Text, references
from phasegate.blueprints.language.wave import Wave
from phasegate.blueprints.rehearsal.model import Rehearsal
from phasegate.blueprints.s3_addresses import is_address
from phasegate.blueprints.syntax.documents import Keys


class Input(Model):
    """A value that the caller supplies."""

    description: str = ""
    type: Literal["string", "integer", "number", "boolean", "list"] = "string"
    default: Text | list[Text] | None = None
    pattern: str | None = None
    """A regular expression that the whole value must match."""
    choices: list[str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _may_be_bare(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError("An input is a mapping. For a default, write {default: VALUE}.")
        return {} if value is None else value

    @field_validator("default")
    @classmethod
    def _is_plain(cls, default: Any) -> Any:
        if "${{" in str(default):
            raise ValueError("A default cannot hold an expression. Put it where the input is used.")
        return default

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"This is not a regular expression: {error}.") from None
        return pattern


class Settings(Model):
    """What a step takes from `defaults` unless it has its own. Tags are merged."""

    region: str | None = None
    role_arn: str | None = None
    """A role that phasegate assumes for this step."""
    service_role: Text | None = None
    """A role that CloudFormation assumes for this stack."""
    tags: dict[str, Text] = Field(default_factory=dict)
    capabilities: list[Capability] = Field(default_factory=list)
    timeout: Timeout = timedelta(hours=36)
    """For one stack operation. An update that passes it is cancelled."""
    protect: bool = False
    """Never delete this stack."""
    template_bucket: str | None = None
    """Carries templates over 51,200 bytes. By default phasegate makes its own."""


class EnvironmentEntry(Model):
    """One place that the blueprint is deployed to. Choose it with `--env`."""

    region: str | None = None
    """Stands over `defaults`, and under a step's own."""
    role_arn: str | None = None
    """Stands over `defaults`, and under a step's own."""
    account: str | None = None
    """Twelve digits. Credentials of another account are refused."""
    inputs: dict[str, str | list[str]] = Field(default_factory=dict)
    """Values that stand over the inputs' defaults, and under the caller's."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_bare(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("account")
    @classmethod
    def _is_an_account(cls, account: str | None) -> str:
        if not account or not re.fullmatch(r"[0-9]{12}", account):
            found = repr(account) if account else "nothing"
            raise ValueError(f"Found {found}. Write the account's 12 digits, like 123456789012.")
        return account


class Step(Settings):
    """An optional stack, then actions, then gates."""

    template: str | None = None
    """A path from the blueprint, or an address in S3. A `.j2` file is rendered with Jinja first."""
    stack: str = ""
    """The stack's name. The default is `<name>-<step>`, or `<name>-<environment>-<step>`."""
    parameters: dict[str, Given] = Field(default_factory=dict)
    after: list[str] = Field(default_factory=list)
    """Steps that must be ready first, beside those that this one refers to."""
    allow_data_loss: list[str] = Field(default_factory=list)
    """Logical ids of resources that hold data and may be replaced or deleted."""
    bootstrap: dict[str, Bootstrap] = Field(default_factory=dict)
    rollout: dict[str, Rollout] = Field(default_factory=dict)
    queue_policies: Literal["handover", "detach-attach", "ordered"] = "handover"
    ready: list[GateEntry] = Field(default_factory=list)
    """Dependents start once all of these have passed, in order."""
    # A stored fingerprint is a digest of the steps' repr, so a new key must stay out of it.
    when: bool = Field(default=True, repr=False)
    """If false, the step is left out. It may use inputs and `environment.name`."""
    renamed_from: str | None = Field(default=None, repr=False)
    """The step's earlier name, which its stack's default name keeps."""
    run: list[Action] = Field(default_factory=list, repr=False)
    """Programs that change something. They run in order, after the stack and before the gates."""

    @property
    def gates(self) -> list[GateEntry]:
        """Those in `ready`, then those between batches."""
        return [*self.ready, *(entry for one in self.rollout.values() for entry in one.between)]

    @property
    def scripts(self) -> list[str]:
        """The paths of its bootstrap scripts."""
        files = (file for one in self.bootstrap.values() for file in (one.boot, one.configure))
        return [file for file in files if file]

    @property
    def hosted_template(self) -> str | None:
        return self.template if self.template and is_address(self.template) else None

    def unread(self) -> Iterator[tuple[Keys, Lookup]]:
        """The lookups that have no value yet, each with its place in the step."""
        sections: dict[Keys, Mapping[str, object]] = {("parameters",): self.parameters}
        sections |= {("run", index, "env"): one.env for index, one in enumerate(self.run)}
        for keys, section in sections.items():
            for name, value in section.items():
                if isinstance(value, Unread):
                    yield (*keys, name), value.lookup

    def as_reader_of(self, lookup: Lookup) -> "Step":
        """The step with the region and the role in which that is read."""
        if not (wanted := lookup.output):
            return self
        own = {"region": wanted.region or self.region, "role_arn": wanted.role_arn or self.role_arn}
        return self.model_copy(update=own)

    def references_outside_bootstrap(self) -> Iterator[Reference]:
        return references(vars(self) | {"bootstrap": None})

    @field_validator("template")
    @classmethod
    def _is_not_blank(cls, template: str | None) -> str:
        if not template:
            raise ValueError("It is empty. Name a file, or remove the key to make a checkpoint.")
        return template


class BlueprintFile(Model):
    """A staged deployment of CloudFormation stacks."""

    version: Annotated[Literal[1], BeforeValidator(lambda text: 1 if text == "1" else text)]
    name: str
    renamed_from: str | None = None
    """The blueprint's earlier name, which its stacks' default names keep."""
    description: str = ""
    inputs: dict[str, Input] = Field(default_factory=dict)
    environments: dict[str, EnvironmentEntry] = Field(default_factory=dict)
    defaults: Settings = Field(default_factory=Settings)
    on_failure: Literal["stop", "rollback"] = "stop"
    state: str | None = None
    """`s3://bucket/prefix`, to share the journal and the lock between machines."""
    steps: dict[str, Step]
    waves: list[Wave] = Field(default_factory=list)
    """The order in which `phasegate promote` takes a release through the environments."""
    rehearsal: Rehearsal | None = None
    drift: DriftSettings | None = None
    notify: list[Notification] = Field(default_factory=list)
