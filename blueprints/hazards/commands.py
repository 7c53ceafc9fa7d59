"""Rules on what a single script does."""

import re
from collections.abc import Iterator

from phasegate.blueprints.hazards.findings import Finding, Severity, finding
from phasegate.blueprints.hazards.machines import Machine
from phasegate.blueprints.hazards.scripts import Script
from phasegate.blueprints.hazards.shell import Command
from phasegate.blueprints.hazards.stack import Stack

_METADATA = re.compile(
    r"(?:169\.254\.169\.254|\[fd00:ec2::254\]|//instance-data[\w.]*)(?::80)?/+(?:latest|[\d.-]+)/"
    r"(?!api/)([\w/-]*)"
)
_FETCHES = re.compile(
    r"\b(?:curl|wget|GET|iwr|irm|Invoke-(?:RestMethod|WebRequest)|DownloadString|urlopen)\b", re.I
)
_HEADER = re.compile(r"token|\s-[a-z]*H\b|-header|\[@\]|\s@\w", re.I)
_SLEEPS = re.compile(r"\bsleep\b|\btimeout(?:\.exe)? +/t|\bping +.*-n\b", re.I)
_DEADLINE = re.compile(
    r"\bSECONDS\b|date\s+['\"]?\+['\"]?%s|Get-Date\)?\s*-[lg]|-[lg][te]\s*\(?Get-Date|Elapsed"
    r"|::(?:Utc)?Now|New-TimeSpan|deadline|\+\+|\w--(?![\w-])|\(--\w|[-+]= ?\$?\w"
    r"|\$\(\(|\$\[|\bexpr\b|\blet\b|\(\(.*[-+]"
    r"|\$(\w+)\s*=\s*\$\1\s*[-+]|set /a",
    re.I,
)
_COMPARES = re.compile(
    r"-(?:[lg][te]|eq|ne)\b|\(\(.*[<>=]|\b(?:[lg]eq|lss|gtr|equ)\b|[\s\"]==?[\s\"]*\d", re.I
)
_LEAVES = re.compile(r"\b(?:break|exit|return|throw)\b", re.I)
_BASH_ONLY = {"[[", "source", "function", "pushd", "popd", "declare", "shopt", "let"}
_BASH_WORDS = (
    (re.compile(r"^&>"), "&>"),
    (re.compile(r"^<<<"), "<<<"),
    (re.compile(r"^[<>]\("), "<(...)"),
    (re.compile(r"^\w+=\("), "an array"),
    (re.compile(r"^[^']*\$\{\w+(?:/|:\d|\^|,)"), "${name/...}"),
)


def script_hazards(stack: Stack, machine: Machine) -> Iterator[Finding]:
    tokens = stack.evaluate(machine.setting("MetadataOptions", "HttpTokens")[0])
    required = tokens == "required" or (tokens is None and "al2023" in machine.image)
    sh_is_bash = bool(re.search(r"amzn|amazon-?linux|al2023|rhel|centos", machine.image))
    file = stack.template.file
    for script in machine.scripts:
        yield from metadata_without_token(file, script, required)
        yield from bashism_under_sh(file, script, sh_is_bash)
        if script.origin != "file" or _runs_at_boot(script, machine):
            yield from unbounded_wait(file, script)


def _runs_at_boot(file: Script, machine: Machine) -> bool:
    name = re.split(r"[\\/]", file.path)[-1]
    return any(name in script.code for script in machine.scripts if script.origin != "file")


def metadata_without_token(file: str, script: Script, required: bool = False) -> Iterator[Finding]:
    calls = [
        (offset, match[1], bool(_HEADER.search(command)))
        for offset, statement in script.statements
        if "169.254" in statement or "fd00:" in statement or "instance-data" in statement
        for command in re.split(r";|&&|\|\|", statement)
        if (match := _METADATA.search(command)) and _FETCHES.search(command)
    ]
    # The same path read with a token elsewhere makes this call a fallback.
    with_token = {path for _, path, has_token in calls if has_token}
    bare = [offset for offset, path, _ in calls if path not in with_token]
    if not bare or re.search(r"(?i)Headers(?:\.Add\(|\[).{0,3}X-aws-ec2", script.code):
        return
    severity: Severity = "error" if required else "warning"
    where = "and this instance requires one, so" if required else "so wherever IMDSv2 is required"
    others = f" (and {len(bare) - 1} more)" if len(bare) > 1 else ""
    message = f"This metadata call{others} sends no token, {where} it gets a 401 and no value."
    line = script.text.line(bare[0])
    yield finding("metadata-without-token", severity, file, line, script.resource, message)


def bashism_under_sh(file: str, script: Script, sh_is_bash: bool = False) -> Iterator[Finding]:
    for command in script.shell.commands if script.language == "sh" else ():
        if found := _bashism(command):
            runner = "cfn-init runs this" if script.origin == "command" else "This runs"
            message = (
                f"{runner} with /bin/sh, and {found} is bash only, so it fails where sh is dash, "
                "as on Ubuntu and Debian."
            )
            severity: Severity = "note" if sh_is_bash else "warning"
            line = script.text.line(command.offset)
            yield finding("bashism-under-sh", severity, file, line, script.resource, message)
            return


def _bashism(command: Command) -> str | None:
    first, words = command.words[0], command.words
    if first in _BASH_ONLY:
        return f"`{first}`"
    if first in ("[", "test") and "==" in words:
        return "`==`"
    if first == "set" and "pipefail" in words:
        return "`pipefail`"
    if first.startswith("(("):
        return "`((...))`"
    return next((name for word in words for form, name in _BASH_WORDS if form.match(word)), None)


def unbounded_wait(file: str, script: Script) -> Iterator[Finding]:
    loops = {"powershell": _powershell_loops, "batch": _batch_loops}
    for offset, condition, body in loops.get(script.language, _shell_loops)(script):
        whole = f"{condition}\n{body}"
        polls = _SLEEPS.search(whole) or re.search(r"\b(?:curl|wget|aws|nc|ping)\b", condition)
        if not polls or re.search(r"\b(?:read|getopts)\b", condition):
            continue
        forever = re.fullmatch(r"[\s;()\[\]]*(?:\$?true|:|1)[\s;()\[\]]*", condition, re.I)
        if forever and not _LEAVES.search(body):
            continue  # A daemon's main loop waits for nothing.
        if not (_DEADLINE.search(whole) and _COMPARES.search(whole)):
            message = (
                "This loop polls with no deadline, so if what it waits for never comes, bootstrap "
                "hangs and reports nothing."
            )
            line = script.text.line(offset)
            yield finding("unbounded-wait", "warning", file, line, script.resource, message)


Loop = tuple[int, str, str]


def _shell_loops(script: Script) -> Iterator[Loop]:
    for block in script.shell.blocks:
        if block.kind in ("while", "until") and block.body > 0 and block.after != "&":
            condition = script.code[block.start + len(block.kind) : block.body]
            yield block.start, condition, script.code[block.body : block.end]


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
            yield label.start(), "", script.code[label.end() : jump.end()]
