"""Enough of the shell's grammar to tell which commands run, and what happens when one fails.

It accepts any text: a script with holes where CloudFormation's values go need not be valid.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_BLANK = re.compile(r"(?:[ \t\r]|\\\n)+|#[^\n]*")
_OPERATOR = re.compile(r"\|\||&&|;;|\|&|&(?!>)|[;|\n)]|\((?!\()")
_HEREDOC = re.compile(r"""<<(?!<)-?[ \t]*['"\\]?([^\s'";|&<>()]+)['"]?""")
_ASSIGNMENT = re.compile(r"\w+\+?=")
_WRAPPERS = ("sudo", "env", "exec", "command", "time", "nohup")
_OPENERS = {"if": "fi", "while": "done", "until": "done", "for": "done", "case": "esac", "{": "}"}
_MAX_NESTING = 50


@dataclass(eq=False)
class Block:
    """A compound command: `if`, `while`, `until`, `for`, `case`, `{` or `(`."""

    kind: str
    start: int
    function: str | None = None
    end: int = -1
    body: int = -1
    """The offset at which the condition ends and the body starts, or -1."""
    testing: bool = False
    before: str = ""
    after: str = ""


@dataclass(eq=False)
class ShellCommand:
    offset: int
    blocks: tuple[Block, ...]
    tested: bool
    """Whether it stands in a condition, or after `!`."""
    before: str
    """The operator before it, such as `&&`. `after` is the one that follows it."""
    after: str = ""
    words: list[str] = field(default_factory=list)
    """The words as they are written, with their quotes."""

    @property
    def arguments(self) -> list[str]:
        """The program and its arguments, without assignments, `sudo` and the like."""
        for index, word in enumerate(self.words):
            if not (_ASSIGNMENT.match(word) or word in _WRAPPERS or word.startswith("-")):
                return self.words[index:]
        return []

    @property
    def program(self) -> str:
        return next(iter(self.arguments), "").strip("'\"").rpartition("/")[2]

    @property
    def function(self) -> str | None:
        return next((block.function for block in self.blocks if block.function), None)


@dataclass
class Shell:
    commands: list[ShellCommand] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)


def parse_shell(text: str) -> Shell:
    shell = Shell()
    inside: list[Block] = []
    command: ShellCommand | None = None
    closed: Block | None = None
    function: str | None = None
    before, negated = "", False

    def enter(kind: str, offset: int) -> None:
        nonlocal function
        if len(inside) < _MAX_NESTING:
            testing = kind in ("if", "while", "until")
            inside.append(Block(kind, offset, function, len(text), testing=testing, before=before))
            shell.blocks.append(inside[-1])
        function = None

    for offset, token, is_operator in _tokens(text):
        top = inside[-1] if inside else None
        if command and command.words[0] == "function" and token in ("{", "(", "\n"):
            function, command = command.words[-1], None
        if token == "(" and command:  # `name() {`
            function, command = shell.commands.pop().words[0], None
        elif token == "(":
            if not function:
                enter("(", offset)
        elif token == ")" and function:
            continue
        elif top and _closes(top, token, command):
            closed, command = inside.pop(), None
            closed.end = offset
        elif is_operator:
            ended = closed or command
            if ended:
                ended.after = token
                before = token
            command, closed, negated = None, None, False
        elif command:
            command.words.append(token)
        elif closed:
            continue  # A redirection of the whole block.
        elif token == "!":
            negated = True
        elif token in ("then", "do", "else", "elif"):
            if top:
                top.testing = token == "elif"
                top.body = offset if top.body < 0 else top.body
        elif token in _OPENERS:
            enter(token, offset)
            before = ""
        else:
            tested = negated or any(block.testing for block in inside)
            command = ShellCommand(offset, tuple(inside), tested, before, words=[token])
            shell.commands.append(command)
    return shell


def _closes(block: Block, token: str, command: ShellCommand | None) -> bool:
    if block.kind == "(":
        return token == ")"
    return command is None and token == _OPENERS[block.kind]


def _tokens(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each token's offset and text, and whether it is an operator.

    Comments and here-documents are left out.
    """
    at = 0
    heredocs: list[str] = []
    while at < len(text):
        if match := _BLANK.match(text, at):
            at = match.end()
        elif match := _HEREDOC.match(text, at):
            heredocs.append(match[1])
            at = match.end()
        elif match := _OPERATOR.match(text, at):
            yield at, match[0], True
            at = match.end()
            while heredocs and match[0] == "\n":
                last = re.compile(rf"^[ \t]*{re.escape(heredocs.pop(0))}[ \t\r]*$", re.MULTILINE)
                found = last.search(text, at)
                at = found.end() if found else len(text)
        else:
            end = max(_word_end(text, at), at + 1)
            yield at, text[at:end], False
            at = end


def _word_end(text: str, start: int) -> int:
    closers: list[str] = []
    at = start
    while at < len(text):
        char, closer = text[at], closers[-1] if closers else ""
        previous = text[at - 1] if at > start else ""
        if closer == "'":
            if char == "'":
                closers.pop()
        elif char == "\\":
            if not closers and text[at + 1 : at + 2] == "\n":
                break
            at += 1
        elif char == closer:
            closers.pop()
        elif char in "({" and previous == "$":
            closers.append(")" if char == "(" else "}")
        elif char == "`" or (char in "'\"" and closer != '"'):
            closers.append(char)
        elif char == "(" and (closer == ")" or (not closers and previous in ("", "=", "<", ">"))):
            closers.append(")")
        elif not closers:
            redirects = char == "&" and (previous in ("<", ">") or text[at + 1 : at + 2] == ">")
            if char in " \t\r\n;|&()" and not redirects:
                break
            if previous not in ("", "<") and _HEREDOC.match(text, at):
                break
        at += 1
    return at
