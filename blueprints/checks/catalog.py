"""Every check on a loaded blueprint. Add a new one to one of these lists.

A check may meet a blueprint with faults: a step's template may be unread, and a part that was
reported already is left out (`blueprint.source.is_faulty`).
"""

from collections.abc import Callable, Iterable, Iterator

from phasegate.blueprints.checks import actions as action_checks
from phasegate.blueprints.checks import blueprint as blueprint_checks
from phasegate.blueprints.checks import bootstrap as bootstrap_checks
from phasegate.blueprints.checks import environments as environment_checks
from phasegate.blueprints.checks import lookups as lookup_checks
from phasegate.blueprints.checks import rehearsal as rehearsal_checks
from phasegate.blueprints.checks import rollout as rollout_checks
from phasegate.blueprints.checks import schedules as schedule_checks
from phasegate.blueprints.checks import step as step_checks
from phasegate.blueprints.checks import template as template_checks
from phasegate.blueprints.checks import waves as wave_checks
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.problems import InputError, Problem

BLUEPRINT_CHECKS: list[Callable[[Blueprint], Iterable[Problem]]] = [
    blueprint_checks.names,
    blueprint_checks.has_steps,
    blueprint_checks.old_names,
    blueprint_checks.order_of_skipped_steps,
    environment_checks.names,
    environment_checks.distinct_default_stacks,
    environment_checks.compared_names,
    environment_checks.rehearsal_environment,
    blueprint_checks.one_step_per_stack,
    blueprint_checks.state_url,
    blueprint_checks.rehearsal_inputs,
    rehearsal_checks.problems,
    rehearsal_checks.parameters,
    schedule_checks.problems,
    wave_checks.environments,
    wave_checks.gate_resources,
    blueprint_checks.references_exist,
    blueprint_checks.no_deadlock,
]

# For every step.
STEP_CHECKS: list[Callable[[Blueprint, str], Iterable[Problem]]] = [
    step_checks.settings,
    step_checks.awaited_steps,
    step_checks.own_references,
    step_checks.has_template_if_needed,
    step_checks.logical_ids,
    step_checks.bootstrap_scripts,
    bootstrap_checks.problems,
    step_checks.gate_resources,
    action_checks.problems,
    lookup_checks.hosted_template,
    lookup_checks.sources,
]

# For every step whose template could be read.
TEMPLATE_CHECKS: list[Callable[[Blueprint, str], Iterable[Problem]]] = [
    template_checks.parameter_names,
    template_checks.parameter_values,
    template_checks.signal_timeouts,
    template_checks.capabilities,
    template_checks.size,
    rollout_checks.problems,
]


# Of the first list, those whose answer can change when a lookup or a template in S3 is read.
_AFTER_READING = [blueprint_checks.references_exist, blueprint_checks.no_deadlock]


def find_problems(blueprint: Blueprint, *, again: bool = False) -> Iterator[Problem]:
    for check in _AFTER_READING if again else BLUEPRINT_CHECKS:
        yield from check(blueprint)
    for name in blueprint.steps:
        checks = STEP_CHECKS + TEMPLATE_CHECKS if name in blueprint.templates else STEP_CHECKS
        for step_check in checks:
            try:
                yield from step_check(blueprint, name)
            except InputError as error:
                yield from error.problems
