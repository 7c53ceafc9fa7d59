"""Rules on signals, and on what waits for them."""

import re
from collections.abc import Iterator

from phasegate.blueprints.cfn.signals import RESOURCE_SIGNAL, SUCCESSFUL_PERCENT
from phasegate.blueprints.cfn.template import referenced_names
from phasegate.blueprints.cfn.types import GROUP, INSTANCE, WAIT_CONDITION, WAIT_CONDITION_HANDLE
from phasegate.blueprints.cfn.update_policy import ROLLING_UPDATE
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.hazards.machines import (
    OWN_STACK,
    Machine,
    SignalCall,
    handles_of,
    signal_count,
)

_SENDS = re.compile(r"cfn-signal|(?<!:)signal[-_]?resource|CFNResourceSignal", re.I)
# Commands that name the stack without passing it to hidden code that may signal. An echo into a
# file is not among them, since it may save the name for the image's own scripts.
_NOT_A_SENDER = re.compile(
    r"cfn-(?:init|hup|signal|get-metadata)|^(?:echo(?!.*STACK\w*=.*>)|stack=|path=|aws )"
)


def is_awaited(machine: Machine) -> bool:
    """Whether anything may be waiting for its bootstrap, here or in another stack."""
    stack = machine.stack
    if any(signal_count(stack, name) != 0 for name in (machine.name, *machine.wait_conditions)):
        return True
    # A signal to a handle that is passed in, or to another stack, may be awaited there.
    return any(
        signal.target is None and signal.call.option("--stack", "--stack-name") not in OWN_STACK
        for signal in machine.signals
    )


def bootstrap_not_awaited(stack: CheckedStack, machines: list[Machine]) -> Iterator[Finding]:
    for machine in machines:
        if machine.type not in (INSTANCE, GROUP) or not machine.has_bootstrap:
            continue
        if is_awaited(machine) or machine.capacity == 0 or machine.has_launch_hook:
            continue
        name, line = machine.name, stack.line(machine.name)
        if stack.find(name, *RESOURCE_SIGNAL).node is not None:
            cause = f"The CreationPolicy of {name} waits for no signal"
            line = stack.line(name, *RESOURCE_SIGNAL, "Count")
        elif any(signal.target == name for signal in machine.signals):
            cause = f"{name} signals, but has no CreationPolicy that waits for it"
        else:
            cause = f"Nothing waits for the UserData of {name}"
        message = f"{cause}, so the stack completes while bootstrap is still running or has failed."
        yield stack.report("bootstrap-not-awaited", "warning", name, line, message)


def signal_target(stack: CheckedStack, machines: list[Machine]) -> Iterator[Finding]:
    for machine in machines:
        faults = [(it, fault) for it in machine.signals if (fault := _misdirected(stack, it))]
        for signal, fault in faults:
            message = (
                f"The signal goes to {signal.target or 'a stack'}, {fault}, so it never arrives."
            )
            holder, line = signal.script.resource, signal.call.line
            yield stack.report("signal-target", "error", holder, line, message)
        if machine.type in (INSTANCE, GROUP):
            yield from _too_many(stack, machine.name, [machine])
            if not faults:
                yield from _silent_machine(stack, machine)
    for name in stack.of_type(WAIT_CONDITION):
        yield from _silent_condition(stack, name, machines)


def _misdirected(stack: CheckedStack, signal: SignalCall) -> str | None:
    if signal.target is None:
        return "but names no --resource" if _lacks_resource(signal) else None
    resource = stack.template.resources.get(signal.target)
    if resource is None:
        return None if stack.hides_resources else "which is not in this template"
    kind = resource["Type"]
    if signal.by_url:
        return "whose Ref is not a handle's URL" if kind == WAIT_CONDITION else None
    if kind == WAIT_CONDITION_HANDLE:
        return "a handle, which takes its URL and not --resource"
    if kind == WAIT_CONDITION:
        by_handle = "CreationPolicy" not in resource and handles_of(stack, signal.target)
        return "which listens only to its handle's URL" if by_handle else None
    if kind in (INSTANCE, GROUP) or "CreationPolicy" in resource:
        return None
    return f"an {kind}, which takes no signals"


def _lacks_resource(signal: SignalCall) -> bool:
    """Whether cfn-signal is sure to get --stack without --resource, which it refuses.

    It is not sure if a variable or a folded line may hold the option.
    """
    call = signal.call
    return (
        call.program == "cfn-signal"
        and call.option("--stack") in OWN_STACK
        and not re.search(r"--res|\$[^?]|[%@]|⟦(?!AWS::)", " ".join(call.words))
        and not re.search(r"(?m)^[^\w\n]*--resource", signal.script.code)
    )


def _too_many(stack: CheckedStack, name: str, senders: list[Machine]) -> Iterator[Finding]:
    count, sizes = signal_count(stack, name), [sender.capacity for sender in senders]
    if (
        count is None
        or None in sizes
        or stack.number(name, *SUCCESSFUL_PERCENT, default=100) != 100
    ):
        return
    if count > (capacity := sum(size or 0 for size in sizes)):
        by_policy = stack.find(name, *RESOURCE_SIGNAL).node is not None
        yield stack.report(
            "signal-target",
            "error",
            name,
            stack.line(name, *(RESOURCE_SIGNAL if by_policy else ("Properties",)), "Count"),
            f"{name} waits for {count} signal(s) from {capacity} instance(s), so creation times "
            "out and rolls back.",
            "Set Count to the desired capacity",
        )


