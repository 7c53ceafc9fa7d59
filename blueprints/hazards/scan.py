"""Checks templates, folders and blueprints, carrying on past any that cannot be read."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from phasegate.blueprints.cfn.template import template_of
from phasegate.blueprints.cfn.types import TEMPLATE_PROPERTIES
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.hazards.rules.catalog import find_hazards, in_order
from phasegate.blueprints.hazards.rules.policies import policy_moves
from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.syntax.documents import Document, parse
from phasegate.blueprints.syntax.files import MAX_BYTES, read_text, walk_files

_ENDINGS = (".yaml", ".yml", ".json", ".template", ".cfn", ".cform")
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_TEMPLATE_OR_BLUEPRINT = re.compile(
    rb"""(?m)AWSTemplateFormatVersion|Type["']?\s*:\s*["']?(?:AWS|Custom)::"""
    rb"""|^[^\w\n]*version"?: *["']?1\b(?!\.)"""
)


@dataclass
class ScanResult:
    findings: list[Finding] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """Why some files could not be checked."""
    checked: int = 0
    with_macros: list[str] = field(default_factory=list)
    """Templates whose transforms may add resources that were not seen."""
    unread: list[str] = field(default_factory=list)
    """The addresses of steps' templates that are in S3."""
    nested: list[str] = field(default_factory=list)
    """The nested stacks that were not checked as part of their parents, in words."""


def scan(
    paths: Sequence[Path],
    against: Path | None = None,
    inputs: Mapping[str, object] | None = None,
    skip_others: bool = False,
    environment: str | None = None,
) -> ScanResult:
    """Checks the paths. `against` is an older version of the only path, for `policy-move`.

    A blueprint is checked in the named environment, or else in all of its own.
    """
    now = _StacksInFiles(paths, inputs or {}, skip_others, environment)
    result = ScanResult(problems=now.problems, checked=len(now.stacks), findings=now.findings)
    for file, stacks in now.stacks.items():
        if file not in now.blueprints:
            result.findings += find_hazards(stacks[0].template)
        result.with_macros += [it.template.file for it in stacks if it.hides_resources]
        result.nested += [
            f"{_shown(it.template.file)}: the nested stack {name}"
            for it in stacks
            for name in it.template.of_type(*TEMPLATE_PROPERTIES)
            if name not in it.children and it.may_exist(name)
        ]
    result.unread, result.nested = sorted(now.unread), sorted(set(result.nested))
    if against is not None:
        before = _StacksInFiles([against], inputs or {}, skip_others, environment, is_older=True)
        result.problems += before.problems
        if not before.problems and not now.problems:
            result.findings += _policy_moves(before, now, against, result.problems)
    result.findings = in_order(replace(it, file=_shown(it.file)) for it in result.findings)
    result.with_macros = sorted(set(map(_shown, result.with_macros)))
    return result


