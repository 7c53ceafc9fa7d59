"""AWS::Include, which CloudFormation resolves before the transforms that a template lists."""

from collections.abc import Callable
from typing import Any

from phasegate.blueprints.cfn.data import dig
from phasegate.blueprints.cfn.template import Template, as_list
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.problems import InputError
from phasegate.blueprints.syntax.documents import parse, to_data
from phasegate.blueprints.syntax.scalars import json_scalar, yaml_scalar
from phasegate.sandbox.wire import AwsError

_INCLUDE = "AWS::Include"
_TRANSFORM = "Fn::Transform"


def with_includes(view: TemplateView, download: Callable[[str], str]) -> Template:
    """`download` gives the text at an s3:// address. Other macros are left in place."""

    def included(node: Any) -> Any:
        if isinstance(node, list):
            return [included(part) for part in node]
        if not isinstance(node, dict):
            return node
        macros = as_list(node.get(_TRANSFORM))
        if not macros or any(dig(one, "Name") != _INCLUDE for one in macros):
            return {key: included(part) for key, part in node.items()}
        merged = {key: included(part) for key, part in node.items() if key != _TRANSFORM}
        for macro in macros:
            snippet = _snippet(view.value(dig(macro, "Parameters", "Location")), download)
            if not isinstance(snippet, dict):
                if merged or len(macros) > 1:
                    raise _refusal("A snippet that has siblings must be a mapping.")
                return snippet
            merged |= snippet
        return merged

    template = view.template
    return template.rewritten(included(template.data)) if _INCLUDE in template.text else template


def _snippet(location: object, download: Callable[[str], str]) -> Any:
    if not (isinstance(location, str) and location.startswith("s3://")):
        raise _refusal("The location parameter is not a valid S3 uri.")
    try:
        document = parse(download(location), location)
        return to_data(document.root, json_scalar if document.is_json else yaml_scalar)
    except (AwsError, InputError) as error:
        raise _refusal(str(error)) from None


def _refusal(cause: str) -> AwsError:
    return AwsError(f"Transform {_INCLUDE} failed with: {cause}")
