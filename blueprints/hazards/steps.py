"""The hazards in the templates that a blueprint sends, except those that it remedies itself."""

from collections.abc import Iterator
from pathlib import Path

from phasegate.blueprints.cfn.update_policy import ROLLING_UPDATE
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.hazards.located_text import LocatedText, rows
from phasegate.blueprints.hazards.rules.catalog import in_order, stack_hazards
from phasegate.blueprints.hazards.rules.commands import bashism_under_sh, metadata_without_token
from phasegate.blueprints.hazards.rules.policies import policy_conflicts
from phasegate.blueprints.hazards.shell.scripts import Script, language_of
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.packaging.package import Package

# With a `rollout`, phasegate itself waits for health, so the instance's script need not.
_BY_ROLLOUT = ("signal-before-healthy",)


def stacks_of(blueprint: Blueprint) -> list[CheckedStack]:
    """Those of the steps, and their nested stacks whose templates are local."""
    return [one for name in blueprint.templates for one in _step_stack(blueprint, name).family()]


def _step_stack(blueprint: Blueprint, name: str) -> CheckedStack:
    step, package = blueprint.steps[name], blueprint.package(name)
    stack = CheckedStack(package.template, step.parameters, name, step.region or "")
    _nest(stack, package)
    return stack


def _nest(stack: CheckedStack, package: Package) -> None:
    for name, child in package.nested_in(stack).items():
        if stack.may_exist(name):
            _nest(stack.nest(name, child.template), child)


def blueprint_hazards(blueprint: Blueprint) -> list[Finding]:
    stacks = stacks_of(blueprint)
    findings = list(policy_conflicts(stacks))
    for stack in (one for one in stacks if not one.parent):
        step = blueprint.steps[stack.name]
        findings += [found for found in stack_hazards(stack) if not _remedied(found, step, stack)]
        findings += [
            found
            for found in _script_hazards(blueprint, step)
            if not stack.ignores(found.rule, found.resource)
        ]
    nested = (found for one in stacks if one.parent for found in stack_hazards(one))
    return in_order([*findings, *dict.fromkeys(nested)])


def _remedied(found: Finding, step: Step, stack: CheckedStack) -> bool:
    # A rolling update moves on at the instance's own signal, whatever phasegate sees.
    return (
        found.rule in _BY_ROLLOUT
        and found.resource in step.rollout
        and not stack.value_at(found.resource, *ROLLING_UPDATE)
    )


def _script_hazards(blueprint: Blueprint, step: Step) -> Iterator[Finding]:
    """The hazards in `boot` and `configure`. Endless loops are none, since `timeout` ends them."""
    folder = Path(blueprint.source.file).parent
    for resource, bootstrap in step.bootstrap.items():
        for name in filter(None, (bootstrap.boot, bootstrap.configure)):
            text = blueprint.files.script(name)
            # With no #! line, bootstrap runs a script with /bin/sh, whatever its name.
            language = "powershell" if bootstrap.is_windows else language_of(text) or "sh"
            script = Script(resource, LocatedText.of(rows(text, 1)), language, "file", name)
            yield from metadata_without_token(str(folder / name), script)
            yield from bashism_under_sh(str(folder / name), script)
