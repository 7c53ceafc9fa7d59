"""The SAM transform. It is AWS's own translator where that is installed."""

import copy
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.template import Template
from phasegate.sandbox.wire import AwsError

SERVERLESS = "AWS::Serverless-2016-10-31"
NOT_EXPANDED = (
    "The sandbox did not expand SAM, which may be the cause. Install phasegate[sam] for that."
)
_ADDRESSES = ("CodeUri", "ContentUri", "DefinitionUri")


def can_expand() -> bool:
    return find_spec("samtranslator") is not None


def expanded(template: Template, parameters: dict[str, str], region: str) -> Template:
    """Without the translator, SAM's resources stay as they are, and become stand-ins."""
    if not can_expand():
        _check_addresses(template)
        return template
    from samtranslator.model.exceptions import InvalidDocumentException
    from samtranslator.parser.parser import Parser
    from samtranslator.translator.translator import Translator

    data = copy.deepcopy(template.data)
    # The translator would fetch these from the Serverless Application Repository.
    published = {
        name: data["Resources"].pop(name)
        for name in template.of_type("AWS::Serverless::Application")
        if dig(template.resources, name, "Properties", "Location", "ApplicationId")
    }
    if published and not data["Resources"]:
        return template
    session: Any = SimpleNamespace(region_name=region)
    translator = Translator(None, Parser(), boto_session=session)
    try:
        data = translator.translate(data, dict(parameters))
    except InvalidDocumentException as error:
        raise _refusal(" ".join(str(one.message) for one in error.causes)) from None
    finally:
        translator.metrics.publish()  # They go nowhere, but it logs a warning otherwise.
    data["Resources"] |= published
    return template.rewritten(data)


def _check_addresses(template: Template) -> None:
    for name, resource in template.resources.items():
        for key in _ADDRESSES if "::Serverless::" in resource["Type"] else ():
            address = dig(resource, "Properties", key)
            if isinstance(address, str) and not address.startswith("s3://"):
                raise _refusal(
                    f"Resource with id [{name}] is invalid. '{key}' is not a valid S3 Uri of the "
                    "form 's3://bucket/key'."
                )


def _refusal(causes: str) -> AwsError:
    return AwsError(
        f"Transform {SERVERLESS} failed with: Invalid Serverless Application Specification "
        f"document. {causes}"
    )
