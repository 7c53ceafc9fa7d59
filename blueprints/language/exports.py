"""The names that a step's template exports and imports, where they are known before a run."""

from collections.abc import Iterator
from typing import Any

from phasegate.blueprints.cfn.template import Template
from phasegate.blueprints.cfn.view import Resolvers, TemplateView
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.step_view import step_view

# An export can be imported only in its own account and region. So these have one value in both
# templates, and a placeholder for each is enough to compare two names.
_PLACEHOLDERS = Resolvers(
    pseudo_parameters={
        name: f"${{{name}}}" for name in ("AWS::Region", "AWS::AccountId", "AWS::Partition")
    }
)


def exported_names(step: Step, template: Template) -> set[str]:
    return _names(step, template, "Export", template.outputs)


def imported_names(step: Step, template: Template) -> set[str]:
    entries = [*template.resources.values(), *template.outputs.values()]
    return _names(step, template, "Fn::ImportValue", entries)


def name_in(name: str, account: str, region: str | None) -> str:
    """An exported or imported name, with what is known of its place put for the placeholders."""
    for pseudo_parameter, value in (("AWS::AccountId", account), ("AWS::Region", region)):
        if value:
            name = name.replace(f"${{{pseudo_parameter}}}", value)
    return name


def _names(step: Step, template: Template, key: str, tree: object) -> set[str]:
    if key.removeprefix("Fn::") not in template.text:
        return set()
    # Conditions are decided without the placeholders, which would make an Fn::Equals false.
    view = step_view(step, template)
    with_placeholders = TemplateView(template, view.values, view.place, _PLACEHOLDERS)
    names = set()
    for node in _nodes_under(tree, key, view):
        name = with_placeholders.value(node.get("Name", node) if isinstance(node, dict) else node)
        if isinstance(name, str):
            names.add(name)
    return names


def _nodes_under(node: object, key: str, view: TemplateView) -> Iterator[Any]:
    """The values under `key` at any depth, apart from those that a condition rules out."""
    match node:
        case {"Condition": str(name)} if view.condition(name) is False:
            pass
        case {"Fn::If": [str(name), yes, no]} if (holds := view.condition(name)) is not None:
            yield from _nodes_under(yes if holds else no, key, view)
        case dict():
            for name, part in node.items():
                if name == key:
                    yield part
                yield from _nodes_under(part, key, view)
        case list():
            for part in node:
                yield from _nodes_under(part, key, view)
