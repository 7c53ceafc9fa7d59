"""The `approve` command."""

from typing import TYPE_CHECKING

from phasegate.blueprints.problems import InputError, Problem
from phasegate.cli.options import AsJson, Flag
from phasegate.cli.output import print_json, say

if TYPE_CHECKING:
    pass


def approve(
    approval: str | None = None,
    /,
    *,
    env: str | None = None,
    reject: Flag = False,
    comment: str = "",
    json: AsJson = False,
) -> int:
    """Answer an approval that a run waits for. With none named, list them.

    Parameters
    ----------
    approval
        Its id. A flow run's id or a blueprint's name will do if only one approval waits there.
    env
        Consider only the approvals of this environment.
    reject
        Fail the gate.
    comment
        Kept with the answer.
    """
    if approval is None and (reject or comment):
        remedy = "`phasegate approve` lists their ids."
        raise InputError(Problem("", None, "No approval is named.", remedy))
    from phasegate.deployments import approvals
    from phasegate.deployments.connection import connected
    from phasegate.flows.hosting.approval_records import Answer
    from phasegate.tasks.state.lock import actor

    with connected() as api:
        waiting = [one for one in approvals.pending(api) if env in (None, one.environment)]
        if approval is None:
            document: dict[str, object] = {"approvals": [one.model_dump() for one in waiting]}
            lines = [
                *map(approvals.describe_in_full, waiting),
                "Answer with `phasegate approve ID`.",
            ]
            lines = lines if waiting else ["No approval is waiting."]
        else:
            asked = approvals.choose(waiting, approval)
            given = Answer(decision="reject" if reject else "approve", by=actor(), comment=comment)
            approvals.answer(api, asked, given)
            document = asked.model_dump() | given.model_dump()
            lines = [f"{'Rejected' if reject else 'Approved'} {approvals.describe(asked)}"]
    if json:
        print_json(document)
    else:
        say("\n".join(lines))
    return 0
