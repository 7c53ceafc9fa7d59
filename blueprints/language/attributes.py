"""Outputs added to a template, because no API reads a resource's attributes."""

from collections.abc import Iterable, Mapping
from typing import Any

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Reference, references


def wanted_attributes(steps: Mapping[str, Step]) -> dict[str, set[Reference]]:
    """For each step, the attributes of its resources that must come out as outputs."""
    wanted: dict[str, set[Reference]] = {}
    for name, step in steps.items():
        # A stack has no outputs until its own instances have configured, so they get the
        # attributes of their own stack through the latch.
        in_bootstrap = [one for one in references(step.bootstrap) if one.step != name]
        for reference in (*step.references_outside_bootstrap(), *in_bootstrap):
            if reference.kind == "resources" and reference.output:
                wanted.setdefault(reference.step, set()).add(reference)
    return wanted


def attribute_output(template: Template, reference: Reference) -> dict[str, Any]:
    output: dict[str, Any] = {"Value": {"Fn::GetAtt": [reference.name, reference.attribute]}}
    # CloudFormation refuses an output that reads a resource whose condition is false.
    if condition := template.resources.get(reference.name, {}).get("Condition"):
        output["Condition"] = condition
    return output


def add_attribute_outputs(template: Template, wanted: Iterable[Reference]) -> Template:
    added = {
        reference.output: attribute_output(template, reference)
        for reference in sorted(wanted)
        if reference.output not in template.outputs
    }
    if not added:
        return template
    outputs = template.data.get("Outputs")
    outputs = outputs if isinstance(outputs, dict) else {}
    return template.rewritten({**template.data, "Outputs": {**outputs, **added}})
