"""Telling whether someone else has changed a stack since a run did, and what they changed.

States are compared, and not revisions: a change that has been undone again is no change.
"""

from collections.abc import Iterator, Mapping, Sequence

from phasegate.blueprints.cfn.template import Template
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.desired import Desired, default_of, visible_parameters
from phasegate.tasks.stacks.facts import Stack
from phasegate.tasks.state.journal import as_cloudformation_returns, digest
from phasegate.tasks.state.records import Imprint, Snapshot


def imprint_of(step: StepRun, stack: Stack) -> Imprint:
    template = step.stack.template(stack)
    return _imprint(step, template, visible_parameters(template, stack), stack.own_tags)


def imprint_to_be(step: StepRun, desired: Desired, stack: Stack | None) -> Imprint:
    template, hidden = desired.template, desired.template.no_echo_parameters
    now = visible_parameters(template, stack) if stack else {}
    values = {name: default_of(template, name) for name in template.parameters}
    values |= {
        name: now.get(name) if one is None else one for name, one in desired.parameters.items()
    }
    known = {name: one for name, one in values.items() if one is not None and name not in hidden}
    return _imprint(step, template, known, desired.tags_over(stack))


def _imprint(
    step: StepRun, template: Template, parameters: Mapping[str, str], tags: Mapping[str, str]
) -> Imprint:
    return Imprint(
        template=_digest(template.text),
        parameters={key: one for key, one in parameters.items() if not step.secrets.found_in(one)},
        tags=step.secrets.scrub_values(dict(tags)),
    )


def _digest(template: str) -> str:
    return digest(as_cloudformation_returns(template))


def _before(step: StepRun, before: Snapshot) -> Imprint:
    known = {name: value for name, value in before.parameters.items() if value is not None}
    text = step.journal.template(before.template)
    return Imprint(template=_digest(text), parameters=known, tags=before.tags)


def others_changes(step: StepRun, stack: Stack) -> list[str]:
    """How the stack differs from what the run left, in words. Empty if the run left nothing."""
    record, operation = step.record, step.record.operation
    if not (record.changed and stack.deployed and stack.id == record.stack_id):
        return []
    is_own = operation is not None and operation.is_of(step.journal.run_id)
    if is_own and stack.revision == record.left_at:
        return []
    now, before = imprint_of(step, stack), [_before(step, record.before)] if record.before else []
    if before and not any(differences(before, now)):
        return []
    if record.left_as:
        return list(differences(record.left_as, now))
    # Format 1 recorded only the revision, and did not clear it when the next operation began.
    is_known = record.left_at and not (record.in_flight or stack.busy)
    return ["it has been updated"] if is_known else []


def overtaken_refusal(stack: str, changes: Sequence[str], who: str = "Someone else") -> str:
    return (
        f"{who} has changed {stack} since the run: {'; '.join(changes)}. Undo that first, deploy "
        "the version that you want, or pass --force to roll back all the same."
    )


def differences(expected: Sequence[Imprint], now: Imprint) -> Iterator[str]:
    """While an operation lasts, each part may read as it does in any one of the states. Pure."""
    if all(one.template != now.template for one in expected):
        yield "its template is another"
    for name, value in now.parameters.items():
        known = [one.parameters[name] for one in expected if name in one.parameters]
        if known and value not in known:
            yield f"the parameter {name} is '{value}', and not '{known[0]}'"
    if all(one.tags != now.tags for one in expected):
        keys = {key for key, _ in expected[0].tags.items() ^ now.tags.items()}
        yield from (f"the tag {key} is {_quoted(now.tags.get(key))}" for key in sorted(keys))


def _quoted(value: str | None) -> str:
    return "gone" if value is None else f"'{value}'"
