"""Outputs added to a template, because no API reads a resource's attributes."""

from collections.abc import Iterable, Mapping
from typing import Any

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Reference, references
from phasegate.blueprints.language.wave import Wave


def wanted_attributes(
    steps: Mapping[str, Step], waves: Iterable[Wave]
) -> dict[str, set[Reference]]:
    """For each step, the attributes of its resources that must come out as outputs."""
    used = list(references(list(waves)))
    for name, step in steps.items():
        # A stack has no outputs until its own instances have configured, so they get the
        # attributes of their own stack through the latch.
        used += [one for one in references(step.bootstrap) if one.step != name]
        used += step.references_outside_bootstrap()
    wanted: dict[str, set[Reference]] = {}
    for reference in (one for one in used if one.kind == "resources" and one.output):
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
