"""A stack's releases in Parameter Store."""

import base64
import secrets
import time
from collections.abc import Collection
from functools import cached_property

from phasegate.blueprints.bootstrap.names import INSIDE, release_path
from phasegate.tasks.bootstrap.generations import NO_GENERATION, Stamp
from phasegate.tasks.bootstrap.latch import Release
from phasegate.tasks.run.step_run import Work
from phasegate.tasks.runtime.errors import AwsError, Failure

_STANDARD, _ADVANCED = 4096, 8192
_KEPT = 10
_DELETES_PER_CALL = 10


def new_generation() -> str:
    """Sorts by time, and is never used twice, even by a stack that is made again."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"


class Store:
    """It reads once. Only the holder of the stack's lock writes releases."""

    def __init__(self, work: Work) -> None:
        self._aws, self._stack = work.aws, work.step.stack

    @cached_property
    def _texts(self) -> dict[str, str]:
        path = release_path(self._stack)
        found = self._aws.items(
            "ssm", "get_parameters_by_path", "Parameters", Path=path, Recursive=True
        )
        return {one["Name"]: one["Value"] for one in found if one["Name"].startswith(f"{path}/")}

    def get(self, resource: str, generation: str) -> Release:
        return Release.parse(self._texts.get(release_path(self._stack, resource, generation), ""))

    def model(self, stamp: Stamp) -> Release | None:
        """In a rollback, the release whose variables it gets, unless that is lost."""
        if not stamp.model:
            return None
        release = self.get(stamp.name, stamp.model)
        return release if release.state == "open" or stamp.model == NO_GENERATION else None

    def put(self, resource: str, generation: str, release: Release) -> None:
        name, text = release_path(self._stack, resource, generation), str(release)
        if len(text) > _ADVANCED:
            raise Failure(
                f"The env of {resource} comes to {len(text):,} bytes as a release, and Parameter "
                "Store takes 8,192. Pass the address of a file instead of its content."
            )
        if self._texts.get(name) != text:
            # An advanced parameter costs money, and can never be made a standard one again.
            is_large = max(len(text), len(self._texts.get(name, ""))) > _STANDARD
            tier = {"Tier": "Advanced"} if is_large else {}
            self._aws.call(
                "ssm", "put_parameter", Name=name, Value=text, Type="String", Overwrite=True, **tier
            )
            self._texts[name] = text

    def inside(self, resource: str) -> tuple[str, dict[str, str]]:
        """What CloudFormation last wrote: for which generation, and each `Resource.Attribute`."""
        try:
            name = release_path(self._stack, resource, INSIDE)
            text = self._aws.call("ssm", "get_parameter", Name=name)["Parameter"]["Value"]
        except AwsError as error:
            if error.code != "ParameterNotFound":
                raise
            return "", {}
        generation, *entries = text.split(" ")
        pairs = (entry.partition(":") for entry in entries)
        return generation, {key: base64.b64decode(value).decode() for key, _, value in pairs}

    def prune(self, resource: str, in_use: Collection[str]) -> None:
        folder = release_path(self._stack, resource, "")
        stored = sorted(name for name in self._releases() if name.startswith(folder))
        self._delete([name for name in stored[:-_KEPT] if name.removeprefix(folder) not in in_use])

    def remove_all(self, apart_from: Collection[str]) -> None:
        self._delete([name for name in self._releases() if name.split("/")[3] not in apart_from])

    def _releases(self) -> list[str]:
        return [name for name in list(self._texts) if not name.endswith(f"/{INSIDE}")]

    def _delete(self, names: list[str]) -> None:
        for start in range(0, len(names), _DELETES_PER_CALL):
            self._aws.call("ssm", "delete_parameters", Names=names[start:][:_DELETES_PER_CALL])
        for name in names:
            del self._texts[name]
