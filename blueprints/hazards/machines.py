"""What each instance or group runs at boot, whom it signals, and who waits for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from phasegate.blueprints.cfn.data import is_true
from phasegate.blueprints.cfn.intrinsics import UNKNOWN
from phasegate.blueprints.cfn.signals import RESOURCE_SIGNAL, SUCCESSFUL_PERCENT
from phasegate.blueprints.cfn.template import as_list, referenced_names
from phasegate.blueprints.cfn.types import (
    GROUP,
    INIT,
    INSTANCE,
    LAUNCH_CONFIGURATION,
    LAUNCH_TEMPLATE,
    LIFECYCLE_HOOK,
    WAIT_CONDITION,
)
from phasegate.blueprints.cfn.update_policy import ROLLING_UPDATE, has_certain_rolling_update
from phasegate.blueprints.cfn.view import Found
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.located_text import PLACEHOLDER, text_of
from phasegate.blueprints.hazards.shell.scripts import (
    HelperCall,
    Script,
    language_of,
    user_data_scripts,
)
from phasegate.blueprints.syntax.documents import Keys

OWN_STACK = ("⟦AWS::StackName⟧", "⟦AWS::StackId⟧")
SIGNALLERS = "cfn-signal|signal-resource|Send-CFNResourceSignal"


@dataclass(frozen=True)
class SignalCall:
    script: Script
    call: HelperCall
    target: str | None
    """A name in this template, or None if the script works it out or signals another stack."""
    by_url: bool


class Machine:
    """An instance, a group, or a launch template or configuration that neither of those uses."""

    def __init__(self, stack: CheckedStack, name: str) -> None:
        self.stack, self.name = stack, name
        self.type = stack.types[name]
        launches = [
            other
            for key in ("LaunchConfigurationName", "LaunchTemplate", "MixedInstancesPolicy")
            for other in referenced_names(stack.find(name, "Properties", key).node, stack.condition)
            if stack.types.get(other) in (LAUNCH_TEMPLATE, LAUNCH_CONFIGURATION)
        ]
        self.sources = list(dict.fromkeys([name, *(launches or _named_launch(stack, name))]))
        """The resources that hold its launch settings. An earlier one overrides a later one."""

    def setting(self, *keys: str) -> Found:
        """A launch setting as written, and its path."""
        for source in self.sources:
            inner = ("LaunchTemplateData",) if self.stack.types[source] == LAUNCH_TEMPLATE else ()
            found = self.stack.find(source, "Properties", *inner, *keys)
            if found.node is not None:
                return found
        return Found(None, ())

    @cached_property
    def user_data(self) -> list[Script]:
        node, path = self.setting("UserData")
        if node is None:
            return []
        texts = (text_of(self.stack, *branch) for branch in _branches(self.stack, node, path))
        return [
            script
            for text in texts
            for script in user_data_scripts(str(path[1]), text)
            if script.text.value.strip()
        ]

    @property
    def has_bootstrap(self) -> bool:
        """Whether UserData does anything: it may be a bare `#!/bin/bash`, or only settings."""
        return self.is_one_line or not all(_is_settings(script) for script in self.user_data)

    @property
    def lacks_interpreter(self) -> bool:
        """Whether UserData starts with a command, so that cloud-init takes it for mere data."""
        node, path = self.setting("UserData")
        texts = [text_of(self.stack, *it).value for it in _branches(self.stack, node, path)]
        starts_with_command = all(
            re.match(r"\s*[a-z/][\w./-]* ", text) and not re.search(r"#!|<\w+>|⟦\?⟧", text)
            for text in texts
        )
        return starts_with_command and any(one.script.origin == "UserData" for one in self.signals)

    @property
    def is_one_line(self) -> bool:
        """Whether an Fn::Join without line breaks left the commands on the `#!` line."""
        return any(
            re.fullmatch(r"#![^\n]*cfn-(?:init|signal)[^\n]*\s*", script.text.value)
            for script in self.user_data
        )

    @cached_property
    def init_calls(self) -> list[tuple[Script, HelperCall]]:
        return [(script, call) for script in self.user_data for call in script.calls("cfn-init")]

    @cached_property
    def scripts(self) -> list[Script]:
        """UserData, and the commands and files of the config sets that it asks for."""
        configs: dict[tuple[str, str], None] = {}
        for _, call in self.init_calls:
            named = call.option("-r", "--resource")
            sets = call.option("-c", "--configsets", "--configset") or "default"
            for holder in [named] if named in self.stack.types else self.sources:
                for config in _configs(self.stack.find(holder, "Metadata", INIT).node, sets):
                    configs[holder, config] = None
        return self.user_data + [it for key in configs for it in self._config_scripts(*key)]

    @cached_property
    def possible_scripts(self) -> list[Script]:
        """`scripts`, and all of the Init metadata if UserData does not call cfn-init.

        The image or a downloaded script may still call it.
        """
        if self.init_calls or self.is_one_line:
            return self.scripts
        return self.scripts + [
            script
            for holder in self.sources
            for config in _configs(self.stack.find(holder, "Metadata", INIT).node, "")
            for script in self._config_scripts(holder, config)
        ]

    @cached_property
    def signals(self) -> list[SignalCall]:
        return [
            self._signal(script, call)
            for script in self.possible_scripts
            for call in script.calls(SIGNALLERS)
        ]

    @cached_property
    def wait_conditions(self) -> list[str]:
        """The wait conditions that it signals.

        If there are none, those that depend on it and whose handles no other machine is given.
        """
        stack = self.stack
        conditions = stack.of_type(WAIT_CONDITION)
        if not conditions:
            return []
        held = {name for source in self.sources for name in stack.dependencies(source)}
        targets = {signal.target for signal in self.signals}
        if own := [it for it in conditions if it in targets or held & handles_of(stack, it)]:
            return own
        others = stack.of_type(INSTANCE, LAUNCH_TEMPLATE, LAUNCH_CONFIGURATION)
        return [
            name
            for name in conditions
            if self.name in stack.dependencies(name)
            and not any(handles_of(stack, name) & stack.dependencies(other) for other in others)
        ]

    @property
    def capacity(self) -> int | None:
        """How many instances it starts with, if that is known."""
        if self.type != GROUP:
            return 1
        least = self.stack.number(self.name, "Properties", "MinSize")
        return self.stack.number(self.name, "Properties", "DesiredCapacity", default=least)

    @property
    def rolls(self) -> bool:
        """Whether it has a rolling update. The rules stay quiet where that is not certain."""
        return has_certain_rolling_update(self.stack, self.name)

    @property
    def rolls_on_signals(self) -> bool:
        return self.rolls and is_true(
            self.stack.value_at(self.name, *ROLLING_UPDATE, "WaitOnResourceSignals")
        )

    @property
    def has_launch_hook(self) -> bool:
        """Whether a lifecycle hook keeps each new instance out of service until it reports."""
        stack = self.stack
        hooks = [stack.find(self.name, "Properties", "LifecycleHookSpecificationList").node]
        for hook in stack.of_type(LIFECYCLE_HOOK):
            if self.name in stack.dependencies(hook):
                hooks.append(stack.value_at(hook, "Properties", "LifecycleTransition"))
        return "EC2_INSTANCE_LAUNCHING" in str(hooks)

    @property
    def image(self) -> str:
        """Whatever the template says about the image's name, in lower case."""
        node = self.setting("ImageId").node
        names = [name for name in referenced_names(node) if name in self.stack.template.parameters]
        values = [
            self.stack.given.get(name, self.stack.template.parameters[name].get("Default"))
            for name in names
        ]
        return str([node, values]).lower()

    def _signal(self, script: Script, call: HelperCall) -> SignalCall:
        resource = call.option("--resource", "--logical-resource-id", "-logicalresourceid")
        if resource is not None:
            stack = call.option("--stack", "--stack-name", "-stackname") or ""
            # A stack name that the script works out is taken to be this stack's, if this template
            # has the resource.
            own = stack in OWN_STACK or ("⟦" not in stack and resource in self.stack.types)
            is_literal = re.fullmatch(r"[A-Za-z0-9]+", resource)
            return SignalCall(script, call, resource if own and is_literal else None, by_url=False)
        for previous, word in zip(["", *call.words], call.words, strict=False):
            named = PLACEHOLDER.fullmatch(word)
            if named and named[1] in self.stack.types and not previous.startswith("-"):
                return SignalCall(script, call, named[1], by_url=True)
        return SignalCall(script, call, None, by_url=False)

    def _config_scripts(self, holder: str, config: str) -> Iterator[Script]:
        stack = self.stack
        windows = any(script.language in ("powershell", "batch") for script in self.user_data)
        for section, keys in (("commands", ("test", "command")), ("files", ("content",))):
            place = ("Metadata", INIT, config, section)
            entries = stack.find(holder, *place).node
            for entry in sorted(entries) if isinstance(entries, dict) else ():
                for key in keys:
                    node, path = stack.find(holder, *place, entry, key)
                    if isinstance(node, list):  # A list of words runs without a shell.
                        text = text_of(stack, {"Fn::Join": [" ", node]}, path)
                        yield Script(holder, text, "other", "command")
                    elif not (text := text_of(stack, node, path)).value:
                        continue
                    elif section == "files":
                        language = language_of(text.value, entry) or "other"
                        yield Script(holder, text, language, "file", entry)
                    elif not windows:
                        yield Script(holder, text, "sh", "command")
                    elif "powershell" in text.value.lower():
                        yield Script(holder, text, "powershell", "command")
                    else:
                        yield Script(holder, text, "batch", "command")


