"""Polling loops that hold up bootstrap with no deadline."""

import re
from collections.abc import Iterator

from phasegate.blueprints.hazards.findings import Finding, finding
from phasegate.blueprints.hazards.machines import Machine
from phasegate.blueprints.hazards.shell.parser import Shell, parse_shell
from phasegate.blueprints.hazards.shell.scripts import Script, only_mentions

_SLEEPS = re.compile(r"\bsleep\b|\btimeout(?:\.exe)? +/t|\bping +.*-n\b", re.I)
_PROBES = re.compile(r"\b(?:curl|wget|aws|nc|ping|yum|dnf|apt|mount)\b")
_FOREVER = re.compile(r"(?:\$?true|:|1|sleep \S+)?", re.I)
_DEADLINE = re.compile(
    r"\bSECONDS\b|date\s+['\"]?\+['\"]?%s|Get-Date\)?\s*-[lg]|(?:-[lg][te]|=)\s*\(?Get-Date|Elapsed"
    r"|::(?:Utc)?Now|New-TimeSpan|deadline|\+\+|\w--(?![\w-])|\(--\w|[-+]= ?\$?\w"
    r"|\$\(\(|\$\[|\bexpr\b|\blet\b|\(\([\w\s$=]*(?:\+|-[\s\d=])"
    r"|\$(\w+)\s*=\s*\$\1\s*[-+]|set /a",
    re.I,
)
_COMPARES = re.compile(
    r"-(?:[lg][te]|eq|ne)\b|\(\(.{0,200}[<>=]|\b(?:[lg]eq|lss|gtr|equ)\b|[\s\"][=!]?=[\s\"]*[\d$]"
    r"|\[\[[^\]]{0,200}\s[<>]\s",
    re.I,
)
_LEAVES = re.compile(r"\b(?:break|exit|return|throw)\b", re.I)
# A command that is detached, scheduled or run under `timeout` cannot hold up bootstrap for ever.
_NOT_BLOCKING = re.compile(
    r"(?<![&>|])&(?![&>])[\s'\")]*(?:$|disown)|\b(?:timeout|setsid|screen|systemd-run|schtasks)\b"
    r"|cron|ExecStart|ScheduledTask|Start-Job",
    re.I,
)
_INNER_SHELL = re.compile(
    r"""[^\n<'"]{0,80}(?<![\w.-])(?:bash|sh|su)\b[^\n<'"]{0,80}"""
    r"""(?:-l?c +(?P<quote>['"])(?P<word>.*?)(?P=quote)"""
    r"""|<<-? *['"]?(?P<end>\w+)['"]?\n(?P<lines>.*?)\n[ \t]*(?P=end)\b)""",
    re.DOTALL,
)

Loop = tuple[int, str, str]
"""A loop's offset, condition and body."""


def unbounded_wait(file: str, machine: Machine) -> Iterator[Finding]:
    readers = {"powershell": _powershell_loops, "batch": _batch_loops}
    for script in machine.scripts:
        if script.origin == "file" and not _holds_up_boot(script, machine):
            continue
        for offset, condition, body in readers.get(script.language, _shell_loops)(script):
            if _polls_without_end(condition, body):
                message = (
                    "This loop polls with no deadline, so if what it waits for never comes, "
                    "bootstrap hangs and reports nothing."
                )
                line = script.text.line(offset)
                yield finding("unbounded-wait", "warning", file, line, script.resource, message)


def _holds_up_boot(file: Script, machine: Machine) -> bool:
    name = re.split(r"[\\/]", file.path)[-1]
    return any(
        not only_mentions(statement.rpartition(name)[0]) and not _NOT_BLOCKING.search(statement)
        for script in machine.scripts
        if script.origin != "file"
        for _, statement in script.statements
        if name and name in statement
    )


def _polls_without_end(condition: str, body: str) -> bool:
    whole = f"{condition}\n{body}"
    polls = _SLEEPS.search(whole) or _PROBES.search(condition)
    if not polls or re.search(r"\b(?:read|getopts)\b", condition):
        return False
    if _FOREVER.fullmatch(condition.strip(" \t\r\n;()[]")) and not _LEAVES.search(body):
        return False  # A daemon's main loop waits for nothing.
    return not (_DEADLINE.search(whole) and _COMPARES.search(whole))


def _shell_loops(script: Script) -> Iterator[Loop]:
    code = script.code
    yield from _foreground_loops(script.shell, code, 0)
    for command in script.shell.commands:
        if command.program not in ("bash", "sh", "su") and command.words[0] != "sudo":
            continue
        inner = _INNER_SHELL.match(code, command.offset)
        if inner and command.after != "&" and "timeout" not in command.words:
            part = "word" if inner["quote"] else "lines"
            yield from _foreground_loops(parse_shell(inner[part]), inner[part], inner.start(part))


def _foreground_loops(shell: Shell, code: str, offset: int) -> Iterator[Loop]:
    detached = {it.program for it in shell.commands if it.after == "&"}
    detached -= {it.program for it in shell.commands if it.after != "&"}
    background = [it for it in shell.blocks if it.after == "&" or it.function in detached]
    for block in shell.blocks:
        if block.body < 0 or any(it.start <= block.start < it.end for it in background):
            continue
        condition = code[block.start + len(block.kind) : block.body]
        is_endless_for = block.kind == "for" and re.match(r"\s*\(\([^;]*;\s*;", condition)
        if block.kind in ("while", "until") or is_endless_for:
            yield offset + block.start, condition, code[block.body : block.end]


def _powershell_loops(script: Script) -> Iterator[Loop]:
    code = script.code
    for match in re.finditer(r"(?i)\b(?:do\s*(?=\{)|while\s*(?=\())", code):
        middle = _closing(code, match.end())
        first = code[match.end() : middle]
        is_do = first.startswith("{")
        link = re.compile(r"(?i)\s*(?:while|until)\s*(?=\()" if is_do else r"\s*(?=\{)")
        if rest := link.match(code, middle):
            second = code[rest.end() : _closing(code, rest.end())]
            yield (match.start(), second, first) if is_do else (match.start(), first, second)


def _closing(code: str, start: int) -> int:
    """The offset just past the bracket that closes the one at `start`."""
    depth = 0
    for bracket in re.compile(r"[()]" if code[start] == "(" else r"[{}]").finditer(code, start):
        depth += 1 if bracket[0] in "({" else -1
        if not depth:
            return bracket.end()
    return len(code)


def _batch_loops(script: Script) -> Iterator[Loop]:
    for label in re.finditer(r"(?m)^[ \t]*:(\w+)", script.code):
        jump = re.compile(rf"(?i)\bgoto +:?{label[1]}\b").search(script.code, label.end())
        if jump:
            yield label.start(), "goto", script.code[label.end() : jump.end()]
