"""Amazon Resource Names. botocore has a parser, but the language does not import botocore."""

from typing import NamedTuple, Self


class Arn(NamedTuple):
    partition: str = ""
    service: str = ""
    region: str = ""
    account: str = ""
    resource: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parts that the text lacks are empty, so it need not have been validated."""
        return cls(*text.split(":", 5)[1:])

    def __str__(self) -> str:
        return ":".join(("arn", *self))


def account_in(arn: str | None) -> str:
    """The ARN's account id, or an empty string if there is none."""
    return Arn.parse(arn or "").account
