"""Finding the physical names and exports that a deploy would claim, and that are taken."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from phasegate.blueprints.cfn.cross_stack import exported
from phasegate.blueprints.cfn.physical_names import IDENTIFIED_BY, NAMED_BY, physical_name
from phasegate.blueprints.cfn.sketch import sure_value
from phasegate.blueprints.cfn.types import BUCKET, BUCKET_POLICY, QUEUE, TOPIC
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.control.errors import AwsError, Unreachable
from phasegate.tasks.plan.forecast import view_as_deployed, view_to_be
from phasegate.tasks.plan.inflow_reader import InflowReader
from phasegate.tasks.plan.inflows import earlier_steps
from phasegate.tasks.plan.model import IDLE
from phasegate.tasks.plan.steps import plan_steps
from phasegate.tasks.run.bulletins import Shared
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.diff import Change
from phasegate.tasks.stacks.snapshot import previous_state

_SECRET = "AWS::SecretsManager::Secret"
_MISSING = (
    "ResourceNotFound",
    "NotFound",
    "QueueDoesNotExist",
    "AWS.SimpleQueueService.NonExistent",
)


class _Name(NamedTuple):
    type: str
    name: str
    # Each is empty where the name is the same in all of them.
    account: str
    region: str

    def __str__(self) -> str:
        if self.type == BUCKET_POLICY:
            return f"the policy of the bucket {self.name}"
        return f"the {self.type} named {self.name}"


@dataclass(frozen=True)
class _Use:
    step: StepRun
    change: Change

    def __str__(self) -> str:
        return f"{self.step.name}.{self.change.resource}"


def review_collisions(steps: Steps, outside: InflowReader) -> None:
    """Call it once every step is planned. CloudFormation creates before it deletes."""
    claims: dict[_Name, list[_Use]] = defaultdict(list)
    own: dict[str, list[tuple[_Name, _Use]]] = defaultdict(list)
    given_up: dict[_Name, _Use] = {}
    changing = [one for one in steps.values() if one.stack.name and one.planned.action not in IDLE]
    changing_names = {one.name for one in changing}

    def collect(step: StepRun) -> None:
        for change, before, after in _names(step) if step.name in changing_names else ():
            if after and after == before:
                _review_replacement(step, change, after)
                continue
            if after:
                claims[after].append(use := _Use(step, change))
                own[step.name].append((after, use))
            if before:
                given_up[before] = _Use(step, change)

    def review(step: StepRun) -> None:
        for name, use in sorted(own[step.name], key=lambda claim: claim[0]):
            rivals = [one for one in claims[name] if one is not use]
            _review_claim(use, name, rivals, given_up.get(name))

    plan_steps(steps, {}, collect)
    plan_steps(steps, {}, review)
    _review_new_exports(changing, outside)


def _names(step: StepRun) -> Iterator[tuple[Change, _Name | None, _Name | None]]:
    """Each change that makes or removes a named resource, with its name before and after."""
    stack, desired = step.stack.look(), step.plan.desired.get(step.name)
    changes = [
        one
        for one in step.planned.changes
        if one.type in NAMED_BY and (one.may_destroy or one.action in ("add", "retain"))
    ]
    if not changes or (stack and stack.busy):  # What is being made now would seem to be in the way.
        return
    old = view_as_deployed(step, stack) if stack and stack.deployed else None
    new = view_to_be(step, desired, stack) if desired else None
    for change in changes:
        before = _name_in(step, old, change) if change.action != "add" else None
        after = _name_in(step, new, change) if change.action not in ("delete", "retain") else None
        yield change, before, after


def _name_in(step: StepRun, view: TemplateView | None, change: Change) -> _Name | None:
    if not (view and view.exists(change.resource)):
        return None
    key = NAMED_BY[change.type]
    written = view.find(change.resource, "Properties", key).node
    if not (name := physical_name(change.type, {key: sure_value(view, written)})):
        return None
    is_worldwide = change.type in (BUCKET, BUCKET_POLICY)
    account = "" if is_worldwide else step.aws.account
    region = "" if is_worldwide or "::IAM::" in change.type else step.aws.region
    return _Name(change.type, name, account, region)


def _review_replacement(step: StepRun, change: Change, name: _Name) -> None:
    cause = f" (by {', '.join(change.properties)})" if change.properties else ""
    is_certain = change.action == "replace"
    step.planned.add(
        "refusal" if is_certain else "warning",
        "name-taken",
        f"{change.resource} {'would' if is_certain else 'may'} be replaced{cause}, and keeps the "
        f"name {name.name}. CloudFormation makes the new one first, so that fails. Give it another "
        "name too, or undo the edit.",
        about=[change.resource],
    )


def _review_claim(use: _Use, name: _Name, rivals: list[_Use], holder: _Use | None) -> None:
    step, resource = use.step, use.change.resource
    if rivals:
        found = f"{min(map(str, rivals))} makes it too. Keep one of them, or rename the other."
    elif holder and holder.step is not step and _is_kept(holder.step, holder.change.resource):
        found = f"{holder} keeps it until the deploy is over, for an export. Take two deploys."
    elif holder and holder.change.action != "retain" and holder.step in earlier_steps(step):
        return
    elif holder and holder.step is step:
        found = (
            f"{holder.change.resource} has it until the update is over. Keep that logical id, or "
            "remove it in one deploy and add the new one in the next."
        )
    elif holder and holder.change.action != "retain":
        order = "Prune it first" if holder.step.is_dropped else f"Add `after: [{holder.step.name}]`"
        found = f"{holder} may still have it by then. {order}."
    elif not _exists(use, name):
        return
    elif name.type == BUCKET_POLICY:
        found = (
            'it has one, so CloudFormation would fail with "The bucket policy already exists". '
            "Import that policy into the stack first. Deleting it would leave the bucket with none "
            "for a time."
        )
    else:
        found = "it already exists. Import it into the stack first, or choose another name."
    is_certain = use.change.action in ("add", "replace")
    step.planned.add(
        "refusal" if is_certain else "warning",
        "name-taken",
        f"{resource} would make {name}, and {found}",
        about=[resource],
    )


def _exists(use: _Use, name: _Name) -> bool:
    """False also if that cannot be told, which the plan then says."""
    step = use.step
    try:
        return _look_for(replace(step.aws, attempts=2), name)
    except AwsError as error:
        if error.code.startswith(_MISSING):
            return False
        reason = error.code
    except Unreachable:
        reason = "no answer"
    step.planned.note(
        "name-taken",
        f"Whether {name} exists already could not be checked ({reason}).",
        about=[use.change.resource],
    )
    return False


def _look_for(aws: Aws, name: _Name) -> bool:
    if name.type in IDENTIFIED_BY:
        aws.call("cloudcontrol", "get_resource", TypeName=name.type, Identifier=name.name)
    elif name.type == QUEUE:
        aws.call("sqs", "get_queue_url", QueueName=name.name)
    elif name.type == TOPIC:
        arn = f"arn:{aws.partition}:sns:{aws.region}:{aws.account}:{name.name}"
        aws.call("sns", "get_topic_attributes", TopicArn=arn)
    elif name.type == _SECRET:
        aws.call("secretsmanager", "describe_secret", SecretId=name.name)
    else:
        return False
    return True


def _review_new_exports(changing: list[StepRun], outside: InflowReader) -> None:
    claimed: dict[Shared, StepRun] = {}
    for step in changing:
        desired, stack = step.plan.desired.get(step.name), step.stack.look()
        if desired is None or "Export" not in desired.template.text:
            continue
        view = view_to_be(step, desired, stack)
        for name, key in (exported(view) or {}).items():
            condition = view.template.outputs[key].get("Condition")
            if (stack and name in stack.exports) or (condition and not view.condition(condition)):
                continue
            shared = Shared("export", step.aws.account, step.aws.region, name)
            rival = claimed.setdefault(shared, step)
            owner = (outside.exports(step) or {}).get(name, (rival.stack.name, ""))[0]
            if owner != step.stack.name and not _is_freed(step, shared):
                step.planned.refuse(
                    "name-taken",
                    f"The export {name} belongs to the stack {owner}. Choose another name, or "
                    "remove it there in an earlier deploy.",
                    about=[name],
                )


def _is_freed(step: StepRun, export: Shared) -> bool:
    return any(
        one.result.now.offers.get(export, "") is None and not _is_kept(one, export.name)
        for one in earlier_steps(step)
    )


def _is_kept(step: StepRun, subject: str) -> bool:
    return any(
        one.code == "export-kept" and subject in one.subjects for one in step.planned.remarks
    )


def name_takers(steps: Steps) -> dict[str, set[str]]:
    """For a rollback: the steps that now hold a name or an export which each step had before."""
    had: dict[object, str] = {}
    has: dict[object, str] = {}
    for name, step in steps.items():
        if before := step.record.before:
            earlier = previous_state(step, before)
            view = earlier.view(None, step.place)
            had |= dict.fromkeys(_held(step, view), name)
    for name, step in steps.items() if had else ():
        with suppress(AwsError):
            if step.record.changed and (stack := step.stack.look()) and stack.deployed:
                has |= dict.fromkeys(_held(step, view_as_deployed(step, stack)), name)
    takers: dict[str, set[str]] = defaultdict(set)
    for held in had.keys() & has.keys():
        takers[had[held]] |= {has[held]} - {had[held]}
    return takers


def _held(step: StepRun, view: TemplateView) -> Iterator[object]:
    for name in view.of_type(*NAMED_BY):
        change = Change("modify", name, view.template.resources[name]["Type"])
        yield from filter(None, [_name_in(step, view, change)])
    yield from (
        Shared("export", step.aws.account, step.aws.region, one) for one in exported(view) or ()
    )
