"""The template that a nested stack is to get, from the project or from S3."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.nesting import view_inside
from phasegate.blueprints.cfn.sketch import sure_value
from phasegate.blueprints.cfn.template import Template, parse_template
from phasegate.blueprints.cfn.types import TEMPLATE_PROPERTIES
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.s3_addresses import s3_object
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.run.step_run import StepRun
from phasegate.tasks.stacks.nesting import Nested

# A template in S3 could nest itself.
DEEPEST = 50


def hosted_text(step: StepRun, view: TemplateView, name: str) -> str | None:
    """The text at a nested stack's address. None if it cannot be read."""
    key = TEMPLATE_PROPERTIES[view.template.resources[name]["Type"]]
    url = str(sure_value(view, view.find(name, "Properties", key).node))
    # What phasegate packages is addressed by the endpoint in use, which need not be AWS's own.
    found = s3_object(url) or s3_object(url.replace(f"{step.aws.address('s3')}/", "s3://", 1))
    if found:
        with suppress(AwsError):
            body: bytes = step.aws.call("s3", "get_object", **found.request)["Body"]
            return body.decode("utf-8-sig", "replace")
    return None


def nested_template(step: StepRun, view: TemplateView, name: str) -> Template | None:
    """None if it cannot be read. An earlier version of a local one is read from the bucket."""
    resource = view.template.resources[name]
    address = dig(resource, "Properties", TEMPLATE_PROPERTIES[resource["Type"]])
    is_read = step.name in step.blueprint.templates
    family = step.blueprint.package(step.name).family if is_read else ()
    if local := next(filter(None, (one.sent_to(address) for one in family)), None):
        return local
    known, key = step.stack.nested_templates, repr((address, dict(view.values)))
    if key not in known:
        with suppress(InputError):
            if text := hosted_text(step, view, name):
                known[key] = parse_template(text, f"the template of {name}")
    return known.get(key)


def _views_inside(
    step: StepRun, view: TemplateView, depth: int, apart_from: Collection[str] = ()
) -> Iterator[tuple[str, TemplateView]]:
    for name in view.of_type(*TEMPLATE_PROPERTIES) if depth < DEEPEST else ():
        if name not in apart_from and (child := nested_template(step, view, name)):
            yield name, view_inside(view, name, child).expanded


def family_views(step: StepRun, view: TemplateView, depth: int = 0) -> Iterator[TemplateView]:
    """The view, and those of the templates below it that can be read."""
    yield view
    for _, inner in _views_inside(step, view, depth):
        yield from family_views(step, inner, depth + 1)


def nested_to_be(
    step: StepRun, view: TemplateView, depth: int = 0, *, apart_from: Collection[str] = ()
) -> dict[str, Nested]:
    """The templates that the view's nested stacks are to get, as far as they can be read."""
    return {
        name: Nested(None, inner.template, nested_to_be(step, inner, depth + 1))
        for name, inner in _views_inside(step, view, depth, apart_from)
    }
