"""What all gates share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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

    @staticmethod
    def passes_if(condition: bool, seen: str) -> "Verdict":
        return Verdict("passed" if condition else "waiting", seen)


class Surroundings(Protocol):
    """All that a gate may do. A look that cannot be made counts as waiting, with the reason."""

    def elapsed(self) -> float:
        """Seconds since the gate was first looked at."""

    def read(self, service: str, operation: str, **parameters: Any) -> dict[str, Any]: ...

    def resource(self, logical_id: str) -> Mapping[str, Any]:
        """DescribeStackResource's detail for a resource of this step's stack."""

    def physical_id(self, name: str) -> str:
        """The physical id if `name` is a logical id in this step's template, else `name`."""

    def fetch(self, url: str, headers: Mapping[str, str]) -> tuple[int, str]:
        """The status and the start of the body."""

    def execute(self, arguments: Sequence[str], env: Mapping[str, str]) -> tuple[int, str]:
        """The exit status and the end of the output."""

    def ask(self, question: str) -> Verdict:
        """Wait for a person's answer, until the gate's deadline."""


class Gate(Model):
    # The key that a bare value stands for: `http: URL` is `http: {url: URL}`.
    shorthand: ClassVar[str]
    # The IAM actions that `look` needs.
    actions: ClassVar[tuple[str, ...]] = ()
    # Whether it runs a command or talks to anything but AWS. A sandbox run skips those.
    reaches_outside: ClassVar[bool] = False

    timeout: Timeout = timedelta(minutes=10)

    @abstractmethod
    def title(self) -> str:
        """The gate in a few words."""

    @abstractmethod
    def look(self, world: Surroundings) -> Verdict: ...

    def named_resources(self) -> list[tuple[str, str | None]]:
        """Names that may be logical ids of the step's template, each with the type it needs."""
        return []

    def expected_seconds(self) -> float:
        """How long it takes even when all is well. The timeout counts from then."""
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
        # `properties` and `required` bind objects only, so this admits the shorthand.
        handler.resolve_ref_schema(schema)["type"] = ["object", "string", "number", "array"]
        return schema
