"""A release: one blueprint with one caller's inputs, in each environment of its waves."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.checks.every_environment import in_each
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.loader import environment_names, load, read_source
from phasegate.blueprints.language.project_files import ProjectFiles
from phasegate.blueprints.language.wave import Wave
from phasegate.blueprints.problems import InputError, Problem


@dataclass(frozen=True)
class Release:
    # By environment, in the order of the waves. Each has the gates of its own wave.
    blueprints: dict[str, Blueprint]
    # The names of the inputs that the caller gave.
    given: tuple[str, ...]

    @property
    def first(self) -> Blueprint:
        return next(iter(self.blueprints.values()))

    @property
    def waves(self) -> list[list[str]]:
        return [wave.environments for wave in self.first.waves]

    @property
    def inputs(self) -> dict[str, object]:
        return {name: self.first.inputs[name] for name in self.given}

    def wave_of(self, environment: str) -> Wave:
        wave = self.blueprints[environment].wave
        assert wave
        return wave

    @contextmanager
    def fixed(self) -> Iterator[None]:
        """Until the block ends, no edit of the project's files reaches a deploy of it.

        Templates and scripts are in memory already. Code and programs are copied.
        """
        with tempfile.TemporaryDirectory(prefix="phasegate-release-") as name:
            in_each(self.blueprints, lambda one: _keep(self.blueprints[one], Path(name)))
            yield


def _keep(blueprint: Blueprint, folder: Path) -> None:
    for step in blueprint.templates:
        for content in blueprint.sound_package(step).contents:
            content.keep(folder)
    for command in blueprint.commands:
        blueprint.files.keep_program(command, folder)


def has_waves(path: Path) -> bool:
    return bool(read_source(path).mapping().get("waves"))


def first_of_waves(path: Path, inputs: Mapping[str, object]) -> Blueprint:
    """The environment beside whose journal the promotions are kept, as far as its names go."""
    known = environment_names(path)
    names = [name for name in read_source(path).waves if name in known] or known
    return load(path, inputs, environment=next(iter(names), None), partial=True)


def load_release(
    path: Path | str, inputs: Mapping[str, object], *, partial: bool = False
) -> Release:
    return release_of(
        Path(path),
        list(inputs),
        lambda name: load(path, inputs, environment=name or None, partial=partial),
    )


def release_of(path: Path, given: Sequence[str], load_in: Callable[[str], Blueprint]) -> Release:
    """Raises InputError with what is wrong in any environment of a wave."""
    source, known = read_source(path), environment_names(path)
    if not has_waves(path):
        remedy = "Add 'environments' and 'waves', or use `phasegate deploy`."
        raise InputError(source.problem((), "The blueprint has no 'waves'.", remedy))
    # If the waves name no environment that exists, any load says what is wrong with them.
    names = [name for name in source.waves if name in known] or known[:1] or [""]
    loaded = in_each(names, load_in)
    texts = {(one.file, one.text) for each in loaded.values() for one in _plain_templates(each)}
    is_same = all(one.source.document.data == source.document.data for one in loaded.values())
    if not is_same or len(texts) > len(dict(texts)):
        message = "The files changed while they were being read."
        raise InputError(Problem(source.file, None, message, "Run the command again."))
    files = ProjectFiles(loaded[names[0]].path.parent)
    return Release({name: replace(one, files=files) for name, one in loaded.items()}, tuple(given))


def _plain_templates(blueprint: Blueprint) -> Iterator[Template]:
    """Those that are the same in every environment."""
    for name, template in blueprint.templates.items():
        takes_over = any(one.take_over for one in blueprint.steps[name].rollout.values())
        if not (takes_over or template.file.lower().endswith(".j2")):
            yield template
