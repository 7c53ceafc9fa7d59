"""The limit on how much a template's Fn::Sub and Fn::Join may repeat.

Thirty nested Fn::Subs that each use their variable twice come to a billion values. Such a template
is refused as it is read, so that nothing that evaluates a template has to guard against it.
"""

import re
from collections import Counter
from typing import Any

from phasegate.blueprints.problems import InputError, Problem
from phasegate.blueprints.syntax.documents import Document, Keys

SUB_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
MAX_REPEATED_VALUES = 50_000
MAX_REPEATED_CHARACTERS = 4_000_000


def check_repetition(data: Any, document: Document) -> None:
    """Raises InputError at the value that passes the limit."""
    values = characters = 0

    def visit(node: Any, times: int, path: Keys) -> None:
        """`times` is how often the functions around the node write it out."""
        nonlocal values, characters
        if times > 1:
            text = node if isinstance(node, str) else ""
            values += (times - 1) * (1 + text.count("${") + text.count("\n"))
            characters += (times - 1) * len(text)
            if values > MAX_REPEATED_VALUES or characters > MAX_REPEATED_CHARACTERS:
                raise _refusal(document, path)
        if not isinstance(node, dict | list):
            return
        match path[-1:], node:
            case ("Fn::Sub",), [str(text), dict(variables)]:
                visit(text, times, (*path, 0))
                uses = Counter(name.strip() for name in SUB_VARIABLE.findall(text))
                for name, part in variables.items():
                    visit(part, times * max(1, uses[name]), (*path, 1, name))
            case ("Fn::Join",), [str(separator), list(items)]:
                characters += times * len(separator) * len(items)
                if characters > MAX_REPEATED_CHARACTERS:
                    raise _refusal(document, path)
                visit(items, times, (*path, 1))
            case _:
                for key, part in node.items() if isinstance(node, dict) else enumerate(node):
                    visit(part, times, (*path, key))

    visit(data, 1, ())


def _refusal(document: Document, path: Keys) -> InputError:
    message = (
        f"Fn::Sub and Fn::Join repeat more than {MAX_REPEATED_VALUES:,} values or "
        f"{MAX_REPEATED_CHARACTERS:,} characters."
    )
    remedy = "Nest fewer of them, or use each variable less often."
    return InputError(Problem(document.file, document.line(*path), message, remedy))
