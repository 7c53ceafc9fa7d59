"""The result of a scan as text, JSON and SARIF."""

from collections import Counter
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from phasegate.blueprints.hazards.findings import RULES
from phasegate.blueprints.hazards.scan import ScanResult


def as_text(result: ScanResult) -> str:
    lines = []
    for it in result.findings:
        lines += [
            f"{it.file}:{it.line}: {it.severity}: {it.rule} ({it.resource})",
            f"  {it.message}",
            f"  Fix: {it.remedy}",
            "",
        ]
    lines += [
        f"{file}: a transform may add resources that were not checked."
        for file in result.with_macros
    ]
    lines += [f"{address}: it is in S3, and was not checked." for address in result.unread]
    lines += [f"{one} was not checked with it. Check its template too." for one in result.nested]
    counts = Counter(it.severity for it in result.findings)
    tally = [_counted(counts[name], name) for name in ("error", "warning", "note") if counts[name]]
    summary = f"{', '.join(tally) or 'No hazards'} in {_counted(result.checked, 'file')}."
    if unread := len({problem.file for problem in result.problems}):
        summary = f"{summary if result.checked else ''} {_counted(unread, 'file')} not checked."
    # Findings quote the template, which must not be able to send escape codes to the terminal.
    return "\n".join(
        "".join(char if char.isprintable() else "?" for char in line)
        for line in [*lines, summary.strip()]
    )


def as_json(result: ScanResult) -> dict[str, Any]:
    document: dict[str, Any] = {"findings": [asdict(it) for it in result.findings]}
    if result.problems:
        document["problems"] = [asdict(it) for it in result.problems]
    if result.nested:
        document["unchecked_nested_stacks"] = result.nested
    return document | ({"unread_templates": result.unread} if result.unread else {})


def as_sarif(result: ScanResult) -> dict[str, Any]:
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
        for it in result.findings
    ]
    invocation = {
        "executionSuccessful": not result.problems,
        "toolExecutionNotifications": [
            {"level": "error", "message": {"text": str(problem)}} for problem in result.problems
        ],
    }
    driver = {"name": "phasegate", "version": version("phasegate"), "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], "results": results}],
    }


def _uri(file: str) -> str:
    """A relative URI if possible, since code scanning matches paths within the checkout."""
    path = Path(file).absolute()
    if path.is_relative_to(Path.cwd()):
        return quote(path.relative_to(Path.cwd()).as_posix(), errors="surrogateescape")
    return path.as_uri()


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
