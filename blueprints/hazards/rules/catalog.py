"""Runs every rule that looks at one stack alone."""

from collections.abc import Iterable, Iterator, Mapping

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.types import GROUP
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.hazards.machines import Machine, machines_of
from phasegate.blueprints.hazards.rules import groups, signals
from phasegate.blueprints.hazards.rules.commands import script_hazards
from phasegate.blueprints.hazards.rules.early_exits import failure_not_signalled
from phasegate.blueprints.hazards.rules.policies import policy_conflicts
from phasegate.blueprints.hazards.rules.polling_loops import unbounded_wait
from phasegate.blueprints.hazards.rules.timeouts import timeout_limit
from phasegate.blueprints.hazards.rules.unquoted_values import yaml_retyped


def find_hazards(template: Template, parameters: Mapping[str, str] | None = None) -> list[Finding]:
    """The findings, in the order of their lines. Parameters not given take their defaults."""
    stack = CheckedStack(template, parameters)
    return in_order([*stack_hazards(stack), *policy_conflicts([stack])])


def stack_hazards(stack: CheckedStack) -> Iterator[Finding]:
    machines = machines_of(stack)
    for found in _all_hazards(stack, machines):
        # A finding in a launch template is also suppressed if all of its users suppress it.
        users = [machine.name for machine in machines if found.resource in machine.sources]
        users_ignore_it = bool(users) and all(stack.ignores(found.rule, user) for user in users)
        if not stack.ignores(found.rule, found.resource) and not users_ignore_it:
            yield found


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """The findings by file and line, without the repeats that shared scripts and templates give."""
    return sorted(
        set(findings), key=lambda it: (it.file, it.line, it.rule, it.resource, it.message)
    )


def _all_hazards(stack: CheckedStack, machines: list[Machine]) -> Iterator[Finding]:
    yield from yaml_retyped(stack)
    yield from timeout_limit(stack)
    yield from signals.bootstrap_not_awaited(stack, machines)
    yield from signals.signal_target(stack, machines)
    yield from signals.serial_boot(stack, machines)
    yield from signals.stale_wait_condition(stack, machines)
    for machine in machines:
        yield from failure_not_signalled(stack, machine)
        yield from script_hazards(stack, machine)
        yield from unbounded_wait(stack.template.file, machine)
        if machine.type == GROUP:
            yield from groups.roll_without_signals(stack, machine)
            yield from groups.roll_drops_capacity(stack, machine)
            yield from groups.signal_before_healthy(stack, machine)
            yield from groups.grace_too_short(stack, machine)
            yield from groups.init_from_api(stack, machine)
