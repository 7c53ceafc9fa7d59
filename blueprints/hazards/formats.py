"""A survey as text, JSON and SARIF."""

from collections import Counter
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from phasegate.blueprints.hazards.findings import RULES
from phasegate.blueprints.hazards.scan import Survey


def as_text(survey: Survey) -> str:
    lines = []
    for it in survey.findings:
        lines += [
            f"{it.file}:{it.line}: {it.severity}: {it.rule} ({it.resource})",
            f"  {it.message}",
            f"  Fix: {it.remedy}",
            "",
        ]
    lines += [
        f"{file}: a transform may add resources that were not checked."
        for file in survey.with_macros
    ]
    counts = Counter(it.severity for it in survey.findings)
    tally = [_counted(counts[name], name) for name in ("error", "warning", "note") if counts[name]]
    summary = f"{', '.join(tally) or 'No hazards'} in {_counted(survey.checked, 'file')}."
    if unread := len({problem.file for problem in survey.problems}):
        summary = f"{summary if survey.checked else ''} {_counted(unread, 'file')} not checked."
    # A template's text must not be able to steer the terminal.
    return "\n".join(
        "".join(char if char.isprintable() else "?" for char in line)
        for line in [*lines, summary.strip()]
    )


def as_json(survey: Survey) -> dict[str, Any]:
    document = {"findings": [asdict(it) for it in survey.findings]}
    if survey.problems:
        document["problems"] = [asdict(it) for it in survey.problems]
    return document


def as_sarif(survey: Survey) -> dict[str, Any]:
    rules = [
        {
            "id": name,
            "shortDescription": {"text": rule.finds},
            "help": {"text": f"{rule.in_cloudformation}. In a blueprint, {rule.in_blueprint}."},
        }
        for name, rule in RULES.items()
    ]
    results = [
        {
            "ruleId": it.rule,
            "ruleIndex": list(RULES).index(it.rule),
            "level": it.severity,
            "message": {"text": f"{it.message} {it.remedy}"},
            "locations": [
                {
                    "physicalLocation": {
                        "artifactLocation": {"uri": _uri(it.file)},
                        "region": {"startLine": it.line},
                    },
                    "logicalLocations": [{"name": it.resource, "kind": "resource"}],
                }
            ],
        }
        for it in survey.findings
    ]
    invocation = {
        "executionSuccessful": not survey.problems,
        "toolExecutionNotifications": [
            {"level": "error", "message": {"text": str(problem)}} for problem in survey.problems
        ],
    }
    driver = {"name": "phasegate", "version": version("phasegate"), "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }


def _uri(file: str) -> str:
    """Code scanning matches paths that are relative to the checkout."""
    path = Path(file).absolute()
    if path.is_relative_to(Path.cwd()):
        return quote(path.relative_to(Path.cwd()).as_posix(), errors="surrogateescape")
    return path.as_uri()


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
