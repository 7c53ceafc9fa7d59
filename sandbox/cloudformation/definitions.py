"""The checks of a template and its parameters that CloudFormation makes before it replies."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from phasegate.blueprints.cfn.intrinsics import IntrinsicError, expand_for_each
from phasegate.blueprints.cfn.place import Place
from phasegate.blueprints.cfn.template import Template, parse_template
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.patterns import TooSlowError, first_mismatch
from phasegate.blueprints.problems import InputError
from phasegate.sandbox.cloud import Region
from phasegate.sandbox.cloudformation import serverless
from phasegate.sandbox.cloudformation.includes import with_includes
from phasegate.sandbox.cloudformation.model import STACK_TYPE, Definition, as_text
from phasegate.sandbox.cloudformation.service_roles import check_service_role
from phasegate.sandbox.wire import AwsError, Json

_LANGUAGE_EXTENSIONS = "AWS::LanguageExtensions"
_TRANSFORMS = (_LANGUAGE_EXTENSIONS, serverless.SERVERLESS)
_TYPE = re.compile(r"(?!AWS::Cloudformation)(\w+::\w+::\w+(::MODULE)?|Custom::[\w@-]+)")
_IAM_NAMES = {
    "AWS::IAM::Role": "RoleName",
    "AWS::IAM::User": "UserName",
    "AWS::IAM::Group": "GroupName",
    "AWS::IAM::ManagedPolicy": "ManagedPolicyName",
    "AWS::IAM::InstanceProfile": "InstanceProfileName",
}


def requested_template(region: Region, params: Json) -> Template:
    if "TemplateURL" in params:
        return _checked_template(_download(region, params["TemplateURL"]))
    if "TemplateBody" not in params:
        raise AwsError("Either Template URL or Template Body must be specified.")
    if len(params["TemplateBody"].encode()) > 51_200:
        raise AwsError(
            "1 validation error detected: Value at 'templateBody' failed to satisfy constraint: "
            "Member must have length less than or equal to 51200"
        )
    return _checked_template(params["TemplateBody"])


def _download(region: Region, url: str) -> str:
    """Read a TemplateURL from the sandbox's own S3, whichever host it names."""
    parts = urlsplit(url)
    path = unquote(parts.path).lstrip("/")
    if hosted := re.match(r"(.+)\.s3[.-]", parts.hostname or ""):
        path = f"{hosted[1]}/{path}"
    bucket, _, key = path.partition("/")
    if not (parts.scheme.startswith("http") and key):
        raise AwsError("TemplateURL must be a supported URL.")
    try:
        # A path-style URL on one region's endpoint does not reach a bucket in another.
        if endpoint := re.fullmatch(r"s3[.-]([a-z-]+-\d)\.amazonaws\.com", parts.hostname or ""):
            where = region.call("cloudformation", "s3", "GetBucketLocation", Bucket=bucket)
            if (where.get("LocationConstraint") or "us-east-1") != endpoint[1]:
                raise AwsError(
                    "The bucket you are attempting to access must be addressed using the "
                    "specified endpoint."
                )
        reply = region.call("cloudformation", "s3", "GetObject", Bucket=bucket, Key=key)
    except AwsError as error:
        raise AwsError(f"S3 error: {error} ({url})") from None
    body: bytes = reply["Body"]
    if len(body) > 1_000_000:
        raise AwsError("Template may not exceed 1000000 bytes in size.")
    return body.decode("utf-8-sig", "replace")


@lru_cache(maxsize=64)
def _checked_template(text: str) -> Template:
    try:
        template = parse_template(text)
    except InputError as error:
        raise AwsError(f"Template format error: {error}") from None
    if not template.has_macros:
        _check_structure(template)
    return template


def _check_structure(template: Template) -> None:
    def refuse(problem: str) -> AwsError:
        return AwsError(f"Template format error: {problem}")

    resources = template.resources
    if not resources:
        raise refuse("At least one Resources member must be defined.")
    limits = {"resources": 500, "parameters": 200, "outputs": 200, "mappings": 200}
    for section, limit in limits.items():
        if (size := len(getattr(template, section))) > limit:
            raise refuse(f"Number of {section}, {size}, is greater than maximum allowed, {limit}")
    for name, body in resources.items():
        if not (name.isascii() and name.isalnum()):
            raise refuse(f"Resource name {name} is non alphanumeric.")
        if not _TYPE.fullmatch(str(body.get("Type"))):
            raise refuse(f"Unrecognized resource types: [{body.get('Type')}]")
    for name, output in template.outputs.items():
        if "Value" not in output:
            raise refuse("Every Outputs member must contain a Value object")
        if output["Value"] is None:
            raise AwsError(f"[/Outputs/{name}/Value] 'null' values are not allowed in templates")
    known = {*resources, *template.parameters}
    for section in ("Resources", "Outputs"):
        names = set(referenced_names(template.data.get(section))) - known
        if unknown := sorted(name for name in names if not name.startswith("AWS::")):
            raise refuse(
                f"Unresolved resource dependencies [{', '.join(unknown)}] "
                f"in the {section} block of the template"
            )
    try:
        TopologicalSorter({name: template.dependencies(name) for name in resources}).prepare()
    except CycleError as cycle:
        members = ", ".join(cycle.args[1][1:])
        raise AwsError(f"Circular dependency between resources: [{members}]") from None


