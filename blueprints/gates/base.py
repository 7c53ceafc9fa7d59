"""What all gates share."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, ClassVar, Literal, Protocol

from pydantic import GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from phasegate.blueprints.durations import Timeout
from phasegate.blueprints.language.values import Model


@dataclass(frozen=True)
class Verdict:
    state: Literal["passed", "waiting", "failed"]
    seen: str
    # Who answered an approval.
    by: str = ""
    # What is wrong with each instance that keeps the gate from passing, by id.
    unwell: Mapping[str, str] = field(default_factory=dict, compare=False)
    # For so many seconds it is sure to go on waiting.
    sure_for: float = field(default=0.0, compare=False)

    @staticmethod
    def passes_if(condition: bool, seen: str) -> "Verdict":
        return Verdict("passed" if condition else "waiting", seen)


class Surroundings(Protocol):
    """All that a gate may do. If a call fails, the gate counts as waiting, with that reason."""

    def elapsed(self) -> float:
        """Seconds since the gate was first looked at."""

    def read(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]: ...

    def resource(self, logical_id: str) -> Mapping[str, Any]:
        """DescribeStackResource's detail for a resource of this step's stack."""

    def physical_id(self, name: str) -> str:
        """The physical id if `name` is a logical id in this step's template, else `name`."""

    def fetch(self, url: str, headers: Mapping[str, str]) -> tuple[int, str]:
        """Makes a GET request, and gives the status and the start of the body."""

    def execute(self, arguments: Sequence[str], env: Mapping[str, str]) -> tuple[int, str]:
        """Runs a program, and gives its exit status and the end of its output."""

    def ask(self, question: str) -> Verdict:
        """Wait for a person's answer, until the gate's deadline."""


class Gate(Model):
    # The key that a bare value stands for: `http: URL` is `http: {url: URL}`.
    shorthand: ClassVar[str]
    # The IAM actions that `look` needs.
    actions: ClassVar[tuple[str, ...]] = ()
    # Whether it runs a command or talks to anything but AWS. A sandbox run skips those.
    reaches_outside: ClassVar[bool] = False
    # Whether it can cease to hold. Before a wave, it must hold as each environment begins.
    is_condition: ClassVar[bool] = False
    # Whether one answer holds for all environments of a wave.
    is_common: ClassVar[bool] = False

    timeout: Timeout = timedelta(minutes=10)

    @abstractmethod
    def title(self) -> str:
        """The gate in a few words."""

    @abstractmethod
    def look(self, world: Surroundings) -> Verdict: ...

    def named_resources(self) -> list[tuple[str, str | None]]:
        """Names that may be logical ids of the step's template, each with the type it needs."""
        return []

    def without(self, names: Collection[str]) -> "Gate | None":
        """What is left of it without some of those. None if it needs them."""
        return None

    def expected_seconds(self) -> float:
        """How long the gate takes even when all is well. Its timeout starts after that."""
        return 0.0

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {cls.shorthand: value} if isinstance(value, str | list) else value

    @classmethod
    def __get_pydantic_json_schema__(
        cls, core_schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        schema = handler(core_schema)
        # JSON Schema applies `properties` and `required` only to objects, so more types are enough
        # to admit the shorthand.
        handler.resolve_ref_schema(schema)["type"] = ["object", "string", "number", "array"]
        return schema
