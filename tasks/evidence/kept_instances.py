"""Failed instances that `keep_failed` leaves running, until the next deploy or destroy.

Each is detached from its group, and has a tag that names its stack, itself and the run. So any
machine can find it, and an instance to which someone has copied the tag is never terminated.
"""

from collections.abc import Collection
from dataclasses import dataclass

from phasegate.tasks.control.errors import AwsError, Unreachable
from phasegate.tasks.evidence.instances import GROUP_TAG, find_instances, group_named, tags_of
from phasegate.tasks.run.step_run import StepRun

KEPT_TAG = "phasegate:kept"
_NOT_TERMINATED = ("pending", "running", "stopping", "stopped")


@dataclass(frozen=True)
class KeptInstance:
    id: str
    run: str
    address: str

    def __str__(self) -> str:
        address = f" ({self.address})" if self.address else ""
        return f"{self.id}{address}, which failed in the run {self.run}"


def tag_as_kept(step: StepRun, instance: str) -> None:
    with step.journal.editing_stack() as stack:
        stack.has_kept_instances = True
    tag = {"Key": KEPT_TAG, "Value": f"{step.stack.name}/{instance}/{step.journal.run_id}"}
    step.aws.call("ec2", "create_tags", Resources=[instance], Tags=[tag])


def find_kept(step: StepRun) -> list[KeptInstance]:
    """AWS is asked only where the blueprint or the stack's record says that there may be some."""
    may_keep = any(one.keep_failed for one in step.spec.rollout.values())
    if not (may_keep or step.journal.stack.has_kept_instances):
        return []
    filters = {f"tag:{KEPT_TAG}": [f"{step.stack.name}/*"], "instance-state-name": _NOT_TERMINATED}
    kept = []
    for found in find_instances(step.aws, filters):
        tags, instance = tags_of(found), found["InstanceId"]
        named, _, run = tags[KEPT_TAG].rpartition("/")
        # It may never have been detached, or someone may have put it back in service.
        group = group_named(step.aws, tags.get(GROUP_TAG, ""))
        if named.endswith(f"/{instance}") and not (group and instance in group.member_ids):
            kept.append(KeptInstance(instance, run, found.get("PrivateIpAddress", "")))
    return kept


def plan_termination(step: StepRun) -> None:
    """A resumed run spares those that it has kept itself."""
    try:
        earlier = [one for one in find_kept(step) if one.run != step.journal.run_id]
    except AwsError as error:
        step.planned.warn("kept-instance", f"Kept instances could not be looked for: {error}")
        return
    for one in earlier:
        step.planned.add_phase("kept-instance", f"Terminate {one}.", about=[one.id])


def terminate_planned(step: StepRun) -> None:
    phases = (one for one in step.planned.remarks if one.code == "kept-instance")
    if planned := [instance for one in phases for instance in one.subjects]:
        terminate_kept(step, planned)


def terminate_kept(step: StepRun, only: Collection[str] | None = None) -> None:
    """They are no part of any release, so trouble with this is only a warning."""
    try:
        kept = [one.id for one in find_kept(step)]
        if going := [one for one in kept if only is None or one in only]:
            step.aws.call("ec2", "terminate_instances", InstanceIds=going)
            step.log.info(f"Terminated {', '.join(going)}, kept from a failed roll.")
    except (AwsError, Unreachable) as error:
        step.log.warn(f"Instances tagged {KEPT_TAG} may still be running. Terminate them. {error}")
        return
    if going == kept and step.journal.stack.has_kept_instances:
        with step.journal.editing_stack() as stack:
            stack.has_kept_instances = False
