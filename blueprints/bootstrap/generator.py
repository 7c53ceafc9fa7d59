"""A step's template with its `bootstrap` entries written in."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta

import isodate

from phasegate.blueprints.bootstrap import names
from phasegate.blueprints.bootstrap.access import grant_access
from phasegate.blueprints.bootstrap.editions import CURRENT_EDITION, FIRST_EDITION
from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.bootstrap.pieces import Piece, joined
from phasegate.blueprints.bootstrap.target import (
    BootstrapError,
    BootstrapTarget,
    condition_of,
    find_target,
    launch_template_of,
    section,
)
from phasegate.blueprints.bootstrap.timeouts import Waits
from phasegate.blueprints.bootstrap.user_data import (
    TooLarge,
    generated_user_data,
    offline_user_data,
)
from phasegate.blueprints.cfn.data import Json, dig
from phasegate.blueprints.cfn.signals import LONGEST_PAUSE, LONGEST_SIGNAL
from phasegate.blueprints.cfn.template import Template, as_list, referenced_names
from phasegate.blueprints.cfn.types import (
    GROUP,
    INSTANCE,
    LAUNCH_TEMPLATE,
    LISTENER,
    SSM_PARAMETER,
    TARGET_GROUP,
)
from phasegate.blueprints.digraph import find_cycle
from phasegate.blueprints.durations import parse_duration
from phasegate.blueprints.language.graph import configure_waits
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.source import BlueprintSource
from phasegate.blueprints.language.values import references
from phasegate.blueprints.problems import InputError


def generated_entries(entries: Mapping[str, Bootstrap], sent: Template) -> dict[str, Bootstrap]:
    """The `bootstrap` entries whose UserData phasegate generates.

    That leaves out an entry with only `init: offline` whose resource has UserData of its own.
    """
    return {
        name: entry
        for name, entry in entries.items()
        if not entry.only_init or names.generation_parameter(name) in sent.parameters
    }


def add_bootstrap(
    name: str,
    step: Step,
    template: Template,
    *,
    read_script: Callable[[str], str],
    waits: Waits,
    source: BlueprintSource,
    edition: int = CURRENT_EDITION,
) -> Template:
    """The template of the step `name`, with the scripts that `read_script` gives by their paths.

    An entry is skipped if another check reports its fault, such as a resource that is missing.
    """
    if not step.bootstrap:
        return template
    # A copy through JSON shares no objects, which YAML aliases would. So an edit changes one place.
    data = json.loads(json.dumps(template.data))
    problems = []
    for resource, bootstrap in step.bootstrap.items():
        try:
            if resource not in template.resources and template.has_macros:
                raise BootstrapError(
                    "it is not written out in the template", "Declare it directly."
                )
            if resource in template.of_type(INSTANCE, GROUP):
                target = find_target(template, resource)
                _EntryWriter(name, template, data, target, bootstrap).write(
                    read_script, waits, edition
                )
                _check_no_cycle(template, data)
        except BootstrapError as error:
            message = f"Bootstrap cannot be added to {resource}: {error.reason}."
            keys = ("steps", name, "bootstrap", resource)
            problems.append(source.problem(keys, message, error.remedy))
    if problems:
        raise InputError(*problems)
    return template.rewritten(data)


def _check_no_cycle(template: Template, data: Json) -> None:
    sent = Template(template.file, "", data, template.source)
    if cycle := find_cycle({name: sent.dependencies(name) for name in sent.resources}):
        raise BootstrapError(
            f"these resources would each wait for the next: {' -> '.join(cycle)}",
            "Remove a DependsOn or a reference between two of them.",
        )


def _duration(seconds: float) -> str:
    return str(isodate.duration_isoformat(timedelta(seconds=math.ceil(seconds))))


def _read_scripts(bootstrap: Bootstrap, read_script: Callable[[str], str]) -> dict[str, str]:
    """The text of `boot` and of `configure`. Another check reports one that cannot be read."""
    scripts = {}
    for part, file in (("boot", bootstrap.boot), ("configure", bootstrap.configure)):
        try:
            text = read_script(file) if file else ""
        except InputError:
            continue
        if text.strip():
            # An editor may add or remove the last line end, and that must not roll a group.
            text = text.rstrip() + "\n"
            is_runnable = bootstrap.is_windows or text.startswith("#!")
            scripts[part] = text if is_runnable else f"#!/bin/sh -e\n{text}"
    return scripts


class _EntryWriter:
    """Writes one `bootstrap` entry into `data`, which is a copy of the template's."""

    def __init__(
        self,
        step: str,
        template: Template,
        data: Json,
        target: BootstrapTarget,
        bootstrap: Bootstrap,
    ) -> None:
        self._step, self._template = step, template
        self._target, self._bootstrap, self._data = target, bootstrap, data
        self._resources = data["Resources"]
        self._resource = self._resources[target.name]
        self._generation = {"Ref": names.generation_parameter(target.name)}

    def write(self, read_script: Callable[[str], str], waits: Waits, edition: int) -> None:
        target, bootstrap, template = self._target, self._bootstrap, self._template
        launch = target.launch_data(self._resources)
        self._check_carrier_is_not_shared()
        if launch.get("UserData") and bootstrap.only_init:
            launch["UserData"] = offline_user_data(template, target, launch["UserData"])
            return
        self._check_has_no_user_data(launch)
        launch["UserData"], edition = self._user_data(
            _read_scripts(bootstrap, read_script), edition
        )
        new = grant_access(self._resources, target, bootstrap)
        condition = condition_of(self._resource)
        if inside := self._inside_latch():
            new[names.added(target.name, "Inside")] = inside | condition
        if bootstrap.on_change == "replace":
            new[names.added(target.name, "Launch")] = (
                self._replacing_launch_template(launch) | condition
            )
        self._declare(new)
        before = [names.added(target.name, "Policy"), *self._listeners()]
        own = as_list(self._resource.get("DependsOn"))
        self._resource["DependsOn"] = [*own, *(name for name in before if name not in own)]
        self._await_signals(waits.in_edition(edition).limit(self._step, target.name))

    def _user_data(self, scripts: Mapping[str, str], edition: int) -> tuple[Json, int]:
        """The UserData and its edition.

        Later editions are longer. Scripts that leave room only for an earlier one get that, so
        that an upgrade of phasegate refuses no blueprint.
        """
        template, target = self._template, self._target
        try:
            return generated_user_data(template, target, self._bootstrap, scripts, edition), edition
        except TooLarge:
            if edition == FIRST_EDITION:
                raise
        return self._user_data(scripts, edition - 1)

    def _check_carrier_is_not_shared(self) -> None:
        name, carrier = self._target.name, self._target.carrier
        for other, declared in self._template.resources.items():
            launches = declared["Type"] in (INSTANCE, GROUP) and name not in (other, carrier)
            if launches and carrier in referenced_names(declared.get("Properties")):
                raise BootstrapError(f"it shares {carrier} with {other}", "Give each its own.")

    def _check_has_no_user_data(self, launch: Json) -> None:
        inherited = launch_template_of(self._resources, launch.get("LaunchTemplate")) or ""
        theirs = dig(self._resources, inherited, "Properties", "LaunchTemplateData", "UserData")
        if theirs or launch.get("UserData"):
            holder = inherited if theirs else self._target.carrier
            raise BootstrapError(
                f"{holder} has UserData of its own",
                "Move its commands to the 'boot' and 'configure' scripts, without the signal, "
                "and remove UserData from the template. To keep it, remove this entry.",
            )

    def _declare(self, new: Json) -> None:
        parameters = section(self._data, "Parameters")
        [parameter] = self._generation.values()
        if taken := {parameter, *new} & {*parameters, *self._resources}:
            raise BootstrapError(f"the name {min(taken)} is taken", "Rename that in the template.")
        description = f"Set by phasegate: the release that {self._target.name} waits for."
        parameters[parameter] = {"Type": "String", "Description": description}
        self._resources.update(new)

    def _inside_latch(self) -> Json | None:
        """The latch for waits inside the stack, or None if there are no such waits.

        It is an SSM parameter that depends on the awaited resources, so CloudFormation writes it
        once they are complete. Its value carries their attributes, which no API can read. Nothing
        depends on it, so the waiting instance launches at once.
        """
        declared, step = self._template.resources, self._step
        points = configure_waits(step, self._bootstrap)
        awaited = {one.resource for one in points if one.step == step} & declared.keys()
        awaited.discard(self._target.name)
        if not awaited:
            return None
        wanted = {
            (one.name, one.attribute) for one in references(self._bootstrap) if one.step == step
        }
        # DependsOn may not name a resource whose condition is false. A Ref inside an Fn::If may.
        optional = {name for name in awaited if "Condition" in declared[name]}
        value: list[Piece] = [self._generation]
        for name, attribute in sorted(wanted | {(name, "id") for name in optional}):
            if name in awaited:
                node = {"Ref": name} if attribute == "id" else {"Fn::GetAtt": [name, attribute]}
                entry = joined([f" {name}.{attribute}:", {"Fn::Base64": node}])
                guarded = {"Fn::If": [declared[name].get("Condition"), entry, ""]}
                value.append(guarded if name in optional else entry)
        path = names.latch_path("${AWS::StackName}", self._target.name, names.INSIDE)
        properties = {"Name": {"Fn::Sub": path}, "Type": "String", "Value": joined(value)}
        plain = sorted(awaited - optional - {name for name, _ in wanted})
        order = {"DependsOn": plain} if plain else {}
        return {"Type": SSM_PARAMETER, **order, "Properties": properties}

    def _replacing_launch_template(self, launch: Json) -> Json:
        """A launch template whose name changes with each generation, which `launch` then uses.

        CloudFormation only restarts an instance for new UserData, but it replaces the instance
        for a new launch template.
        """
        if self._target.is_group:
            raise BootstrapError(
                "'on_change' is for a single instance", "Remove it: groups are rolled."
            )
        if "LaunchTemplate" in launch:
            raise BootstrapError(
                "'on_change: replace' needs to set its LaunchTemplate, and it has one",
                "Remove 'on_change', and replace it by changing that launch template.",
            )
        name = names.added(self._target.name, "Launch")
        launch["LaunchTemplate"] = {
            "LaunchTemplateId": {"Ref": name},
            "Version": {"Fn::GetAtt": [name, "LatestVersionNumber"]},
        }
        tags = [{"Key": names.GENERATION_TAG, "Value": self._generation}]
        properties = {
            "LaunchTemplateName": joined(["phasegate-", self._generation]),
            "LaunchTemplateData": {
                "TagSpecifications": [{"ResourceType": "instance", "Tags": tags}]
            },
        }
        return {"Type": LAUNCH_TEMPLATE, "Properties": properties}

    def _listeners(self) -> Iterator[str]:
        """The listeners that the group must depend on if it is to wait for health.

        A target group runs no health checks until a listener uses it. DependsOn may not name a
        listener under another Condition, so the group refers to that one in its Metadata instead.
        """
        if not self._bootstrap.wait_for_health:
            return
        declared, properties = self._template.resources, self._resource.get("Properties")
        targets = dig(properties, "TargetGroupARNs")
        if not (targets or dig(properties, "LoadBalancerNames")):
            raise BootstrapError(
                "'wait_for_health' is for a group with TargetGroupARNs or LoadBalancerNames",
                "Remove it, and use a target_health or instance_health gate under 'ready'.",
            )
        users: dict[str, None] = {}
        for group in referenced_names(targets):
            if dig(declared, group, "Type") == TARGET_GROUP:
                found = [
                    name
                    for name, one in declared.items()
                    if one["Type"].startswith(LISTENER) and group in referenced_names(one)
                ]
                if not found:
                    raise BootstrapError(
                        f"no listener in the template uses {group}, so it would never be healthy",
                        "Add the listener or its rule here, or remove 'wait_for_health'.",
                    )
                users |= dict.fromkeys(found)
        for name in users:
            condition = declared[name].get("Condition")
            if condition in (None, self._resource.get("Condition")):
                yield name
            else:
                guarded = {"Fn::If": [condition, {"Ref": name}, ""]}
                section(self._resource, "Metadata")[f"PhasegateAfter{name}"] = guarded

    def _await_signals(self, limit: float) -> None:
        resource = self._resource
        signal = section(section(resource, "CreationPolicy"), "ResourceSignal")
        signal["Timeout"] = _duration(min(limit, LONGEST_SIGNAL))
        if not self._target.is_group:
            signal["Count"] = 1
            return
        properties = resource["Properties"]
        least, desired = properties.get("MinSize", 1), properties.get("DesiredCapacity")
        signal.setdefault("Count", least if desired is None else _or_else(desired, least))
        _make_roll_await_signals(resource.get("UpdatePolicy"), limit)


def _make_roll_await_signals(policy: object, limit: float) -> None:
    """Makes a rolling update wait for signals, in each branch of an Fn::If.

    Otherwise it would go on while its new instances wait at the latch, or after they have failed.
    """
    match policy:
        case {"Fn::If": [_, yes, no]}:
            _make_roll_await_signals(yes, limit)
            _make_roll_await_signals(no, limit)
        case dict() if policy.get("AutoScalingRollingUpdate") is not None:
            rolling = section(policy, "AutoScalingRollingUpdate")
            own = rolling.get("PauseTime")
            pause = 0.0
            with suppress(ValueError):
                pause = parse_duration(own).total_seconds()
            rolling["PauseTime"] = _duration(min(max(limit, pause), LONGEST_PAUSE))
            rolling["WaitOnResourceSignals"] = True


def _or_else(node: object, fallback: object) -> object:
    """The node, with the fallback in place of each AWS::NoValue."""
    match node:
        case {"Ref": "AWS::NoValue"}:
            return fallback
        case {"Fn::If": [condition, yes, no]}:
            return {"Fn::If": [condition, _or_else(yes, fallback), _or_else(no, fallback)]}
    return node
