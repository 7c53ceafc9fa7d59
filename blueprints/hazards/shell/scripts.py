"""The scripts in UserData and in cfn-init's metadata, and the helper calls that they make."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from phasegate.blueprints.hazards.located_text import LocatedText
from phasegate.blueprints.hazards.shell.parser import Shell, parse_shell

Language = Literal["sh", "bash", "powershell", "batch", "other"]

_WINDOWS_BLOCK = re.compile(r"<(powershell|script)>(.*?)(?:</\1>|\Z)", re.I | re.DOTALL)
_COMMENT = re.compile(r"^[ \t]*(?:#|::|@?rem\b).*|[ \t]#[ \t][^'\"\n]*$", re.I | re.MULTILINE)
_CONTINUATION = {"powershell": r"`[ \t]*\r?\n", "batch": r"\^\r?\n"}
_ASSIGNMENT = re.compile(
    r"^[ \t]*(?:export |readonly |local |set |\$)?(\w+) ?= ?"
    r"""("[^"\n]*"|'[^'\n]*'|[^\s;(]+)[ \t\r;]*$""",
    re.I | re.MULTILINE,
)
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)|%(\w+)%")
# The shell parser cannot split a helper's arguments: calls also stand in PowerShell, batch files,
# here-documents and the comma-separated lists of cloud-config.
_HELPER_ARGUMENT = re.compile(r"""(?:\$\([^()]*\)|`[^`]*`|"[^"]*"|'[^']*'|[^\s;|&,])+|[;|&]""")
# These commands take a helper's name without running it, as in `chmod +x cfn-signal`.
_MENTIONS = re.compile(
    r"(?:^|[;&|(])\s*(?:if |! |sudo )*(?:ln|chmod|chown|which|type|ls|cp|mv|rm|test|\[+|command -v"
    r"|hash|tail|cat|Test-Path|Write-\w+)\s[^;&|]*$",
    re.I,
)
_PRINTS = re.compile(r"(?:^|[;&|])\s*(?:echo|printf|logger)\s[^;&|]*$")
_LOOKED_UP = re.compile(r"(?:\$\(|`)(?:which|command -v) +([\w-]+)[)`](?=\"? +-)")
_LONGEST_LINE = 4000