def _silent_machine(stack: CheckedStack, machine: Machine) -> Iterator[Finding]:
    name = machine.name
    on_create = (
        signal_count(stack, name) != 0 and stack.find(name, *RESOURCE_SIGNAL).node is not None
    )
    if not (on_create or machine.rolls_on_signals):
        return
    line = stack.line(
        name, *(RESOURCE_SIGNAL if on_create else (*ROLLING_UPDATE, "WaitOnResourceSignals"))
    )
    if machine.lacks_interpreter:
        message = (
            f"The UserData of {name} has no #! line, so cfn-signal never runs, and the "
            "wait times out."
        )
        fix = "Start it with #!/bin/bash, or on Windows put it in <powershell> tags"
        yield stack.report("signal-target", "warning", name, line, message, fix)
    elif any(signal.target in (name, None) for signal in machine.signals):
        return
    elif machine.is_one_line:
        message = (
            f"The UserData of {name} has no line breaks, so all of it is the #! line, cfn-signal "
            "never runs, and the wait times out."
        )
        fix = "End each command with a line break"
        yield stack.report("signal-target", "error", name, line, message, fix)
    elif not _may_signal_unseen(machine, name) and not _signalled_by_a_service(stack, name):
        others = sorted({signal.target or "" for signal in machine.signals})
        seen = f"its script signals {others[0]}" if others else "nothing visibly sends one"
        message = f"{name} waits for a signal, but {seen}, so the wait times out and rolls back."
        yield stack.report("signal-target", "warning", name, line, message)


def _silent_condition(stack: CheckedStack, name: str, machines: list[Machine]) -> Iterator[Finding]:
    handles = handles_of(stack, name)
    if signal_count(stack, name) == 0 or any(
        stack.types.get(it) != WAIT_CONDITION_HANDLE for it in handles
    ):
        return
    targets = {name, *handles}
    senders = [it for it in machines if targets & {signal.target for signal in it.signals}]
    elsewhere = [stack.template.outputs] + [
        stack.template.resources[other]
        for other, kind in stack.types.items()
        if kind != WAIT_CONDITION and not any(other in sender.sources for sender in senders)
    ]
    if handles & set(referenced_names(elsewhere)) or _signalled_by_a_service(stack, name):
        return
    if senders:
        # CloudFormation counts one signal for each instance, unless the script passes its own ids.
        signals = [signal for sender in senders for signal in sender.signals]
        countable = all(sender.type in (INSTANCE, GROUP) for sender in senders)
        if countable and not any(it.call.option("-i", "--id", "--unique-id") for it in signals):
            yield from _too_many(stack, name, senders)
        return
    if not handles and any(
        _may_signal_unseen(it, name) or any(signal.target is None for signal in it.signals)
        for it in machines
    ):
        return
    message = f"Nothing visibly signals {name}, so the wait times out and rolls back."
    fix = "Pass the handle's URL to cfn-signal" if handles else ""
    yield stack.report("signal-target", "warning", name, stack.line(name), message, fix)


def _may_signal_unseen(machine: Machine, name: str) -> bool:
    """Whether code that the template does not hold is told the stack or the resource."""
    if machine.type == GROUP and len(machine.sources) == 1:
        return True  # Its launch template is in another stack.
    told = re.compile(rf"{'|'.join(OWN_STACK)}|\b{re.escape(name)}\b|^⟦[^⟧]*⟧$|signal", re.I)
    return any(
        told.search(statement) and not _NOT_A_SENDER.search(statement)
        for script in machine.possible_scripts
        if script.origin != "file" or script.language != "other"
        for _, statement in script.statements
    )


def _signalled_by_a_service(stack: CheckedStack, name: str) -> bool:
    """Whether an SSM document, a Lambda function or the like names it and sends signals."""
    return any(
        _SENDS.search(text := str(stack.template.resources[other])) and name in text
        for other, kind in stack.types.items()
        if not kind.startswith(("AWS::IAM::", "AWS::EC2::", "AWS::AutoScaling::"))
    )


def serial_boot(stack: CheckedStack, machines: list[Machine]) -> Iterator[Finding]:
    machines = [machine for machine in machines if machine.type in (INSTANCE, GROUP)]
    if len(machines) < 2:
        return
    # For each resource that is complete only once a machine has signalled: that machine.
    signallers = {
        awaiting: machine.name
        for machine in machines
        for awaiting in (machine.name, *machine.wait_conditions)
        if signal_count(stack, awaiting) != 0
    }
    needs = {name: sorted(stack.dependencies(name)) for name in stack.types}
    for machine in machines:
        name = machine.name
        # Breadth first, so that the finding names the nearest machine that it waits for.
        queue = list(needs[name])
        seen = set(queue)
        for other in queue:
            signaller = signallers.get(other, name)
            if signaller != name:
                through = "" if other == signaller else f" (through {other})"
                message = (
                    f"{name} launches only once {signaller} is ready{through}, so their boot "
                    "times add up."
                )
                line = stack.line(name, "DependsOn")
                yield stack.report("serial-boot", "warning", name, line, message)
                break
            queue += [further for further in needs[other] if further not in seen]
            seen.update(needs[other])


def stale_wait_condition(stack: CheckedStack, machines: list[Machine]) -> Iterator[Finding]:
    senders = {name: machine.name for machine in machines[::-1] for name in machine.wait_conditions}
    for name, sender in senders.items():
        # A timestamp or a long hash in the logical id shows that a tool renames it each time.
        if signal_count(stack, name) != 0 and not re.search(r"\d{10}|[0-9a-f]{16}", name):
            message = (
                f"{name} waits only when it is created, so an update that replaces {sender} "
                "completes without waiting for the new one."
            )
            yield stack.report("stale-wait-condition", "warning", name, stack.line(name), message)
