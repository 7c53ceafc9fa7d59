"""What deleting a stack would take with it."""

from collections.abc import Iterable
from dataclasses import replace

from phasegate.blueprints.cfn.types import NESTED_STACK
from phasegate.tasks.stacks.diff import Change, estimate_changes, is_retained
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.stacks.reader import StackReader


def inventory(reader: StackReader, stack: Stack) -> list[Change]:
    """Its live resources, those of nested stacks too, each as `delete` or `retain`."""
    if stack.status in ("REVIEW_IN_PROGRESS", "DELETE_COMPLETE"):
        return []
    template = reader.template(stack, "Processed")
    resources = reader.resources(stack.id)
    types = {
        name: resource.type
        for name, resource in resources.items()
        if resource.physical_id and resource.status not in ("DELETE_COMPLETE", "DELETE_SKIPPED")
    }
    if stack.status in ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS"):
        # These may exist by the time that the stack is deleted.
        coming = estimate_changes(None, template, {}, ())
        types = {change.resource: change.type for change in coming} | types
    found = []
    for name, kind in types.items():
        retained = is_retained(template, name)
        found.append(Change("retain" if retained else "delete", name, kind))
        nested_id = resources[name].physical_id if name in resources else ""
        if kind == NESTED_STACK and nested_id and not retained:
            nested = reader.describe(nested_id)
            inner = inventory(reader, nested) if nested else []
            found += [replace(one, resource=f"{name}.{one.resource}") for one in inner]
    return found


def retained_warnings(changes: Iterable[Change]) -> list[str]:
    return [
        f"{change.resource} ({change.type}) is retained, and may still cost money."
        for change in changes
        if change.action == "retain"
    ]
