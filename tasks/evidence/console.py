"""Reading an instance's console output: its end, and its script's last lines. Pure."""

import re
from collections.abc import Sequence

_KEPT_LINES = 60
_SCRIPT_LINES = 10
_LONGEST_LINE = 300

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
# The kernel's clock, and the name under which cloud-init passes on what UserData prints.
_FROM_SCRIPT = re.compile(r"(?:\[ *[\d.]+\] )?cloud-init\[\d+\]: ?")
_OWN = "phasegate: "
_SCRIPT_BEGINS = re.compile(r"Cloud-init v\. \S+ running 'modules:final'")
_SCRIPT_ENDS = re.compile(
    r"phasegate: (?:FAILURE|SUCCESS)|Failed (?:running|to run module)|Cloud-init v\. \S+ finished"
    r"|BEGIN SSH HOST KEY|#{40}"
)
_NOISE = re.compile(r"\[ *OK *\]|ci-info:|<\d+>|\S+ login:|(?:Starting|Stopping) .*\.\.\.$")
_PANIC = re.compile(r"Kernel panic|Out of memory: Kill|emergency mode")


def without_colours(output: str) -> str:
    return _COLOUR.sub("", output)


def lines_of(output: str) -> list[str]:
    """Each is printable and of a bounded length. Mask the output first."""
    printable = ("".join(c if c.isprintable() else " " for c in one) for one in output.splitlines())
    return [line.rstrip()[:_LONGEST_LINE] for line in printable if line.strip()]


def own_lines(lines: Sequence[str]) -> list[str]:
    """Those that generated bootstrap itself has written, which never hold a secret."""
    return [line for line in lines if line.startswith(_OWN)]


def end_of(lines: Sequence[str]) -> list[str]:
    return list(lines[-_KEPT_LINES:])


def script_lines(lines: Sequence[str]) -> list[str]:
    """What UserData printed last. Where the console does not show that, its last lines of note."""
    begins = [index + 1 for index, line in enumerate(lines) if _SCRIPT_BEGINS.search(line)]
    since = lines[begins[-1] if begins else 0 :]
    ends = next((index for index, line in enumerate(since) if _SCRIPT_ENDS.search(line)), None)
    during = since[:ends]
    said = [line[found.end() :] for line in during if (found := _FROM_SCRIPT.match(line))]
    said = [line for line in said if line] or own_lines(during)
    if not (said or begins):
        said = [line for line in during if not _NOISE.match(line.strip())]
    panics = [line for line in lines if _PANIC.search(line) and line not in said]
    return [*said, *panics[-1:]][-_SCRIPT_LINES:]
