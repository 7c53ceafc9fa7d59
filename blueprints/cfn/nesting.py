"""What a template passes to a stack that it nests."""

from dataclasses import replace
from typing import Any

from phasegate.blueprints.cfn.data import dig, is_intrinsic
from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.syntax.scalars import as_text


def view_inside(view: TemplateView, name: str, child: Template) -> TemplateView:
    """The template of the nested stack `name`, with the values that it is passed."""
    return TemplateView(child, _passed(view.expanded, name, child), replace(view.place, stack=None))


def _passed(view: TemplateView, name: str, child: Template) -> dict[str, Any]:
    given = dig(view.template.resources, name, "Properties", "Parameters") or {}
    if not isinstance(given, dict) or is_intrinsic(given):
        return dict.fromkeys(child.parameters, UNKNOWN)
    values = {key: view.value(node) for key, node in given.items()}
    return {
        key: as_text(value) if isinstance(value, str | int | float) else UNKNOWN
        for key, value in values.items()
        if value is not None
    }
