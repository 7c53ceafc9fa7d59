"""A blueprint that has been loaded: inputs filled in, defaults merged, templates read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from phasegate.blueprints.bootstrap.editions import CURRENT_EDITION
from phasegate.blueprints.bootstrap.generator import add_bootstrap, generated_entries
from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.bootstrap.timeouts import Waits
from phasegate.blueprints.cfn.parameter_store import SSM_REFERENCE
from phasegate.blueprints.cfn.template import Template, as_list
from phasegate.blueprints.cfn.types import TEMPLATE_PROPERTIES
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.gates.base import Gate
from phasegate.blueprints.language import conflicts, graph
from phasegate.blueprints.language.action import Action
from phasegate.blueprints.language.attributes import add_attribute_outputs, wanted_attributes
from phasegate.blueprints.language.drift import DriftSettings
from phasegate.blueprints.language.expressions import read
from phasegate.blueprints.language.lookups import LookedUp
from phasegate.blueprints.language.model import Input, Step
from phasegate.blueprints.language.naming import Naming, default_stack
from phasegate.blueprints.language.notification import Notification
from phasegate.blueprints.language.project_files import ProjectFiles
from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.language.step_view import step_view
from phasegate.blueprints.language.values import Late, Reference, Secret
from phasegate.blueprints.language.wave import Wave
from phasegate.blueprints.packaging.content import Content
from phasegate.blueprints.packaging.package import Package
from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.rehearsal.model import Rehearsal


@dataclass(frozen=True)
class Blueprint:
    path: Path
    name: str
    inputs: dict[str, Any]
    declared_inputs: dict[str, Input]
    on_failure: Literal["stop", "rollback"]
    state: str | None
    rehearsal: Rehearsal | None
    steps: dict[str, Step]
    templates: dict[str, Template] = field(repr=False)
    source: BlueprintSource = field(repr=False, compare=False)
    files: ProjectFiles = field(repr=False, compare=False)
    description: str = ""
    # Only the chosen environment's has its gates. Those look from `wave_place`.
    waves: tuple[Wave, ...] = ()
    wave_place: Step = field(default_factory=Step, repr=False)
    drift: DriftSettings | None = None
    notify: tuple[Notification, ...] = ()
    # The name that the blueprint had before, if it has been renamed.
    renamed_from: str | None = None
    # The chosen entry under `environments`, the names of all of them, and the chosen one's guard.
    environment: str = ""
    environments: tuple[str, ...] = ()
    account: str | None = None
    # For each step that has a template, even one that `when` leaves out.
    naming: dict[str, Naming] = field(default_factory=dict, repr=False)
    # The steps that `when` leaves out. They are in neither `steps` nor `templates`.
    skipped: dict[str, Step] = field(default_factory=dict, repr=False)
    # What they give to NoEcho parameters. That is masked even though it is not sent.
    skipped_secrets: tuple[str, ...] = field(default=(), repr=False)
    # Those of their templates that are local and can be read.
    skipped_templates: dict[str, Template] = field(default_factory=dict, repr=False)
    # Why `file` lookups are still unread. A command that deploys nothing does without them.
    file_problems: tuple[Problem, ...] = field(default=(), repr=False)
    # By step, the lookups that have been read. Their values stand in `steps` as plain ones.
    looked_up: dict[str, list[LookedUp]] = field(default_factory=dict, repr=False)
    # Further checks of the templates, by step. They are made again once those in S3 are read.
    guards: tuple[Callable[[Mapping[str, Template]], Iterable[Problem]], ...] = field(
        default=(), repr=False, compare=False
    )
    # Where a step with no role or no region is. Only `located` knows.
    caller: graph.Location = field(default=graph.Location(), repr=False)

    @cached_property
    def all_steps(self) -> dict[str, Step]:
        """Those that are present, then those that are skipped."""
        return self.steps | self.skipped

    def require_files(self) -> None:
        if self.file_problems:
            raise InputError(*self.file_problems)

    @property
    def wave(self) -> Wave | None:
        return next((one for one in self.waves if self.environment in one.environments), None)

    @property
    def step_commands(self) -> list[list[str]]:
        """Those of the actions, and of the steps' `command` gates."""
        steps = self.steps.values()
        actions = [
            one
            for step in steps
            for action in step.run
            for one in (action.command, action.undo)
            if one
        ]
        return [*actions, *(one.command.run for step in steps for one in step.gates if one.command)]

    @property
    def commands(self) -> list[list[str]]:
        """Those, and the wave's."""
        gates = self.wave.gates if self.wave else []
        return [*self.step_commands, *(one.command.run for one in gates if one.command)]

    def holders_of(self, name: str) -> list[tuple[str, str]]:
        """What a wave's gate may mean by `Resource` or `step.Resource`: each a step and its id."""
        step, _, rest = name.partition(".")
        if rest and step in self.steps and self.steps[step].stack:
            return [(step, rest)]
        return [
            (one, name) for one, template in self.templates.items() if step in template.resources
        ]

    def host_of(self, gate: Gate) -> str:
        """The step in whose account and region a wave's gate looks. Empty for the environment's."""
        named = (self.holders_of(name) for name, _ in gate.named_resources())
        return next((found[0][0] for found in named if found), "")

    @property
    def unread_templates(self) -> list[str]:
        """The steps whose templates are in S3. Only a plan, a deploy and a rehearsal read those."""
        steps = self.steps.items()
        return [name for name, one in steps if one.hosted_template and name not in self.templates]

    @property
    def environment_to_name(self) -> str:
        """What a command must be given as --env, or an empty string if it needs none."""
        return self.environment if len(self.environments) > 1 else ""

    def inputs_in(self, step: str, section: str) -> dict[str, set[str]]:
        """The inputs that each of a step's `parameters` or `tags` uses."""
        if (step, section) not in self._inputs_used:
            keys = "steps", step, section
            locate = partial(self.source.problem, keys)
            written = self.source.mapping("defaults", section) | self.source.mapping(*keys)
            self._inputs_used[step, section] = {
                key: {
                    name
                    for text in as_list(value)
                    if isinstance(text, str) and step in self.all_steps
                    for name in read(text, self.declared_inputs, locate, self.environment).inputs
                    if name in self.inputs
                }
                for key, value in written.items()
            }
        return self._inputs_used[step, section]

    def written_package(self, step: str) -> Package | None:
        """Of the template as it is written, even for a skipped step. None if that is unread."""
        template = self.templates.get(step) or self.skipped_templates.get(step)
        if template and template.of_type(*TEMPLATE_PROPERTIES):
            return self.files.packages.read(template)
        return Package(template) if template else None

    def hidden_parameters(self, step: str) -> set[str]:
        """Those that are NoEcho or are passed on to one. If the template is unread, any may be."""
        package = self.written_package(step)
        return package.hidden_parameters if package else set(self.all_steps[step].parameters)

    @property
    def naming_inputs(self) -> set[str]:
        """Those that decide which stacks are meant."""
        return {name for naming in self.naming.values() for name in naming.used}

    @cached_property
    def withheld_inputs(self) -> set[str]:
        """The inputs that may go to a NoEcho parameter, and that no step is known to show."""
        hidden, shown = set[str](), set[str]()
        for name in self.all_steps if self.inputs else ():
            parameters = self.hidden_parameters(name)
            for key, used in self.inputs_in(name, "parameters").items():
                if key in parameters:
                    hidden |= used
                elif name in self.steps:
                    shown |= used
        return hidden - shown

    @cached_property
    def _inputs_used(self) -> dict[tuple[str, str], dict[str, set[str]]]:
        return {}

    @cached_property
    def reads_ssm(self) -> bool:
        """Whether any step may take a value from Parameter Store as it is deployed."""
        given = [one for step in self.steps.values() for one in step.parameters.values()]
        texts = [*map(str, given), *(one.text for one in self.templates.values())]
        return (
            any(one.ssm_parameters or one.has_nested_stacks for one in self.templates.values())
            or any(isinstance(one, Secret) and one.source == "ssm" for one in given)
            or any(SSM_REFERENCE in text for text in texts)
        )

    def default_stack(self, step_name: str) -> str:
        """The name that a step's stack has without `stack`, even if there is no such step."""
        step = self.all_steps.get(step_name)
        old_name = step.renamed_from if step else None
        return default_stack(
            self.renamed_from or self.name, self.environment, old_name or step_name
        )

    def located(self, account: str, region: str | None) -> "Blueprint":
        """The blueprint with the order that follows from the caller's account and default region.

        It raises an InputError if that puts two steps on one stack, or closes a cycle.
        """
        caller = graph.Location(account, region)
        needs = self._imports.as_located(self._written_needs, caller)
        problems = list(conflicts.shared_stacks(self.source, self.steps, caller))
        if needs != self._needs:
            problems += conflicts.cycles(self.source, self.steps, self.templates, needs)
        if problems:
            raise InputError(*problems)
        return self if needs == self._needs else replace(self, caller=caller)

    def needs(self, step: str) -> frozenset[str]:
        """The steps that must be ready before this one launches."""
        return self._needs[step]

    @property
    def all_needs(self) -> graph.Needs:
        return self._needs

    def upstream(self, step: str) -> frozenset[str]:
        """The step's `needs`, and the steps that its instances wait for, with no cycles."""
        return self._upstream[step]

    def view(self, step: str) -> TemplateView:
        """The step's template as the user wrote it, with the values that are known before a run."""
        return step_view(self.steps[step], self.templates[step])

    def holder_of(self, step: str, path: str) -> TemplateView | None:
        """The template that has a resource, such as `Nested.Group`. None if it is not local."""
        view = self.view(step)
        return self.package(step).holder_of(view, path) if "." in path else view

    def template_to_send(self, step: str, edition: int = CURRENT_EDITION) -> Template:
        """The user's template, byte for byte unless the blueprint needs a change in it."""
        if (step, edition) not in self._to_send:
            template = add_bootstrap(
                step,
                self.steps[step],
                self.templates[step],
                read_script=self.files.script,
                waits=self.waits,
                source=self.source,
                edition=edition,
            )
            template = add_attribute_outputs(template, self._attributes.get(step, set()))
            if template.has_aliases:  # CloudFormation refuses YAML aliases
                template = template.rewritten(template.data)
            self._to_send[step, edition] = template
        return self._to_send[step, edition]

    def package(self, step: str) -> Package:
        """The template to send, with the local files that it names."""
        if step not in self._packages:
            self._packages[step] = self.files.packages.read(self.template_to_send(step))
        return self._packages[step]

    def sound_package(self, step: str) -> Package:
        """Raises InputError unless all of it can be read. Its files count as they are now."""
        self.require_files()
        if problems := self.package(step).problems:
            raise InputError(*problems)
        for content in self.package(step).contents:
            content.pin()
        with suppress(InputError):  # The others have been read already.
            for content in self.files_of(step):
                content.pin()
        return self.package(step)

    def files_of(self, step: str) -> list[Content]:
        """The step's template, scripts and looked-up files, and what its package holds."""
        spec, folder = self.steps[step], self.path.parent
        paths = [None if spec.hosted_template else spec.template, *spec.scripts]
        paths += [one.lookup.file for one in self.looked_up.get(step, ())]
        own = [self.files.packages.content(folder / path) for path in paths if path]
        return list(dict.fromkeys([*own, *self.package(step).contents]))

    def actions(self, step: str) -> list[tuple[str, Action]]:
        """Each with its title: its name, or else its command as written."""
        listed = enumerate(self.steps[step].run)
        return [(one.name or self.written_command(step, index), one) for index, one in listed]

    def written_command(self, step: str, index: int) -> str:
        """An action's command, with no value filled in."""
        *_, at = self.source.as_written(("steps", step, "run", index))
        return " ".join(map(str, self.source.mapping("steps", step)["run"][at]["command"]))

    def kept_secrets(self, step: str) -> list[str]:
        """The NoEcho parameters that have no value unless the stack has one already."""
        template = self.templates[step]
        omitted = template.no_echo_parameters - self.steps[step].parameters.keys()
        return sorted(name for name in omitted if "Default" not in template.parameters[name])

    def generated(self, step: str) -> dict[str, Bootstrap]:
        entries = self.steps[step].bootstrap
        if step not in self.templates:  # It is in S3, and any entry may be a generated one.
            return entries
        return generated_entries(entries, self.template_to_send(step)) if entries else {}

    @cached_property
    def waits(self) -> Waits:
        return Waits(self.steps, self.templates, self._written_needs, self._needs)

    def problem(self, *keys: str | int, message: str, remedy: str = "") -> Problem:
        """A problem at a key path, such as "steps", "web", "parameters"."""
        return self.source.problem(self.source.as_written(keys), message, remedy)

    @cached_property
    def _imports(self) -> graph.Imports:
        return graph.Imports(self.steps, self.templates)

    @cached_property
    def _written_needs(self) -> graph.Needs:
        """The timeouts in generated templates come from these, which no caller can change."""
        return self._imports.as_written(graph.stated_needs(self.steps, self.skipped))

    @cached_property
    def _needs(self) -> graph.Needs:
        return self._imports.as_located(self._written_needs, self.caller)

    @cached_property
    def _upstream(self) -> dict[str, frozenset[str]]:
        return graph.upstream_steps(self.steps, self._needs)

    @cached_property
    def _attributes(self) -> dict[str, set[Reference]]:
        return wanted_attributes(self.steps, self.waves)

    @cached_property
    def _to_send(self) -> dict[tuple[str, int], Template]:
        return {}

    @cached_property
    def _packages(self) -> dict[str, Package]:
        return {}


def no_echo_values(steps: Mapping[str, Step], templates: Mapping[str, Template]) -> Iterator[str]:
    """What the steps give to NoEcho parameters, as far as that is known before a run."""
    for name, template in templates.items():
        for parameter in sorted(template.no_echo_parameters):
            value = steps[name].parameters.get(parameter)
            if isinstance(value, str) and not isinstance(value, Late):
                yield value
