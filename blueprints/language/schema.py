"""The JSON Schema of a blueprint file, for editors."""

from typing import Any

from phasegate.blueprints.language.model import BlueprintFile

_EXPRESSION = {"type": "string", "pattern": r"\$\{\{"}
_SCALAR = ["string", "number", "boolean"]
# phasegate reads every value as the text that was typed, while an editor's YAML reader gives it a
# type. So the schema has to admit both forms.
_AS_TEXT = {
    "integer": {"type": "string", "pattern": r"^\s*[-+]?[0-9][0-9_]*(\.0+)?\s*$"},
    "boolean": {
        "anyOf": [
            {"enum": [0, 1]},
            {
                "type": "string",
                "pattern": "^([01]|[Yy]([Ee][Ss])?|[Nn][Oo]?|[Oo]([Nn]|[Ff][Ff])"
                "|[Tt]([Rr][Uu][Ee])?|[Ff]([Aa][Ll][Ss][Ee])?)$",
            },
        ]
    },
}


def json_schema() -> dict[str, Any]:
    schema = BlueprintFile.model_json_schema()
    models = schema["$defs"]
    parameters = models["Step"]["properties"]["parameters"]["additionalProperties"]
    parameters["anyOf"].append({"type": "array", "items": {"type": _SCALAR}})
    schema["patternProperties"] = {"^x-": {}}
    for may_be_bare in ("Input", "EnvironmentEntry"):
        models[may_be_bare]["type"] = ["object", "null"]
    for model in [schema, *models.values()]:
        for name, field in model.get("properties", {}).items():
            field.pop("title", None)
            is_section = field.get("type") in ("array", "object") or name == "defaults"
            _admit_text(field)
            if is_section and name not in model.get("required", ()):
                _admit(field, {"type": "null"})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "phasegate",
    }


def _admit_text(node: object) -> None:
    if not isinstance(node, dict):
        return
    for part in (node.get("items"), node.get("additionalProperties"), *node.get("anyOf", ())):
        _admit_text(part)
    kind = str(node.get("type"))
    if kind in _AS_TEXT:
        as_text = {"const": str(node["const"])} if "const" in node else _AS_TEXT[kind]
        _admit(node, as_text, _EXPRESSION)
    elif node.keys() & {"enum", "pattern"}:
        _admit(node, _EXPRESSION)
    elif kind == "string":
        node["type"] = _SCALAR


def _admit(node: dict[str, Any], *others: object) -> None:
    own = {key: node.pop(key) for key in list(node) if key not in ("description", "default")}
    node["anyOf"] = [own, *others]
