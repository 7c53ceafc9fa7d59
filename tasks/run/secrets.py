"""Reading secrets, and keeping them out of everything that is shown or stored."""

import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from phasegate.blueprints.language.values import Secret
from phasegate.blueprints.problems import InputError, Problem
from phasegate.runtime import chance
from phasegate.runtime.threads import new_lock
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError, RefusedRead

MASK = "****"
# Masking a shorter value would blot out ordinary words and numbers, and so give it away.
_SHORTEST_MASKED = 4
# A shorter value may be inside another text, or be a field of a secret, and mean nothing.
_SHORTEST_TELLING = 8
# A wait condition's handle is a presigned URL: whoever has it can signal.
_SIGNATURE = re.compile(r"((?:Signature|Security-Token)=)[^&\s\"']+", re.IGNORECASE)
# A program can fetch a secret that phasegate has never heard of. These are the usual shapes.
_SHAPES = (
    re.compile(
        r"""(?i)((?:password|passwd|secret|token|(?:api|access|private)[_-]?key)\w{0,40}["']?"""
        r"""(?:=|: ?(?=["'])))(?:"[^"\n]*"|'[^'\n]*'|\S+)"""
    ),
    re.compile(r"(?i)(--(?:password|secret|token) |\b(?:bearer|authorization: basic) )\S+"),
    re.compile(r"(://[^\s:/@]{1,200}:)[^\s@]+(?=@)"),
    re.compile(r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?=-----END|\Z)"),
)
_WITHHELD = "withheld:"


class Secrets:
    def __init__(self, *, make_up_missing: bool = False) -> None:
        self._make_up_missing = make_up_missing
        self._read: dict[tuple[str, str, str], str] = {}
        self._hidden: frozenset[str] = frozenset()
        self._spellings: list[str] = []
        self._parts: list[str] = []
        self._hiding = new_lock()
        self._withheld: dict[str, str] = {}
        self.made_up: set[str] = set()

    def read(self, secret: Secret, aws: Aws) -> str:
        key = (aws.account, aws.region, secret.secret)
        if key not in self._read:
            try:
                value = _fetch(secret, aws)
            except (AwsError, LookupError) as error:
                if not self._make_up_missing:
                    raise _unreadable(secret, error) from None
                self.made_up.add(secret.secret)
                value = "MadeUp4Sandbox"
            self.hide(value)
            self._read[key] = value
        return self._read[key]

    def hide(self, value: str) -> None:
        if len(value) < _SHORTEST_MASKED or value in self._hidden:
            return
        with self._hiding:
            self._hidden |= {value}
            spellings = {value, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe="")}
            self._spellings = sorted({*self._spellings, *spellings}, key=len, reverse=True)
            self._parts = sorted(
                {*self._parts, *_parts_of(value)}, key=lambda one: (-len(one), one)
            )

    def found_in(self, value: str) -> bool:
        """Whether a value is a secret, or holds one too long to be there by chance."""
        return any(
            value == known or (len(known) >= _SHORTEST_TELLING and known in value)
            for known in self._hidden
        )

    def scrub(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return _SIGNATURE.sub(rf"\1{MASK}", text)

    def scrub_output(self, text: str) -> str:
        """For what a program has printed, in which a secret may have come apart."""
        text = self.scrub(text)
        for part in self._parts:
            text = text.replace(part, MASK)
        for shape in _SHAPES:
            text = shape.sub(rf"\1{MASK}", text)
        return text

    def shown_inputs(self, inputs: Mapping[str, Any], withheld: Collection[str]) -> dict[str, Any]:
        """One that only may be a secret is masked by name, since its value may be a common word."""
        shown: dict[str, Any] = self.scrub_values(dict(inputs))
        return {name: MASK if name in withheld else value for name, value in shown.items()}

    def scrub_values(self, document: Any) -> Any:
        """Scrub every string value of a JSON document."""
        if isinstance(document, dict):
            return {key: self.scrub_values(value) for key, value in document.items()}
        if isinstance(document, list):
            return [self.scrub_values(value) for value in document]
        return self.scrub(document) if isinstance(document, str) else document

    def withhold(self, text: str) -> str:
        """Keep a text that holds a secret in memory, and give a token to store in its place."""
        token = _WITHHELD + chance.token_hex(16)
        self._withheld[token] = text
        return token

    def recall(self, stored: str) -> str | None:
        """The text behind a token, or None if another process withheld it. Other text is kept."""
        return self._withheld.get(stored) if is_withheld(stored) else stored


def _parts_of(secret: str) -> list[str]:
    """What a program may print on its own: a line of the secret, or a field if it is JSON."""
    parts = [line for line in map(str.strip, secret.splitlines()) if len(line) >= _SHORTEST_MASKED]
    with suppress(ValueError, AttributeError, RecursionError):
        fields = json.loads(secret).values()
        parts += [one for one in fields if isinstance(one, str) and len(one) >= _SHORTEST_TELLING]
    return parts


def read_variable(secret: Secret) -> str:
    """For one that is in the environment, where no AWS is at hand. The caller must hide it."""
    try:
        return _variable(secret)
    except LookupError as error:
        raise _unreadable(secret, error) from None


def _variable(secret: Secret) -> str:
    if secret.name not in os.environ:
        raise LookupError("That environment variable is not set")
    return os.environ[secret.name]


def is_withheld(stored: str) -> bool:
    return stored.startswith(_WITHHELD)


def _unreadable(secret: Secret, error: Exception) -> Exception:
    """A secret that is not there is bad input. One that may not be read is only in doubt."""
    message = f"The secret {secret.secret} cannot be read."
    if isinstance(error, AwsError) and error.denied:
        remedy = "Allow the caller to read it, or correct the reference."
        return RefusedRead(
            error.call, error.code, f"{error.message.rstrip('.')}. {message} {remedy}"
        )
    remedy = "Store it, or correct the reference."
    return InputError(Problem("", None, f"{message} {error}.", remedy))


def _fetch(secret: Secret, aws: Aws) -> str:
    if secret.source == "env":
        return _variable(secret)
    if secret.source == "ssm":
        reply = aws.call("ssm", "get_parameter", Name=secret.name, WithDecryption=True)
        return str(reply["Parameter"]["Value"])
    name, _, key = secret.name.partition("#")
    text = aws.call("secretsmanager", "get_secret_value", SecretId=name).get("SecretString")
    if text is None:
        raise LookupError("It is binary, and a parameter takes text")
    try:
        value = json.loads(text)[key] if key else text
    except (ValueError, KeyError, TypeError):
        raise LookupError(f"It is not a JSON object with the key '{key}'") from None
    return value if isinstance(value, str) else json.dumps(value)