def referenced_names(node: Any) -> Iterator[str]:
    """Every name that a Ref, GetAtt, Sub or DependsOn uses."""
    if isinstance(node, list):
        for part in node:
            yield from referenced_names(part)
    elif isinstance(node, dict):
        for key, value in node.items():
            parts = value if isinstance(value, list) else [value]
            if key == "DependsOn" and "Type" in node:
                yield from (part for part in parts if isinstance(part, str))
            elif len(node) == 1 and parts and isinstance(parts[0], str):
                if key in ("Ref", "Fn::GetAtt"):
                    yield parts[0].partition(".")[0]
                elif key == "Fn::Sub":
                    own = parts[1] if len(parts) > 1 and isinstance(parts[1], dict) else {}
                    used = (name.strip() for name in re.findall(r"\$\{([^!}][^}]*)\}", parts[0]))
                    yield from (name.partition(".")[0] for name in used if name not in own)
            yield from referenced_names(value)


def needed_capability(template: Template) -> tuple[str, list[str]] | None:
    """The IAM capability that a template needs, and the types that call for it."""
    iam = [body for body in template.resources.values() if "AWS::IAM::" in str(body.get("Type"))]
    named = any(_IAM_NAMES.get(body["Type"]) in (body.get("Properties") or {}) for body in iam)
    capability = "CAPABILITY_NAMED_IAM" if named else "CAPABILITY_IAM"
    return (capability, sorted({body["Type"] for body in iam})) if iam else None


def is_no_echo(declaration: Json) -> bool:
    return str(declaration.get("NoEcho")).lower() == "true"


def default_of(declaration: Json) -> str | None:
    default = as_text(declaration.get("Default"))
    return ",".join(default) if isinstance(default, list) else default


def define(
    region: Region, params: Json, previous: Definition | None, *, for_change_set: bool = False
) -> Definition:
    """What a request asks a stack to be. A change set needs no CAPABILITY_AUTO_EXPAND."""
    if params.get("UsePreviousTemplate") and previous:
        original = previous.original
    else:
        original = requested_template(region, params)
    parameters = _parameters(region, original, params.get("Parameters", []), previous)
    resolved = {
        name: _from_ssm(region, parameters[name])
        for name, declaration in original.parameters.items()
        if str(declaration.get("Type")).startswith("AWS::SSM::Parameter::Value")
    }
    template = _transformed_template(region, original, parameters | resolved)
    capabilities = params.get("Capabilities", [])
    needed = needed_capability(template)
    if needed and not {needed[0], "CAPABILITY_NAMED_IAM"} & set(capabilities):
        raise _capability_error(needed[0])
    if original.transforms and not for_change_set and "CAPABILITY_AUTO_EXPAND" not in capabilities:
        raise _capability_error("CAPABILITY_AUTO_EXPAND")
    if "RoleARN" in params:
        check_service_role(region, params["RoleARN"])
    tags = {tag["Key"]: tag["Value"] for tag in params.get("Tags", [])}
    return Definition(
        original,
        template,
        parameters,
        resolved,
        previous.tags if previous and "Tags" not in params else tags,
        capabilities,
        params.get("RoleARN", previous.role if previous else None),
        params.get("NotificationARNs", previous.notifications if previous else []),
        params.get("DeploymentConfig"),
    )


def define_child(
    region: Region, properties: Json, parent: Definition, previous: Definition | None
) -> Definition:
    """The definition that a nested stack's properties amount to."""
    if not isinstance(properties.get("TemplateURL"), str):
        raise AwsError(f"Property TemplateURL of {STACK_TYPE} cannot be empty.")
    request = {
        "TemplateURL": properties["TemplateURL"],
        "Capabilities": parent.capabilities,
        "Tags": [{"Key": key, "Value": value} for key, value in parent.tags.items()],
        "Parameters": [
            {"ParameterKey": key, "ParameterValue": value}
            for key, value in (properties.get("Parameters") or {}).items()
        ],
    }
    if not all(isinstance(one["ParameterValue"], str) for one in request["Parameters"]):
        raise AwsError("Value of property Parameters must be an object with String properties")
    return define(region, request, previous)


def _capability_error(capability: str) -> AwsError:
    return AwsError(f"Requires capabilities : [{capability}]", "InsufficientCapabilitiesException")


def _included(region: Region, location: str) -> str:
    return _download(region, f"https://s3.amazonaws.com/{quote(location.removeprefix('s3://'))}")


