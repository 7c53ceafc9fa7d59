"""A template with the local files that it names, and what it becomes once they are in S3."""

import copy
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.nesting import view_inside
from phasegate.blueprints.cfn.template import Template, referenced_names
from phasegate.blueprints.cfn.types import NESTED_STACK, TEMPLATE_PROPERTIES
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.packaging.content import Content
from phasegate.blueprints.packaging.properties import Location
from phasegate.blueprints.problems import Problem
from phasegate.blueprints.syntax.documents import Keys

KEY_PREFIX = "phasegate/artifacts/"


def default_bucket(account: str, region: str) -> str:
    return f"phasegate-{account}-{region}"


@dataclass(frozen=True)
class Bucket:
    name: str
    # S3's endpoint in the bucket's region.
    endpoint: str


@dataclass(frozen=True)
class Artifact:
    """One object in S3. Its key is made from its content, so it never changes."""

    key: str
    content: Content
    is_document: bool
    # For a nested template: its packaged text, which is sent in place of the file.
    text: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Packaged:
    template: Template
    # By key, and with those of its nested templates. Each comes before the template that names it.
    artifacts: Mapping[str, Artifact]


@dataclass(frozen=True)
class Part:
    location: Location
    content: Content
    nested: "Package | None" = None


@dataclass(frozen=True, eq=False)
class Package:
    template: Template
    parts: tuple[Part, ...] = ()
    # The s3:// URLs in properties that take a mapping.
    addresses: tuple[Location, ...] = ()
    # What is wrong in it or in a template that it nests. Such a part is left out.
    problems: tuple[Problem, ...] = ()

    @cached_property
    def nested(self) -> dict[str, "Package"]:
        return self.nested_in(TemplateView(self.template))

    def nested_in(self, view: TemplateView) -> dict[str, "Package"]:
        """Its local nested stacks by logical id. `view` is of its template, packaged or not."""
        if not self._children:
            return {}
        addresses = {
            name: dig(resource, "Properties", key)
            for name, resource in view.expanded.template.resources.items()
            if (key := TEMPLATE_PROPERTIES.get(resource["Type"]))
        }
        return {
            name: self._children[address]
            for name, address in addresses.items()
            if isinstance(address, str) and address in self._children
        }

    def sent_to(self, url: object) -> Template | None:
        """The nested template that has been packaged for this URL."""
        return self._sent.get(url) if isinstance(url, str) else None

    @cached_property
    def _sent(self) -> dict[str, Template]:
        return {}

    @cached_property
    def _children(self) -> dict[str, "Package"]:
        """By each address that they go by: the path, and their URLs once they are packaged."""
        return {part.location.written: part.nested for part in self.parts if part.nested}

    @property
    def has_hosted_stacks(self) -> bool:
        """Whether it nests a template that is at a URL, and so cannot be seen from here."""
        return any(name not in self.nested for name in self.template.of_type(NESTED_STACK))

    @cached_property
    def family(self) -> list["Package"]:
        """Itself and the templates below it, each once."""
        below = (one for part in self.parts if part.nested for one in part.nested.family)
        return list(dict.fromkeys([self, *below]))

    @cached_property
    def hidden_parameters(self) -> set[str]:
        """The parameters that are NoEcho, or that go into one in a local nested template."""
        view = TemplateView(self.template).expanded
        passed = [
            dig(view.template.resources, name, "Properties", "Parameters", key)
            for name, child in self.nested.items()
            for key in child.hidden_parameters
        ]
        used = self.template.parameters.keys() & set(referenced_names(passed))
        return used | self.template.no_echo_parameters

    def family_views(self, view: TemplateView) -> Iterator[TemplateView]:
        """The view, and those of the local nested stacks below it that may exist."""
        yield view
        for _, child, inner in self.views_inside(view):
            yield from child.family_views(inner)

    @cached_property
    def stack_count(self) -> int:
        return 1 + sum(part.nested.stack_count for part in self.parts if part.nested)

    @property
    def contents(self) -> list[Content]:
        return list(dict.fromkeys(part.content for one in self.family for part in one.parts))

    def views_inside(
        self, view: TemplateView, valued: TemplateView | None = None
    ) -> Iterator[tuple[str, "Package", TemplateView]]:
        """Each local nested stack that may exist in `view`, with the values that it is passed.

        Those are worked out by `valued`, if that is given.
        """
        for name, child in self.nested_in(view).items():
            if view.expanded.may_exist(name):
                yield name, child, view_inside(valued or view, name, child.template)

    def holder_of(self, view: TemplateView, path: str) -> TemplateView | None:
        """The template that has `Nested.Resource`. None unless all on the way to it is local."""
        name, _, rest = path.partition(".")
        if not rest:
            return view
        child = self.nested_in(view).get(name)
        return child.holder_of(view_inside(view, name, child.template), rest) if child else None

    def in_bucket(self, bucket: Bucket) -> Packaged:
        """With nothing local in it, the template stays byte for byte."""
        if bucket not in self._packaged:
            self._packaged[bucket] = self._package(bucket)
        return self._packaged[bucket]

    def _package(self, bucket: Bucket) -> Packaged:
        values = {one.keys: one.form.address(one.written) for one in self.addresses}
        artifacts: dict[str, Artifact] = {}
        for part in self.parts:
            form, text = part.location.form, None
            if part.nested:
                inner = part.nested.in_bucket(bucket)
                artifacts |= inner.artifacts
                text = inner.template.text
                key = f"{KEY_PREFIX}{hashlib.sha256(text.encode()).hexdigest()}.template"
                url = values[part.location.keys] = f"{bucket.endpoint}/{bucket.name}/{key}"
                self._children[url], self._sent[url] = part.nested, inner.template
            else:
                key = KEY_PREFIX + part.content.name
                values[part.location.keys] = form.address(f"s3://{bucket.name}/{key}")
            is_document = form.is_document or (key in artifacts and artifacts[key].is_document)
            artifacts[key] = Artifact(key, part.content, is_document, text)
        if not (values or self.template.has_aliases):  # CloudFormation refuses YAML aliases.
            return Packaged(self.template, {})
        return Packaged(self.template.rewritten(_with(self.template.data, values)), artifacts)

    @cached_property
    def _packaged(self) -> dict[Bucket, Packaged]:
        return {}


def _with(data: dict[str, Any], values: Mapping[Keys, Any]) -> dict[str, Any]:
    """It copies each level on the way, since a YAML alias makes two places share one mapping."""
    data = dict(data)
    for keys, value in values.items():
        node: Any = data
        for key in keys[:-1]:
            node[key] = copy.copy(node[key])
            node = node[key]
        node[keys[-1]] = value
    return data
