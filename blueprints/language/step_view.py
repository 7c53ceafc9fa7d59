"""What is known about a step's template before a run starts."""

from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import Late, Secret


def step_values(step: Step) -> dict[str, Any]:
    """The step's parameters. Secrets and values from other steps are UNKNOWN."""
    return {
        name: UNKNOWN if isinstance(value, Late | Secret) else value
        for name, value in step.parameters.items()
    }


def step_view(step: Step, template: Template) -> TemplateView:
    place = Place(region=step.region or None, stack=step.stack)
    return TemplateView(template, step_values(step), place)
