"""Where a secret goes once a stack is given it: into outputs, and so into other stacks. Pure."""

from collections.abc import Collection
from graphlib import TopologicalSorter

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.values import Secret, references
from phasegate.tasks.stacks.diff import mentions
from phasegate.tasks.state.records import Secrecy


def secrecy_of(template: Template, parameters: Collection[str]) -> Secrecy:
    """CloudFormation masks a NoEcho parameter, and not an output that is made from one."""
    secret = template.no_echo_parameters.union(parameters) & template.parameters.keys()
    outputs = [
        name
        for name, output in (template.outputs.items() if secret else ())
        if any(used in secret for used, _ in mentions(output))
    ]
    return Secrecy(parameters=sorted(secret), outputs=sorted(outputs))


def given_secrets(blueprint: Blueprint) -> dict[str, list[str]]:
    """By step, the parameters that are given a secret, or an output that is made from one."""
    given: dict[str, list[str]] = {}
    outputs: set[tuple[str, str | None]] = set()
    order = TopologicalSorter({name: sorted(blueprint.needs(name)) for name in blueprint.steps})
    for name in order.static_order():
        given[name] = [
            key
            for key, value in blueprint.steps[name].parameters.items()
            if isinstance(value, Secret)
            or any((one.step, one.output) in outputs for one in references(value))
        ]
        if template := blueprint.templates.get(name):
            outputs |= {(name, one) for one in secrecy_of(template, given[name]).outputs}
    return given
