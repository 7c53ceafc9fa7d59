"""The `http` gate."""

from pydantic import Field, field_validator

from phasegate.blueprints.gates.base import Gate, Surroundings, Verdict
from phasegate.blueprints.language.values import Late, Text


class Http(Gate):
    """Waits for a GET to give the expected answer. Redirects are not followed."""

    shorthand = "url"
    reaches_outside = True

    url: Text
    status: int = Field(default=200, ge=100, le=599)
    contains: Text | None = None
    """Text that the first megabyte of the body must hold."""
    headers: dict[str, Text] = Field(default_factory=dict)

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not isinstance(url, Late) and not url.startswith(("http://", "https://")):
            raise ValueError(f"'{url}' is not a web address. Start it with http:// or https://.")
        return url

    def title(self) -> str:
        return f"GET {self.url}"

    def look(self, world: Surroundings) -> Verdict:
        status, body = world.fetch(self.url, self.headers)
        if status != self.status:
            return Verdict("waiting", f"status {status}, expected {self.status}")
        if self.contains is not None and self.contains not in body:
            return Verdict("waiting", f"status {status}, but the body lacks '{self.contains}'")
        return Verdict("passed", f"status {status}")