def _transformed_template(
    region: Region, template: Template, parameters: dict[str, str]
) -> Template:
    if not template.has_macros:
        return template
    for name in template.transforms:
        if name not in _TRANSFORMS:
            raise AwsError(f"No transform named {name} found. The sandbox runs no macros.")
    place = Place(region=region.name, account=region.account, partition="aws")
    template = with_includes(TemplateView(template, parameters, place), partial(_included, region))
    if _LANGUAGE_EXTENSIONS in template.transforms:
        try:
            template = expand_for_each(template, parameters)
        except (IntrinsicError, InputError) as error:
            raise AwsError(f"Transform {_LANGUAGE_EXTENSIONS} failed with: {error}") from None
    is_serverless = serverless.SERVERLESS in template.transforms
    if is_serverless:
        template = serverless.expanded(template, parameters, region.name)
    try:
        _check_structure(template)
    except AwsError as error:
        if is_serverless and not serverless.can_expand():
            raise AwsError(f"{error}. {serverless.NOT_EXPANDED}") from None
        raise
    return template


def _parameters(
    region: Region, template: Template, given: list[Json], previous: Definition | None
) -> dict[str, str]:
    # An omitted parameter takes the template's default, never its previous value.
    values = {name: default_of(declared) for name, declared in template.parameters.items()}
    if unknown := [one["ParameterKey"] for one in given if one["ParameterKey"] not in values]:
        raise AwsError(f"Parameters: [{', '.join(unknown)}] do not exist in the template")
    for one in given:
        name = one["ParameterKey"]
        if not one.get("UsePreviousValue"):
            values[name] = one.get("ParameterValue", "")
        elif one.get("ParameterValue"):
            raise AwsError(
                f"Invalid input for parameter key {name}. "
                "Cannot specify usePreviousValue as true and non empty value for a parameter"
            )
        elif previous and name in previous.parameters:
            values[name] = previous.parameters[name]
        else:
            raise AwsError(
                f"Invalid input for parameter key {name}. Cannot specify usePreviousValue as true "
                "for a parameter key not in the previous template"
            )
    if missing := [name for name, value in values.items() if value is None]:
        raise AwsError(f"Parameters: [{', '.join(missing)}] must have values")
    complete = {name: value or "" for name, value in values.items()}
    for name, value in complete.items():
        declaration = as_text(template.parameters[name])
        if is_no_echo(declaration):
            region.cloud.secrets.add(value)
        if broken := _broken_constraint(declaration, value):
            if why := declaration.get("ConstraintDescription"):
                raise AwsError(f"Parameter {name} failed to satisfy constraint: {why}")
            raise AwsError(f"Parameter '{name}' must {broken}")
    return complete


def _broken_constraint(declaration: Json, value: str) -> str | None:
    kind = str(declaration.get("Type"))
    if len(value.encode()) > 4096:
        return "contain at most 4096 bytes"
    listed = kind == "CommaDelimitedList" or kind.startswith("List<")
    items = [part.strip() for part in value.split(",")] if listed else [value]
    if not _all_match(declaration.get("AllowedPattern"), items):
        return f"match pattern {declaration['AllowedPattern']}"
    for item in items:
        allowed = declaration.get("AllowedValues", [item])
        # YAML reads an unquoted Yes in the template as a boolean.
        spelling = {"yes": "true", "no": "false"}.get(item.lower(), item.lower())
        is_allowed_boolean = spelling in ("true", "false") and spelling in allowed
        if item not in allowed and not is_allowed_boolean:
            return "be one of AllowedValues"
        if kind in ("Number", "List<Number>"):
            if not re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", item):
                return "be a number."
            if float(item) < float(declaration.get("MinValue", "-inf")):
                return f"be a number not less than {declaration['MinValue']}"
            if float(item) > float(declaration.get("MaxValue", "inf")):
                return f"be a number not greater than {declaration['MaxValue']}"
        elif len(item) < float(declaration.get("MinLength", 0)):
            return f"contain at least {declaration['MinLength']} characters"
        elif len(item) > float(declaration.get("MaxLength", "inf")):
            return f"contain at most {declaration['MaxLength']} characters"
    return None


def _all_match(pattern: str | None, items: list[str]) -> bool:
    try:
        return pattern is None or first_mismatch(pattern, items) is None
    except re.error:
        return True  # Patterns are Java's, and Python cannot read them all.
    except TooSlowError:
        return False  # A match that takes so long is all but sure to fail.


def _from_ssm(region: Region, name: str) -> str:
    try:
        found = region.call("cloudformation", "ssm", "GetParameter", Name=name)["Parameter"]
    except AwsError:
        raise AwsError(
            f"Unable to fetch parameters [{name}] from parameter store for this account."
        ) from None
    if found["Type"] == "SecureString":
        raise AwsError(
            f"Parameters [{name}] referenced by template have types not supported "
            "by CloudFormation."
        )
    return str(found["Value"])
