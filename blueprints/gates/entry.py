"""One item of a `ready` or `between` list. A new kind of gate is registered here."""

from typing import Self

from pydantic import Field, model_validator

from phasegate.blueprints.gates.alarms import Alarms
from phasegate.blueprints.gates.approval import Approval
from phasegate.blueprints.gates.bake import Bake
from phasegate.blueprints.gates.base import Gate
from phasegate.blueprints.gates.command import Command
from phasegate.blueprints.gates.health import InstanceHealth, TargetHealth
from phasegate.blueprints.gates.http import Http
from phasegate.blueprints.gates.queue import Queue
from phasegate.blueprints.gates.resource import Resource
from phasegate.blueprints.gates.window import Window
from phasegate.blueprints.language.values import Model


class GateEntry(Model):
    """One gate, under the key of its kind."""

    resource: Resource | None = None
    target_health: TargetHealth | None = None
    instance_health: InstanceHealth | None = None
    queue: Queue | None = None
    bake: Bake | None = None
    http: Http | None = None
    command: Command | None = None
    approval: Approval | None = None
    # A stored fingerprint is a digest of the steps' repr, so a new kind must stay out of it.
    window: Window | None = Field(default=None, repr=False)
    alarms: Alarms | None = Field(default=None, repr=False)

    @property
    def kind(self) -> str:
        return next(kind for kind, gate in self if gate is not None)

    @property
    def gate(self) -> Gate:
        return next(gate for _, gate in self if isinstance(gate, Gate))

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        kinds = [kind for kind, gate in self if gate is not None]
        if len(kinds) != 1:
            raise ValueError(
                f"A list item holds one gate, found {' and '.join(kinds) or 'none'}. "
                "Give each gate its own dash and its settings."
            )
        return self