def machines_of(stack: CheckedStack) -> list[Machine]:
    machines = [Machine(stack, name) for name in stack.of_type(INSTANCE, GROUP)]
    used = {source for machine in machines for source in machine.sources}
    spare = stack.of_type(LAUNCH_TEMPLATE, LAUNCH_CONFIGURATION)
    return machines + [Machine(stack, name) for name in spare if name not in used]


def handles_of(stack: CheckedStack, condition: str) -> set[str]:
    return set(
        referenced_names(stack.find(condition, "Properties", "Handle").node, stack.condition)
    )


def signal_count(stack: CheckedStack, name: str) -> int | None:
    """How many signals creation waits for, or None if that is not known."""
    if stack.find(name, *RESOURCE_SIGNAL).node is not None:
        if stack.number(name, *SUCCESSFUL_PERCENT) == 0:
            return 0
        return stack.number(name, *RESOURCE_SIGNAL, "Count", default=1)
    if stack.types[name] == WAIT_CONDITION:
        return stack.number(name, "Properties", "Count", default=1)
    return 0


def _named_launch(stack: CheckedStack, name: str) -> list[str]:
    """The launch template that is chosen by its name, with no Ref."""
    keys = ("Properties", "LaunchTemplate", "LaunchTemplateName")
    wanted = stack.find(name, *keys).node
    if wanted is None or wanted is UNKNOWN:
        return []
    own = ("Properties", "LaunchTemplateName")
    return [it for it in stack.of_type(LAUNCH_TEMPLATE) if stack.find(it, *own).node == wanted]


