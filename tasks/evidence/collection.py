"""Collecting what AWS knows of failed instances. It takes a bounded time, and never raises."""

from collections.abc import Mapping
from functools import partial

from phasegate.blueprints.bootstrap.names import REASON_TAG
from phasegate.runtime import clock
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.aws.side_reads import Read, read_within
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.evidence import console
from phasegate.tasks.evidence.account import account_of
from phasegate.tasks.evidence.instances import GROUP_TAG, find_instances, group_named, tags_of
from phasegate.tasks.evidence.masking import unknown_secret
from phasegate.tasks.rollouts.balancers import read_balancers
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.state.records import Evidence

# The longest that the removal of a failed instance waits for this.
SECONDS = 8.0
_MOST_AT_ONCE = 3
# For each step, so that a roll which tolerates failures does not fill the journal.
_MOST_TOLERATED = 6


def collect(
    step: StepRun, resource: str, findings: Mapping[str, str], *, tolerated: bool = False
) -> None:
    """`findings` say what is wrong with each instance, by id, the most telling first."""
    known = step.record.evidence
    if tolerated and sum(one.tolerated for one in known) >= _MOST_TOLERATED:
        return
    for one in known:
        # An instance that was tolerated at first may be the one too many.
        one.tolerated &= tolerated or one.instance not in findings
    fresh = [
        Evidence(
            resource=resource,
            instance=instance,
            time=clock.now(),
            finding=step.secrets.scrub(finding),
            tolerated=tolerated,
        )
        for instance, finding in list(findings.items())[:_MOST_AT_ONCE]
        if all(one.instance != instance for one in known)
    ]
    # Listed before any call, since another of the step's threads may see the same failure.
    known += fresh
    reads: dict[str, Read] = {}
    for one in fresh:
        reads[f"The console of {one.instance}"] = step.aws, partial(_read_console, step, one)
        reads[f"The state of {one.instance}"] = step.aws, partial(_read_state, step, one)
    gaps = read_within(SECONDS, reads)
    for one in fresh:
        one.gaps += [step.secrets.scrub(gap) for gap in gaps if one.instance in gap]
    if fresh:
        step.log.info(account_of(fresh))


def note_kept(step: StepRun, resource: str, instance: str) -> None:
    """More may be kept than are looked into."""
    known = step.record.evidence
    if all(one.instance != instance for one in known):
        known.append(
            Evidence(resource=resource, instance=instance, time=clock.now(), finding="failed too")
        )
    for one in known:
        one.kept |= one.instance == instance


def note_failed_launch(step: StepRun, resource: str, activity: str) -> None:
    activity = step.secrets.scrub(activity)
    finding = "could not launch an instance"
    step.record.evidence.append(
        Evidence(resource=resource, time=clock.now(), finding=finding, reason=activity)
    )


def read_late_consoles(step: StepRun, evidence: list[Evidence]) -> None:
    """Without Nitro, EC2 may post an instance's output only once it has been terminated."""
    silent = [one for one in evidence if one.instance and not (one.console or one.gaps)]
    reads = {one.instance: (step.aws, partial(_read_console, step, one)) for one in silent}
    read_within(SECONDS, reads)
    for one in (one for one in silent if not (one.console or one.gaps)):
        one.gaps.append(f"EC2 has no output of it yet. Try `{_console_command(step, one)}` later.")


def _console_command(step: StepRun, evidence: Evidence) -> str:
    where = f"--region {step.aws.region} --instance-id {evidence.instance}"
    return f"aws ec2 get-console-output {where} --output text"


def _read_console(step: StepRun, evidence: Evidence, aws: Aws) -> None:
    read = partial(aws.call, "ec2", "get_console_output", InstanceId=evidence.instance)
    try:
        output = read(Latest=True).get("Output")
    except AwsError as error:
        if error.denied:
            raise
        output = None  # Only an instance on the Nitro hypervisor can be asked for the latest.
    output = console.without_colours(output or read().get("Output") or "")
    unknown = unknown_secret(step, aws)
    lines = console.lines_of(step.secrets.scrub_output(output))
    if unknown and lines:
        lines = console.own_lines(lines)
        evidence.gaps.append(
            f"Its script's output is left out, since it could show {unknown}, which phasegate "
            f"cannot read and so cannot mask. See it with `{_console_command(step, evidence)}`."
        )
    evidence.console, evidence.script = console.end_of(lines), console.script_lines(lines)


def _read_state(step: StepRun, evidence: Evidence, aws: Aws) -> None:
    scrub, instance = step.secrets.scrub, evidence.instance
    for found in find_instances(aws, {"instance-id": [instance]}):
        tags, stopped = tags_of(found), found.get("StateReason", {}).get("Message", "")
        # This is what EC2 says of any termination that was asked for.
        stopped = "" if stopped.startswith("Client.UserInitiatedShutdown") else stopped
        evidence.reason = scrub(tags.get(REASON_TAG) or stopped)
        evidence.resource = evidence.resource or tags.get("aws:cloudformation:logical-id", "")
        if group := group_named(aws, tags.get(GROUP_TAG, "")):
            registered = [
                balancer
                for balancer in read_balancers(aws, group)
                if any(member.id == instance for member in balancer.members)
            ]
            evidence.health = [
                scrub(why) for one in registered for why in one.unwell({instance}).values()
            ]
            evidence.activity = scrub(_latest_activity(aws, group.name, instance))


def _latest_activity(aws: Aws, group: str, instance: str) -> str:
    reply = aws.call("autoscaling", "describe_scaling_activities", AutoScalingGroupName=group)
    for one in reply["Activities"]:
        if instance in one.get("Description", ""):
            why = one.get("StatusMessage") or one.get("Cause", "")
            return f"{one['Description']} ({one['StatusCode']}). {why}".strip()
    return ""
