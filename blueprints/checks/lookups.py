"""Checks on a step's lookups, and on a template that is in S3."""

from collections.abc import Iterator

from phasegate.blueprints.cfn.parameter_store import ssm_name, ssm_writes
from phasegate.blueprints.checks.step import malformed
from phasegate.blueprints.language.blueprint import Blueprint
from phasegate.blueprints.language.graph import location
from phasegate.blueprints.language.lookups import Lookup
from phasegate.blueprints.language.model import Step
from phasegate.blueprints.language.values import lates
from phasegate.blueprints.problems import Problem
from phasegate.blueprints.s3_addresses import s3_object


def hosted_template(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    if not (address := blueprint.steps[name].hosted_template):
        return
    if not (found := s3_object(address)):
        # Not quoted, since a presigned URL is a credential.
        message = "This is no address in S3."
        remedy = "Write s3://bucket/key, or S3's https:// address with no query but versionId."
    elif found.key.lower().endswith(".j2"):
        message, remedy = "A template in S3 is not rendered.", "Pass it parameters instead."
    else:
        return
    yield blueprint.problem("steps", name, "template", message=message, remedy=remedy)


def sources(blueprint: Blueprint, name: str) -> Iterator[Problem]:
    step = blueprint.steps[name]
    for keys, lookup in step.unread():
        if not any(lates(lookup)):
            for message, remedy in _faults(blueprint, step, lookup):
                yield blueprint.problem("steps", name, *keys, message=message, remedy=remedy)


def _faults(blueprint: Blueprint, step: Step, lookup: Lookup) -> Iterator[tuple[str, str]]:
    """A lookup is read before any step runs, so it would miss what the same deploy writes."""
    if lookup.output:
        yield from malformed(lookup.output, ("region", "role_arn")).values()
    place = location(step.as_reader_of(lookup), blueprint.caller)
    for name, other in blueprint.steps.items():
        if location(other, blueprint.caller) != place:
            continue
        if lookup.output and lookup.output.stack == other.stack:
            remedy = f"Write ${{{{ steps.{name}.outputs.{lookup.output.name} }}}}."
            yield f"The stack {other.stack} is that of the step '{name}'.", remedy
        package = blueprint.written_package(name) if lookup.ssm and other is not step else None
        views = package.family_views(blueprint.view(name)) if package else ()
        written = {ssm_name(path) for view in views for path in ssm_writes(view.expanded).values()}
        if ssm_name(str(lookup.ssm)) in written:
            yield written_by(name, str(lookup.ssm))


def written_by(step: str, path: str) -> tuple[str, str]:
    """The message and the remedy for a lookup of what another step writes."""
    message = f"The step '{step}' writes {path}, and a lookup is read before it runs."
    return message, "Use an output of that step."
