"""What a plan says of a step's lookups, and what the record keeps of them."""

from phasegate.blueprints.language.lookups import LookedUp
from phasegate.tasks.plan.value_diff import looks_secret
from phasegate.tasks.run.secrets import MASK
from phasegate.tasks.run.step_run import StepRun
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
        if found.doubt:
            step.planned.warn("lookup", f"{found.name}: {found.doubt}", about=[found.name])


def _shown(step: StepRun, found: LookedUp) -> str:
    template = step.blueprint.templates.get(step.name)
    is_no_echo = (
        found.keys[0] == "parameters" and template and found.name in template.no_echo_parameters
    )
    if is_no_echo or looks_secret(found.name, found.value) or step.secrets.found_in(found.value):
        return MASK
    return _digest(found.value) if found.lookup.file else found.value


def _digest(text: str) -> str:
    return f"sha256:{digest(text)[:12]}"