@dataclass(frozen=True)
class HelperCall:
    """One call of a helper program, such as cfn-init or cfn-signal."""

    line: int
    program: str
    words: list[str]

    def option(self, *names: str) -> str | None:
        for word, following in zip(self.words, [*self.words[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name.lower() in names:
                return value if equals else following
        return None


@dataclass(frozen=True, eq=False)
class Script:
    resource: str
    """The resource that holds the text."""
    text: LocatedText
    language: Language
    origin: Literal["UserData", "command", "file"]
    path: str = ""

    @cached_property
    def code(self) -> str:
        """The text at the same offsets, with comments blanked and continued lines joined."""
        code = self.text.value
        if self.language == "powershell":
            code = re.sub(r"(?s)<#.*?(?:#>|\Z)", _blank, code)
        code = _COMMENT.sub(_blank, code)
        return re.sub(_CONTINUATION.get(self.language, r"\\\r?\n"), _blank, code)

    @cached_property
    def shell(self) -> Shell:
        return parse_shell(self.text.value) if self.language in ("sh", "bash") else Shell()

    @cached_property
    def statements(self) -> list[tuple[int, str]]:
        """Each line of code and its offset, with variables that are set once filled in."""
        variables: dict[str, str | None] = {}

        def fill(match: re.Match[str]) -> str:
            name = match[1] or match[2] or match[3]
            return variables.get(name) or match[0]

        for name, written in _ASSIGNMENT.findall(self.code):
            value = _VARIABLE.sub(fill, written.strip("'\""))[:_LONGEST_LINE]
            variables[name] = value if variables.get(name, value) == value else None
        return [
            (line.start(), _VARIABLE.sub(fill, line[0][:_LONGEST_LINE])[:_LONGEST_LINE])
            for line in re.finditer(r"\S[^\n]*", self.code)
        ]

    def calls(self, programs: str) -> Iterator[HelperCall]:
        """Each call of programs that match a pattern, also in traps, units and here-documents."""
        name = re.compile(rf"(?<![\w-])({programs})(?:\.exe)?\\?['\"]?(?=[\s,]|$)", re.I)
        for offset, written in self.statements:
            statement = _LOOKED_UP.sub(r"\1", written)
            for match in name.finditer(statement):
                lead, rest = statement[: match.start()], statement[match.end() :]
                printed = _PRINTS.search(lead) and not re.search(r"[>|]", rest)
                if printed or only_mentions(lead):
                    continue
                words = []
                for word in _HELPER_ARGUMENT.findall(rest):
                    if word in (";", "|", "&"):
                        break
                    words.append(re.sub(r"\\?['\"]", "", word))
                if words:
                    yield HelperCall(self.text.line(offset), match[1].lower(), words)


def only_mentions(lead: str) -> bool:
    """Whether a program's name after this much of a line is only an argument."""
    return bool(_MENTIONS.search(lead))


def user_data_scripts(resource: str, text: LocatedText) -> Iterator[Script]:
    text = _decoded(text)
    value = text.value
    blocks = [] if value.startswith("#!") else list(_WINDOWS_BLOCK.finditer(value))
    if blocks:
        for block in blocks:
            language: Language = "batch" if block[1].lower() == "script" else "powershell"
            yield Script(resource, text.slice(*block.span(2)), language, "UserData")
    elif boundary := re.search(r'(?i)multipart/mixed;\s*boundary="?([^"\s]+)', value[:500]):
        edge = re.escape("--" + boundary[1])
        # cloud-init needs no blank line after a part's headers.
        headers = r"(?:[\w-]+:[^\n]*\n(?:[ \t]+\S[^\n]*\n)*)*\s*"
        for part in re.finditer(rf"(?ms)^{edge}\s*?\n{headers}(.*?)(?=^{edge}|\Z)", value):
            yield from _linux_scripts(resource, _decoded(text.slice(*part.span(1))))
    else:
        yield from _linux_scripts(resource, text)


def language_of(text: str, path: str = "") -> Language | None:
    """The language that a `#!` line or else the file's ending shows, if either does."""
    if first := re.match(r"\s*#!(.*)", text):
        program = re.match(r"\s*(?:\S*/)?(?:env +(?:-S +)?)?(\w*)", first[1])
        name = program[1] if program else ""
        if name in ("sh", "dash"):
            return "sh"
        return "bash" if name.endswith("sh") else "other"
    endings: dict[str, Language] = {
        "sh": "bash",
        "ps1": "powershell",
        "psm1": "powershell",
        "bat": "batch",
        "cmd": "batch",
    }
    return endings.get(path.rpartition(".")[2].lower())


def _linux_scripts(resource: str, text: LocatedText) -> Iterator[Script]:
    if not text.value.lstrip().startswith("#cloud-config"):
        yield Script(resource, text, language_of(text.value) or "bash", "UserData")
        return
    # cloud-init joins the commands into one script for /bin/sh. Blanking keeps the offsets.
    for section in re.finditer(r"(?ms)^(\w+):(.*?)(?=^\w+:|\Z)", text.value):
        part = text.slice(*section.span(2))
        if section[1] in ("runcmd", "bootcmd"):
            code = re.sub(r"""(?m)^( *- +)(['"])((?:(?!\2).)*)\2$""", r"\1 \3 ", part.value)
            code = re.sub(r"(?m)^ *- +(?:[|>][-+]?$)?", _blank, code)
            yield Script(resource, LocatedText(code, part.offsets, part.lines), "sh", "UserData")
        else:
            yield Script(resource, part, "other", "UserData")


def _decoded(text: LocatedText) -> LocatedText:
    """The text, decoded if the template holds it as base64."""
    if re.fullmatch(r"[A-Za-z0-9+/=\s]{16,}", text.value):
        try:
            return LocatedText(base64.b64decode(text.value).decode(), [0], [text.line(0)])
        except ValueError:
            pass
    return text


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])
