"""The rule on scripts that a failure ends before they can signal it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from phasegate.blueprints.cfn.types import GROUP, INSTANCE, WAIT_CONDITION_HANDLE
from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding
from phasegate.blueprints.hazards.machines import SIGNALLERS, Machine
from phasegate.blueprints.hazards.rules.signals import is_awaited
from phasegate.blueprints.hazards.shell.parser import Block, ShellCommand
from phasegate.blueprints.hazards.shell.scripts import Script

_CANNOT_FAIL = {"", ":", "echo", "export", "function", "printf", "set", "sleep", "trap", "true"}
_POWERSHELL_FIX = "Wrap the commands in try, and run `cfn-signal -e 1` in catch"


def failure_not_signalled(stack: CheckedStack, machine: Machine) -> Iterator[Finding]:
    if machine.type in (INSTANCE, GROUP) and not (is_awaited(machine) or machine.rolls_on_signals):
        return  # Nothing waits for the signal, so a missing one costs no time.
    handles = {f"⟦{name}⟧" for name in stack.of_type(WAIT_CONDITION_HANDLE)}
    sends = re.compile("|".join([SIGNALLERS, *map(re.escape, handles)]), re.I)
    for script in machine.user_data:
        if script.language == "powershell":
            offset = _stops_in_powershell(script, sends)
            cause, fix = "$ErrorActionPreference", _POWERSHELL_FIX
        else:
            offset = _stops_in_shell(script, sends)
            cause, fix = "-e", ""
        if offset is not None:
            message = (
                f"With {cause}, a failing command ends the script before this signal, so the stack "
                "waits out its whole timeout and learns no cause."
            )
            line = script.text.line(offset)
            yield stack.report(
                "failure-not-signalled", "warning", script.resource, line, message, fix
            )


def _stops_in_powershell(script: Script, sends: re.Pattern[str]) -> int | None:
    stop = re.search(r"(?i)\$ErrorActionPreference\s*=\s*['\"]?Stop", script.code)
    if not stop or re.search(r"(?i)\b(?:trap|catch|finally)\b", script.code):
        return None
    signal = sends.search(script.code, stop.end())
    # The Stop preference applies to a cmdlet's errors, and not to a program's exit code.
    cmdlet = re.compile(r"\b(?!Write-)[A-Z][a-z]+-[A-Z]\w+")
    if signal and cmdlet.search(script.code, stop.end(), signal.start()):
        return signal.start()
    return None


def _stops_in_shell(script: Script, sends: re.Pattern[str]) -> int | None:
    """The offset of a signal that `-e` would skip."""
    commands = script.shell.commands
    senders = _senders(commands, sends)
    main = _main_line(commands)
    signals = [command for command in main if command in senders and command.program != "trap"]
    if not signals:
        return None
    earlier = main[: main.index(signals[-1])]
    traps = [command for command in commands if command in senders and _traps_failure(command)]
    fatal = _fatal(script, earlier)
    work = [it for it in earlier if it.program not in _CANNOT_FAIL and it not in senders]
    if inits := [command for command in work if "cfn-init" in command.program]:
        stops = any(it in fatal and all(it.offset < trap.offset for trap in traps) for it in inits)
    elif traps or any(_handles_failure(signal) for signal in signals) or len(signals) > 1:
        stops = False
    else:
        # With `set +e` or `|| status=$?` on the last command, the signal can report its status.
        survives_last = bool(work) and work[-1] not in fatal and work[-1].after != "&"
        reports_status = survives_last and any("$" in word for word in signals[-1].words)
        stops = not reports_status and any(command in fatal for command in work)
    return signals[-1].offset if stops else None


def _main_line(commands: list[ShellCommand]) -> list[ShellCommand]:
    """The top-level commands in order, with the body of a plainly called `main` in its place."""
    bodies: dict[str | None, list[ShellCommand]] = defaultdict(list)
    for command in commands:
        bodies[command.function].append(command)
    line = []
    for command in bodies[None]:
        plain = not command.tested and not {command.before, command.after} & {"||", "&&", "|", "&"}
        line += bodies.pop(command.program, [command]) if plain else [command]
    return line


def _senders(commands: list[ShellCommand], sends: re.Pattern[str]) -> set[ShellCommand]:
    """The commands that signal, themselves or through functions and variables."""
    found: set[ShellCommand] = set()
    names: set[str] = set()
    for _ in range(4):  # Each pass follows one more level of functions that call functions.
        for command in commands:
            text = " ".join(command.words)
            if not (sends.search(text) or names.intersection(re.findall(r"[\w-]+", text))):
                continue
            if command.program in ("", "export", "readonly", "local"):
                names.update(re.findall(r"\b(\w+)=", text)[:1])
            elif command.program not in ("ln", "chmod", "echo", "which", "[", "test"):
                found.add(command)
                if command.function:
                    names.add(command.function)
    return found


def _traps_failure(command: ShellCommand) -> bool:
    events = {word.strip("'\"").upper() for word in command.arguments[2:]}
    return command.program == "trap" and bool(events & {"ERR", "EXIT", "0"})


def _handles_failure(command: ShellCommand) -> bool:
    return command.before == "||" or any(block.before == "||" for block in command.blocks)


def _fatal(script: Script, commands: list[ShellCommand]) -> set[ShellCommand]:
    """The commands whose failure ends the whole script."""
    errexit = bool(re.match(r"\s*#!.*sh +-[a-z]*e", script.text.value))
    pipefail = False
    fatal = set()
    for command in commands:
        if command.program == "set" and not any(block.kind == "(" for block in command.blocks):
            options = " ".join(command.arguments[1:])
            for sign in re.findall(r"(?<!\S)([-+])(?:[a-zA-Z]*e|[a-z]*o errexit)", options):
                errexit = sign == "-"
            pipefail = pipefail or "pipefail" in options
        excused = ("||", "&&", "&") if pipefail else ("||", "&&", "&", "|", "|&")
        parts: list[ShellCommand | Block] = [command, *command.blocks]
        if errexit and not command.tested and not any(part.after in excused for part in parts):
            fatal.add(command)
    return fatal
