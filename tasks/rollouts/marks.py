"""The tag on a held group that says what to put back, for a run that has no journal.

It reads like `run=20260102-030405-0061a2b suspended=AZRebalance min=2 max=2 size=2 raised=3 had=2`.
A later release may find one, so the text only ever gains keys.
"""

from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.rollouts.facts import HOLD_TAG, INTERFERING, Group
from phasegate.tasks.rollouts.group_reader import GroupReader
from phasegate.tasks.state.notes import Surge
from phasegate.tasks.state.stack_record import Hold

_SIZES = {"min": "minimum", "max": "maximum", "size": "size", "raised": "raised_to"}


def mark_text(hold: Hold) -> str:
    """A tag holds 256 characters, so the instances from before the batch are only counted."""
    if not hold.owed:
        return ""
    words = {"run": hold.run, "suspended": "+".join(hold.suspended)}
    if surge := hold.surge:
        words |= {word: getattr(surge, name) for word, name in _SIZES.items()}
        words["had"] = str(len(surge.present))
    return " ".join(f"{word}={value}" for word, value in words.items())


def read_mark(reader: GroupReader, group: Group) -> Hold | None:
    """None if the group has no mark, or one that phasegate did not write."""
    words = {key: value for key, _, value in (one.partition("=") for one in group.mark.split())}
    if "run" not in words:
        return None
    # They count even if they have been resumed, since the mark itself is still to be removed.
    suspended = sorted({*INTERFERING, "HealthCheck"} & {*words.get("suspended", "").split("+")})
    hold = Hold(group=group.name, run=words["run"], suspended=suspended)
    if all(words.get(word, "").isdecimal() for word in (*_SIZES, "had")):
        sizes = {name: int(words[word]) for word, name in _SIZES.items()}
        present = reader.oldest_first(group.member_ids)[: int(words["had"])]
        hold.surge = Surge.model_validate(sizes | {"present": sorted(present)})
    return hold


def write_mark(reader: GroupReader, text: str) -> None:
    """An empty text removes the mark. Credentials from before marks existed may allow neither."""
    tag = {"ResourceId": reader.name, "ResourceType": "auto-scaling-group", "Key": HOLD_TAG}
    step = reader.step
    try:
        if text:
            marked = tag | {"Value": text, "PropagateAtLaunch": False}
            step.aws.call("autoscaling", "create_or_update_tags", Tags=[marked])
        else:
            step.aws.call("autoscaling", "delete_tags", Tags=[tag])
    except AwsError as error:
        if "not found" not in error.message:
            step.log.warn_once(
                f"The tag {HOLD_TAG} of {reader.logical_id} cannot be kept up to date, so after a "
                "kill only a run with this journal can put the group back. Allow "
                f"autoscaling:CreateOrUpdateTags and autoscaling:DeleteTags ({error.code})."
            )
