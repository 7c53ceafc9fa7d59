"""Following a template's local paths, through its nested templates.

A path that leads nowhere is kept as a problem, and not raised. A build's output is often absent,
and a rollback or a destroy has no need of it.
"""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from phasegate.blueprints.cfn.data import dig, is_intrinsic
from phasegate.blueprints.cfn.template import LARGEST_TEMPLATE, Template, read_template
from phasegate.blueprints.packaging.content import Content
from phasegate.blueprints.packaging.package import Package, Part
from phasegate.blueprints.packaging.properties import S3_URL, Location, locations
from phasegate.blueprints.problems import InputError, Problem, suggest
from phasegate.blueprints.s3_addresses import is_address

_DEEPEST = 50
# One operation changes at most 2,500 resources of a stack and its nested stacks.
_MOST_STACKS = 2_500


class PackageReader:
    """It reads each nested template once, and gives all that name one path the same Content."""

    def __init__(self) -> None:
        self._nested: dict[Path, Package] = {}
        self._contents: dict[Content, Content] = {}
        self._parts: dict[tuple[str, Location], Part] = {}

    def read(self, template: Template, above: tuple[Path, ...] = ()) -> Package:
        found, parts = locations(template), []
        problems: list[Problem] = []
        for location in (one for one in found if one.is_local):
            try:
                if (key := (template.file, location)) not in self._parts:
                    self._parts[key] = self._part(template, location, above)
                parts.append(part := self._parts[key])
            except InputError as error:
                problems += error.problems
                continue
            if part.nested:
                problems += [*part.nested.problems, *_mismatches(template, part)]
        addresses = [one for one in found if one.form.fields and S3_URL.fullmatch(one.written)]
        package = Package(template, tuple(parts), tuple(addresses), tuple(dict.fromkeys(problems)))
        if package.stack_count <= _MOST_STACKS:
            return package
        message = f"This comes to more than {_MOST_STACKS:,} nested stacks."
        return Package(template, problems=(Problem(template.file, None, message, "Split it."),))

    def content(self, path: Path, *, is_archived: bool = False) -> Content:
        content = Content(path.absolute(), is_archived)
        return self._contents.setdefault(content, content)

    def _part(self, template: Template, location: Location, above: tuple[Path, ...]) -> Part:
        def refusal(message: str, remedy: str) -> InputError:
            line, key = template.line(*location.keys), location.keys[-1]
            said = f"{key} is '{location.written}', {message}"
            return InputError(Problem(template.file, line, said, remedy))

        form, written = location.form, location.written
        if is_address(template.file):
            remedy = "Package the template before it is uploaded, or keep it beside its files."
            raise refusal("and a template in S3 has no local files.", remedy)
        path = location.path_from(template)
        if not written.strip():
            raise refusal("which is empty.", "Give a path, or '.' for the template's folder.")
        if not os.path.exists(path):
            raise refusal(f"and there is nothing at {path}.", _advice(location))
        if form.is_document and not path.is_file():
            raise refusal("which is not a file.", "Name the file itself.")
        if not form.is_template:
            is_archived = path.is_dir() or (form.needs_archive and not _is_archive(path))
            if is_archived and path.suffix.lower() in (".zip", ".jar") and not path.is_dir():
                remedy = "Build it again. If it is a Git LFS pointer, fetch the file."
                raise refusal("which is not a whole zip archive.", remedy)
            return Part(location, self.content(path, is_archived=is_archived))
        if path.suffix.lower() == ".j2":
            raise refusal("and a nested template is not rendered.", "Pass it parameters instead.")
        if (real := path.resolve()) in above:
            raise refusal("so the template would nest itself.", "Name another one.")
        if len(above) >= _DEEPEST:
            raise refusal(f"which is more than {_DEEPEST} templates deep.", "Nest fewer.")
        if path not in self._nested:
            self._nested[path] = self.read(read_template(path), (*above, real))
        return Part(location, self.content(path), self._nested[path])


def _is_archive(path: Path) -> bool:
    """Reading a pipe would never end."""
    return path.is_file() and zipfile.is_zipfile(path)


def _advice(location: Location) -> str:
    if "\\" in location.written:
        return "Write the path with / between its parts."
    advice = "Give a path from the template's own folder"
    if location.form.needs_archive:
        return f"{advice}. If a build makes it, run that first: phasegate does not build."
    return f"{advice}, or an address in S3."


def _mismatches(parent: Template, part: Part) -> Iterator[Problem]:
    """CloudFormation finds a wrong parameter only as it gets to the nested stack."""
    assert part.nested
    child, keys = part.nested.template, (*part.location.keys[:-1], "Parameters")
    if not (child.resources or child.has_macros):
        yield Problem(child.file, None, "This nested template has no resources.", "Add one.")
    if len(child.text.encode()) > LARGEST_TEMPLATE:
        yield Problem(child.file, None, "CloudFormation takes 1 MB of a template.", "Split it.")
    properties = parent.resources.get(str(keys[1]), {}).get("Properties")
    given = dig(properties, "Parameters") or {}
    is_open = "Fn::Transform" in {**child.data, **(child.data.get("Parameters") or {})}
    if not properties or not isinstance(given, dict) or is_intrinsic(given) or is_open:
        return
    if any(key.startswith("Fn::") for key in (*given, *properties)):
        return
    for key in given:
        if key not in child.parameters:
            message, remedy = (
                f"{child.file} has no parameter '{key}'.",
                suggest(key, child.parameters),
            )
            yield Problem(parent.file, parent.line(*keys, key), message, remedy)
    for key, declaration in child.parameters.items():
        if key not in given and "Default" not in declaration:
            message = f"{keys[1]} lacks the parameter '{key}', which has no default."
            yield Problem(parent.file, parent.line(*keys), message, "Add it under 'Parameters'.")
