"""The templates that a stack passes through during a migration. Pure."""

import copy
from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

from phasegate.blueprints.cfn.template import SUB_VARIABLE, Template, as_list
from phasegate.tasks.queue_policies.ownership import MARK, PLACEHOLDER, Target
from phasegate.tasks.state.journal import as_cloudformation_returns


def respelled(deployed: Template, like: Template) -> Template:
    """GetTemplate turns text outside ASCII into '?'. The new template may still have it whole."""
    if like.text.isascii() or "?" not in deployed.text:
        return deployed

    def mend(old: Any, new: Any) -> Any:
        if isinstance(old, dict) and isinstance(new, dict):
            return {key: mend(part, new.get(key)) for key, part in old.items()}
        if isinstance(old, list) and isinstance(new, list):
            return [mend(part, other) for part, other in zip(old, chain(new, old), strict=False)]
        return new if isinstance(new, str) and as_cloudformation_returns(new) == old else old

    return deployed.rewritten(mend(deployed.data, like.data))


def pinned(template: Template, names: Collection[str]) -> Template:
    """The template with Retain on these policies. It is the same object if they all have that."""
    names = [name for name in names if template.resources[name].get("DeletionPolicy") != "Retain"]
    if not names:
        return template
    data = copy.deepcopy(template.data)
    for name in names:
        data["Resources"][name] = _marked(template, name, "pinned") | {"DeletionPolicy": "Retain"}
    return template.rewritten(data)


def ordered(template: Template, waits: Mapping[str, Collection[str]]) -> Template:
    """The template with a DependsOn from each new owner to the old ones."""
    data = copy.deepcopy(template.data)
    for name, earlier in waits.items():
        already = as_list(template.resources[name].get("DependsOn"))
        needs = [*already, *sorted(set(earlier) - set(already))]
        data["Resources"][name] = _marked(template, name, "ordered") | {"DependsOn": needs}
    return template.rewritten(data)


def _marked(template: Template, name: str, why: str) -> dict[str, Any]:
    """CloudFormation may ignore a new DeletionPolicy or DependsOn unless Metadata changes too."""
    resource: dict[str, Any] = template.resources[name]
    return resource | {"Metadata": {**(resource.get("Metadata") or {}), MARK: why}}


def letting_go(
    template: Template,
    keeps: Mapping[str, Collection[Target]],
    physical_ids: Mapping[str, str],
    released: Collection[Target],
) -> Template:
    """Each policy in `keeps` is left with only those queues, and removed if there are none."""
    data = copy.deepcopy(template.data)
    resources = data["Resources"]
    gone = {name: physical_ids[name] for name, queues in keeps.items() if not queues}
    for name, queues in keeps.items():
        if queues:
            resources[name]["Properties"]["Queues"] = [queue.address for queue in sorted(queues)]
        else:
            del resources[name]
    for resource in resources.values():
        needs = as_list(resource.get("DependsOn")) if isinstance(resource, dict) else []
        if any(name in gone for name in needs):
            resource["DependsOn"] = [name for name in needs if name not in gone]
            if not resource["DependsOn"]:
                del resource["DependsOn"]
    # A handle is free and inert. It keeps the stack from being empty, and its removal makes the
    # next update a real one, so that the stack can end on the author's own text.
    resources[PLACEHOLDER] = {
        "Type": "AWS::CloudFormation::WaitConditionHandle",
        "Metadata": {"Queues": [queue.address for queue in sorted(released)]},
    }
    return template.rewritten(_with_values(data, gone))


def _with_values(node: Any, ids: Mapping[str, str]) -> Any:
    """References to the removed policies become the values that they had."""

    def fill(text: str, shadowed: Collection[str] = ()) -> str:
        known = {name: value for name, value in ids.items() if name not in shadowed}
        return SUB_VARIABLE.sub(lambda use: known.get(use[1].partition(".")[0], use[0]), text)

    match node:
        case {"Ref": str(name)} | {"Fn::GetAtt": [str(name), *_] | str(name)} if (
            name.partition(".")[0] in ids
        ):
            return ids[name.partition(".")[0]]
        case {"Fn::Sub": str(text)}:
            return {"Fn::Sub": fill(text)}
        case {"Fn::Sub": [str(text), dict(variables)]}:
            return {"Fn::Sub": [fill(text, variables), _with_values(variables, ids)]}
        case dict():
            return {key: _with_values(part, ids) for key, part in node.items()}
        case list():
            return [_with_values(part, ids) for part in node]
    return node
