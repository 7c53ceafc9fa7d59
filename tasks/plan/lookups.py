"""What a plan says of a step's lookups, and what the record keeps of them."""

from phasegate.blueprints.cfn.parameter_store import ssm_name, ssm_writes
from phasegate.blueprints.checks.lookups import written_by
from phasegate.blueprints.language.lookups import LookedUp
from phasegate.tasks.plan.forecast import view_to_be
from phasegate.tasks.plan.model import IDLE
from phasegate.tasks.plan.steps import each_step
from phasegate.tasks.plan.value_diff import looks_secret
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.run.steps import Steps
from phasegate.tasks.stacks.nested_templates import family_views
from phasegate.tasks.state.journal import digest
from phasegate.tasks.state.records import LookupRecord


def recorded_lookups(step: StepRun) -> list[LookupRecord]:
    """With no secret among them. A file, and a template, are told by their digests."""
    found = [
        LookupRecord(name=one.name, source=str(one.lookup), value=_shown(step, one))
        for one in step.blueprint.looked_up.get(step.name, ())
    ]
    if address := step.spec.hosted_template:
        text = step.blueprint.templates[step.name].text
        found.append(LookupRecord(name="The template", source=address, value=_digest(text)))
    return found


def plan_lookups(step: StepRun) -> None:
    earlier = {(one.name, one.source): one.value for one in step.record.lookups}
    for one in recorded_lookups(step):
        step.planned.note(
            "lookup", f"{one.name} is {one.value}, from {one.source}.", about=[one.name]
        )
        if (was := earlier.get((one.name, one.source), one.value)) != one.value:
            message = f"{one.name} was {was} when the run that is resumed began, and has changed."
            step.planned.warn("lookup", message, about=[one.name])
    for found in step.blueprint.looked_up.get(step.name, ()):
        is_bare = step.name in step.blueprint.templates and (
            found.name not in step.blueprint.templates[step.name].no_echo_parameters
        )
        if is_bare and _is_hidden(step, found):
            message = (
                f"{found.name} goes to a NoEcho parameter of a nested stack, and is not NoEcho "
                "itself. So DescribeStacks shows it, and the run's record keeps it. Make it NoEcho."
            )
            step.planned.warn("lookup", message, about=[found.name])
        if found.doubt:
            step.planned.warn("lookup", f"{found.name}: {found.doubt}", about=[found.name])


def refuse_stale_lookups(steps: Steps) -> None:
    """A lookup is read before any step runs, so it would miss what the same deploy writes.

    The blueprint's own check sees no nested template in S3, and no name that needs the place.
    """
    wanted = [
        (steps[name], str(one.lookup.ssm))
        for name, found in steps.run.blueprint.looked_up.items()
        for one in found
        if one.lookup.ssm and steps[name].is_chosen
    ]
    written: dict[str, set[str]] = {}

    def read(step: StepRun) -> None:
        desired = step.plan.desired.get(step.name)
        if desired and step.planned.action not in IDLE:
            views = family_views(step, view_to_be(step, desired, step.stack.look()))
            written[step.name] = {ssm_name(one) for it in views for one in ssm_writes(it).values()}

    if wanted:
        each_step(steps, {}, read)  # A stack that cannot be read has been refused already.
    for reader, path in wanted:
        place = reader.aws.account, reader.aws.region
        for name in sorted(written.keys() - {reader.name}):
            aws = steps[name].aws
            if (aws.account, aws.region) == place and ssm_name(path) in written[name]:
                reader.planned.refuse("lookup", " ".join(written_by(name, path)))


def _is_hidden(step: StepRun, found: LookedUp) -> bool:
    """The plan has seen nested templates in S3 too. The blueprint answers if the plan failed."""
    return found.keys[0] == "parameters" and (
        found.name in step.plan.hidden_parameters.get(step.name, ())
        or found.name in step.blueprint.hidden_parameters(step.name)
    )


def _shown(step: StepRun, found: LookedUp) -> str:
    if (
        _is_hidden(step, found)
        or looks_secret(found.name, found.value)
        or step.secrets.found_in(found.value)
    ):
        return MASK
    return _digest(found.value) if found.lookup.file else found.value


def _digest(text: str) -> str:
    return f"sha256:{digest(text)[:12]}"
