"""What a notification says: the environment, the cause, the inputs and a link. Plain text."""

from collections.abc import Collection, Mapping
from typing import Any

from phasegate.reports.fleets import ending_text
from phasegate.reports.text import inputs_text, noun_of, plain
from phasegate.tasks.run.notifier import Message
from phasegate.tasks.state.records import RunRecord

# PagerDuty keeps 1,024 characters.
_LONGEST_LEAD = 700


def ending(run: RunRecord) -> tuple[str, str]:
    """What happened in a few words, and the cause."""
    return run.state.replace("_", " "), ending_text(run)


def about_run(
    run: RunRecord,
    command: str,
    inputs: Mapping[str, Any],
    occasions: Collection[str],
    what: str,
    cause: str,
) -> Message:
    # After the command `rollback`, the record is still that of the deploy.
    is_over = what == "rolled back"
    title = f"{noun_of(run.kind if is_over else command).capitalize()} of {run.subject} {what}"
    places = dict.fromkeys(f"{one.account} in {one.region}" for one in run.steps if one.stack)
    details = {
        "Link": run.link or _console_link(run),
        "Environment": run.environment.label if run.environment else "",
        "Account": ", ".join(places),
        "Inputs": inputs_text(inputs),
        "Run": run.id,
    }
    return message(occasions, title, cause, details)


def message(
    occasions: Collection[str], title: str, cause: str, details: Mapping[str, str]
) -> Message:
    """Some services cut a message short, so the details come before a cause that is long."""
    facts = [f"{name}: {value}" for name, value in details.items() if value]
    lines = [cause, *facts] if len(cause) <= _LONGEST_LEAD else [*facts, cause]
    return Message(occasions, plain(title).plain, plain("\n".join(lines).strip()).plain)


def _console_link(run: RunRecord) -> str:
    """With no Prefect UI, the stack that most needs looking at, in AWS's console."""
    steps = sorted((one for one in run.steps if one.stack), key=lambda one: one.state != "failed")
    if not steps or steps[0].region.startswith(("cn-", "us-gov-", "us-iso", "eusc-")):
        return ""
    region, stack = steps[0].region, steps[0].stack
    home = f"https://{region}.console.aws.amazon.com/cloudformation/home?region={region}"
    return f"{home}#/stacks?filteringText={stack}"