def _is_settings(script: Script) -> bool:
    """Whether UserData holds no commands: only a number, JSON, TOML or `key=value` lines."""
    code = script.code.strip()
    if script.language != "bash" or script.text.value.lstrip().startswith("#!"):
        return not code
    rows = (row.strip() for row in code.splitlines())
    return code.startswith("{") or all(
        re.fullmatch(r"\d*|\[.*\]|[\w.\"/-]+ *=.*", row) for row in rows
    )


def _branches(stack: CheckedStack, node: Any, path: Keys) -> Iterator[tuple[Any, Keys]]:
    """Each whole script that an undecided Fn::If may choose."""
    node, path = stack.branch(node, path)
    match node:
        case {"Fn::Base64": inner}:
            yield from _branches(stack, inner, (*path, "Fn::Base64"))
        case {"Fn::If": [_, yes, no]}:
            yield from _branches(stack, yes, (*path, "Fn::If", 1))
            yield from _branches(stack, no, (*path, "Fn::If", 2))
        case _:
            yield node, path


def _configs(init: Any, wanted: str) -> list[str]:
    """The configs of a config set, or all of them if the set cannot be followed."""
    if not isinstance(init, dict):
        return []
    everything = [name for name in init if name != "configSets"]
    sets = init.get("configSets")
    if not isinstance(sets, dict) or wanted not in sets:
        return everything
    configs, names = [], [wanted]
    for name in names:
        for entry in as_list(sets.get(name)):
            match entry:
                case str():
                    configs.append(entry)
                case {"ConfigSet": str(inner)}:
                    if inner not in names:
                        names.append(inner)
                case _:
                    return everything
    return configs
