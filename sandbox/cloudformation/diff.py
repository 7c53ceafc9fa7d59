"""What a new definition would do to a stack, in the words of a change set."""

from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any

from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.sandbox.cloudformation.definitions import referenced_names
from phasegate.sandbox.cloudformation.model import STACK_TYPE, Definition, Resource, Stack
from phasegate.sandbox.cloudformation.provisioner import changed_scopes
from phasegate.sandbox.cloudformation.resolver import Resolver
from phasegate.sandbox.resources.replacement import changed_properties, replacing_properties
from phasegate.sandbox.wire import AwsError, Json

# This takes a nested stack's resource as it is and as it is wanted. It returns the id of the
# nested change set, or None if the nested stack would not change.
DiffChild = Callable[[Resource, Resource], str | None]
_UNTAGGED = ("Policy", "WaitCondition", "WaitConditionHandle", "LaunchConfiguration", "Template")


def holds_unknown(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(holds_unknown, value.values()))
    if isinstance(value, list):
        return any(map(holds_unknown, value))
    return value is UNKNOWN


class Diff(Resolver):
    """A resolver to which the values of resources that are yet to change are UNKNOWN."""

    def __init__(
        self, stack: Stack, definition: Definition, child: DiffChild | None = None
    ) -> None:
        self._definition, self._diff_child = definition, child
        self._changes: dict[str, Json] = {}
        super().__init__(stack, definition)
        graph = self.graph()
        for name in TopologicalSorter(graph).static_order():
            if change := self._change(self.resource(name, graph[name])):
                self._changes[name] = change
        for name, old in stack.resources.items():
            if name not in graph:
                policy = old.policies.get("DeletionPolicy", _default_policy(old))
                action = policy.removesuffix("ExceptOnCreate")
                self._changes[name] = _resource_change(old, "Remove") | {"PolicyAction": action}

    @property
    def changes(self) -> list[Json]:
        return [{"Type": "Resource", "ResourceChange": c} for _, c in sorted(self._changes.items())]

    @property
    def is_empty(self) -> bool:
        old, new = self.stack.definition, self._definition
        return not (
            self._changes
            or self.stack.status in ("REVIEW_IN_PROGRESS", "CREATE_FAILED", "UPDATE_FAILED")
            or (old.tags, old.notifications) != (new.tags, new.notifications)
            or (old.parameters, old.resolved) != (new.parameters, new.resolved)
            or self.outputs() != self.stack.outputs
        )

    def ref(self, name: str) -> Any:
        change = self._changes.get(name, {})
        if change.get("Action") == "Add" or change.get("Replacement", "False") != "False":
            return UNKNOWN
        return super().ref(name)

    def attribute(self, name: str, attribute: str) -> Any:
        # CloudFormation cannot tell which attributes a modification will change.
        change = self._changes.get(name, {})
        if change.get("Action") == "Add" or "Properties" in change.get("Scope", ()):
            return UNKNOWN
        return super().attribute(name, attribute)

    def _change(self, new: Resource) -> Json | None:
        old = self.stack.resources.get(new.logical_id)
        if old is None or old.status == "CREATE_FAILED":
            return _resource_change(new, "Add")
        if old.type != new.type:
            raise AwsError(
                "Update of resource type is not permitted. The new template modifies resource "
                f"type of the following resources: [{new.logical_id}]"
            )
        replacing = replacing_properties(new.type, old.declared, new.declared, new.policies)
        details = [
            self._detail(new, name, name in replacing)
            for name in changed_properties(old.declared, new.declared)
        ]
        others = [scope for scope in changed_scopes(old, new) if scope != "Properties"]
        if self.stack.definition.tags != self._definition.tags and not new.type.endswith(_UNTAGGED):
            others.append("Tags")
        details += [_scope_detail(scope, "Static", "DirectModification") for scope in others]
        child = None
        if new.type == STACK_TYPE:
            child = self._diff_child(old, new) if self._diff_child else None
            if child or not self._diff_child:
                details.append(_scope_detail("Properties", "Dynamic", "Automatic"))
        if not details and old.status != "UPDATE_FAILED":
            return None
        causes = {d["Evaluation"] for d in details if d["Target"]["RequiresRecreation"] == "Always"}
        if "Static" in causes:
            replacement = "True"
        elif causes:
            replacement = "Conditional"
        else:
            replacement = "False"
        policy = new.policies.get("UpdateReplacePolicy", "Delete")
        return _resource_change(old, "Modify") | {
            "Replacement": replacement,
            "PolicyAction": f"ReplaceAnd{policy}" if causes else None,
            "Scope": sorted({detail["Target"]["Attribute"] for detail in details}),
            "Details": details,
            "ChangeSetId": child,
        }

    def _detail(self, new: Resource, name: str, replaces: bool) -> Json:
        written = (self.template.resources[new.logical_id].get("Properties") or {}).get(name)
        used = sorted(set(referenced_names(written)))
        before = self.stack.definition.parameters | self.stack.definition.resolved
        after = self._definition.parameters | self._definition.resolved
        source, cause, certain = "DirectModification", None, True
        if holds_unknown(new.declared.get(name)):
            causes = [one for one in used if one in self._changes]
            fresh = [
                one
                for one in causes
                if self._changes[one]["Action"] == "Add"
                or self._changes[one].get("Replacement") == "True"
            ]
            certain = bool(fresh)
            if causes:
                cause = fresh[0] if fresh else causes[0]
            source = "ResourceAttribute" if "Fn::GetAtt" in str(written) else "ResourceReference"
        elif moved := [one for one in used if before.get(one) != after.get(one)]:
            source, cause = "ParameterReference", moved[0]
        return {
            "Target": {
                "Attribute": "Properties",
                "Name": name,
                "RequiresRecreation": "Always" if replaces else "Never",
            },
            "Evaluation": "Static" if certain else "Dynamic",
            "ChangeSource": source,
            "CausingEntity": cause,
        }


def _default_policy(resource: Resource) -> str:
    database = resource.type in ("AWS::RDS::DBCluster", "AWS::RDS::DBInstance")
    return "Snapshot" if database and "DBClusterIdentifier" not in resource.declared else "Delete"


def _scope_detail(scope: str, evaluation: str, source: str) -> Json:
    target = {"Attribute": scope, "RequiresRecreation": "Never"}
    return {"Target": target, "Evaluation": evaluation, "ChangeSource": source}


def _resource_change(resource: Resource, action: str) -> Json:
    return {
        "Action": action,
        "LogicalResourceId": resource.logical_id,
        "PhysicalResourceId": resource.physical_id or None,
        "ResourceType": resource.type,
        "Scope": [],
        "Details": [],
    }
