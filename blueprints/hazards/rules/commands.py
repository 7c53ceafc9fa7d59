"""Rules on what a single script does."""

import re
from collections.abc import Iterator
from itertools import pairwise

from phasegate.blueprints.hazards.checked_stack import CheckedStack
from phasegate.blueprints.hazards.findings import Finding, Severity, finding
from phasegate.blueprints.hazards.machines import Machine
from phasegate.blueprints.hazards.shell.parser import ShellCommand
from phasegate.blueprints.hazards.shell.scripts import Script

_METADATA = re.compile(
    r"(?:169\.254\.169\.254|\[fd00:ec2::254\]|//instance-data[\w.]*)(?::80)?/+(?:latest|[\d.-]+)/"
    r"(?!api/)([\w/-]*)"
)
_FETCHES = re.compile(
    r"\b(?:curl|wget|iwr|irm|Invoke-(?:RestMethod|WebRequest)|DownloadString|urlopen"
    r"|file_get_contents)\b|\.get(?=\()|(?<![^(`])GET(?= +\S*169\.254)",
    re.I,
)
# Signs that a call may send a token: a header, or options that may hold one. A call that reads the
# HTTP status counts too, since it expects the 401.
_HEADER = re.compile(
    r"token|\s-[a-z]*H\b|header|\[@\]|\s@\w|\$\{?\w*(?:opt|arg|flag|auth)|, *false *,"
    r"|http_code",
    re.I,
)
_BASH_ONLY = {"[[", "source", "function", "pushd", "popd", "declare", "shopt", "let"}
_BASH_WORDS = (
    (re.compile(r"^&>"), "&>"),
    (re.compile(r"^<<<"), "<<<"),
    (re.compile(r"^[<>]\("), "<(...)"),
    (re.compile(r"^\w+=\("), "an array"),
    (re.compile(r"^[^']*\$\{\w+(?:/|:\d|\^|,)"), "${name/...}"),
)


def script_hazards(stack: CheckedStack, machine: Machine) -> Iterator[Finding]:
    tokens = stack.value(machine.setting("MetadataOptions", "HttpTokens").node)
    required = tokens == "required" or (tokens is None and "al2023" in machine.image)
    file, sh_is_bash = stack.template.file, _sh_is_bash(machine)
    for script in machine.scripts:
        yield from metadata_without_token(file, script, required)
        yield from bashism_under_sh(file, script, sh_is_bash)


def _sh_is_bash(machine: Machine) -> bool:
    """Whether /bin/sh is bash, going by the image's name or by the package manager in UserData."""
    programs = {it.program for script in machine.user_data for it in script.shell.commands}
    if re.search(r"amzn|amazon-?linux|al2023|rhel|centos", machine.image):
        return True
    return bool(programs & {"yum", "dnf"}) and not programs & {"apt", "apt-get"}


def _metadata_calls(statement: str) -> Iterator[tuple[str, bool]]:
    """The path of each call on a line, and whether it may send a token."""
    starts = [fetch.start() for fetch in _FETCHES.finditer(statement)]
    for start, end in pairwise([*starts, len(statement)]):
        call, depth = statement[start:end], 0
        for mark in re.finditer(r"[({]|[)}]|[;|]|&&", call):
            if mark[0] in "({":
                depth += 1
            elif mark[0] in ")}":
                depth -= 1
            if depth < 0 or (depth == 0 and mark[0] not in ")}"):
                call = call[: mark.start()]
                break
        if url := _METADATA.search(call):
            # With a bracket still open, the headers may follow on the next line.
            yield url[1], depth > 0 or bool(_HEADER.search(call))


def metadata_without_token(file: str, script: Script, required: bool = False) -> Iterator[Finding]:
    calls = [
        (offset, *call)
        for offset, statement in script.statements
        if _METADATA.search(statement)
        for call in _metadata_calls(statement)
    ]
    # A call with no token is only a fallback if the script also reads that path with one.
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
    if script.language != "sh":
        return
    for command in script.shell.commands:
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


def _bashism(command: ShellCommand) -> str | None:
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
