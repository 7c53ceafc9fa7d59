"""The template that a nested stack is to get, from the project or from S3."""

from contextlib import suppress

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.sketch import sure_value
from phasegate.blueprints.cfn.template import Template, parse_template
from phasegate.blueprints.cfn.types import TEMPLATE_PROPERTIES
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.s3_addresses import s3_object
from phasegate.tasks.control.errors import AwsError
from phasegate.tasks.run.step_run import StepRun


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