class _StacksInFiles:
    """The stacks that some paths hold, by the file that defines them."""

    def __init__(
        self,
        paths: Sequence[Path],
        inputs: Mapping[str, object],
        skip: bool,
        environment: str | None,
        *,
        is_older: bool = False,
    ) -> None:
        self.stacks: dict[str, list[CheckedStack]] = {}
        self.blueprints: set[str] = set()
        # The blueprints' stacks again, under "" for a blueprint that has no environments.
        self.by_environment: dict[str, list[CheckedStack]] = {}
        self.findings: list[Finding] = []
        self.problems: list[Problem] = []
        self.unread: set[str] = set()
        self._inputs, self._environment, self._is_older = inputs, environment, is_older
        self._seen: set[str] = set()
        for path in paths:
            if os.path.isdir(path):
                self._read_folder(path, skip)
            else:
                self._read(path, "", optional=skip and os.path.exists(path))
        # A template that a blueprint uses is checked only as part of that blueprint, which knows
        # its parameters and remedies some of its hazards.
        sent = {
            os.path.realpath(it.template.file) for key in self.blueprints for it in self.stacks[key]
        }
        for file in sent - self.blueprints:
            self.stacks.pop(file, None)
        if inputs and not self.blueprints and not self.problems:
            message = "Inputs were given, but only a blueprint takes them."
            self.problems.append(
                Problem("", None, message, "Name the blueprint, or leave them out.")
            )
        if environment is not None and not self.blueprints and not self.problems:
            message = "--env was given, but only a blueprint has environments."
            self.problems.append(Problem("", None, message, "Name the blueprint, or leave it out."))

    def _read_folder(self, folder: Path, may_be_empty: bool) -> None:
        found = [self._read(it, str(it.relative_to(folder)), True) for it in self._walk(folder)]
        if not any(found) and not may_be_empty:
            remedy = f"They are looked for in files that end in {', '.join(_ENDINGS)}."
            message = "This folder holds no template or blueprint."
            self.problems.append(Problem(str(folder), None, message, remedy))

    def _walk(self, folder: Path) -> Iterator[Path]:
        def unreadable(error: OSError) -> None:
            message = f"Cannot read it: {error.strerror}."
            self.problems.append(Problem(error.filename, None, message, "Check its permissions."))

        return filter(Path.is_file, walk_files(folder, _ENDINGS, _SKIPPED_FOLDERS, unreadable))

    def _read(self, path: Path, name: str, optional: bool) -> bool:
        """Whether the file is, or was meant to be, a template or a blueprint."""
        key = os.path.realpath(path)
        if key in self._seen:
            return True
        if optional and not _looks_checkable(path):
            return False
        try:
            if path.suffix.lower() == ".j2":
                message = "A Jinja template has no meaning without its inputs."
                raise InputError(Problem(str(path), None, message, "Check its blueprint instead."))
            text = read_text(path)
            document = parse(text, str(path))
            if document.root.child("Resources"):
                self.stacks[key] = [CheckedStack(template_of(document, text), name=name)]
            elif _is_blueprint(document, optional):
                self._read_blueprint(path, key)
            elif optional:
                return False
            else:
                found = "neither a template nor a blueprint" if text.strip() else "empty"
                message = f"This file is {found}."
                remedy = "A template has `Resources`, and a blueprint has `steps`."
                raise InputError(Problem(str(path), None, message, remedy))
        except InputError as error:
            self.problems += [it for it in error.problems if it not in self.problems]
        self._seen.add(key)
        return True

    def _read_blueprint(self, path: Path, key: str) -> None:
        # Imported here, so that checking templates does not wait for Jinja and the models.
        from phasegate.blueprints.checks.every_environment import attributed, load_each
        from phasegate.blueprints.hazards.steps import blueprint_hazards, stacks_of
        from phasegate.blueprints.language.loader import environment_names

        environment = self._environment
        if self._is_older and environment not in environment_names(path):
            environment = None  # The older version need not have had it.
        each = load_each(path, self._inputs, environment)
        self.findings += attributed({one.environment: blueprint_hazards(one) for one in each})
        stacks = {one.environment: stacks_of(one) for one in each}
        self.by_environment |= stacks
        self.unread |= {
            str(one.steps[name].template) for one in each for name in one.unread_templates
        }
        self.stacks[key] = [stack for some in stacks.values() for stack in some]
        self.blueprints.add(key)


def _policy_moves(
    before: _StacksInFiles, now: _StacksInFiles, old: Path, problems: list[Problem]
) -> list[Finding]:
    if (len(before.blueprints), len(now.blueprints)) not in ((0, 0), (1, 1)):
        message = "--against cannot tell which stacks here match which."
        remedy = "Compare two templates, two folders of templates, or two blueprints."
        problems.append(Problem(str(old), None, message, remedy))
        return []
    if now.blueprints:
        from phasegate.blueprints.checks.every_environment import attributed

        earlier = before.by_environment
        return attributed(
            {
                name: policy_moves(earlier.get(name, earlier.get("", [])), stacks, queues=False)
                for name, stacks in now.by_environment.items()
            }
        )
    older, newer = (
        [stack for stacks in reading.stacks.values() for stack in stacks]
        for reading in (before, now)
    )
    if len(older) == len(newer) == 1:
        older[0].name = newer[0].name
    return list(policy_moves(older, newer, queues=True))


def _is_blueprint(document: Document, strictly: bool) -> bool:
    """With `strictly`, `version: 1` is needed too, since other tools' files also have `steps`."""
    steps, version = document.root.child("steps"), document.root.child("version")
    if steps and strictly:
        return steps.keys is not None and version is not None and version.value == "1"
    return steps is not None


def _looks_checkable(path: Path) -> bool:
    """Whether the file looks like a template or a blueprint.

    It is judged by its bytes, so that one that cannot be decoded is reported and not skipped.
    """
    try:
        with path.open("rb") as file:
            return bool(_TEMPLATE_OR_BLUEPRINT.search(file.read(MAX_BYTES).replace(b"\0", b"")))
    except OSError:
        return True


def _shown(file: str) -> str:
    """A path as the user gave it, without the `..` that a blueprint's folder adds."""
    tidy = os.path.normpath(file)
    return tidy if os.path.realpath(tidy) == os.path.realpath(file) else file
