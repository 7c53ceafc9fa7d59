"""Golden files, and what it means that later releases may gain things and may lose none."""

import json
import re

from support.released.programs import CHECKOUT, RELEASES

GOLDEN = CHECKOUT / "tests" / "released" / "golden"
JOURNALS = CHECKOUT / "tests" / "journals"


def golden(release, name):
    return json.loads((GOLDEN / release / f"{name}.json").read_text())


def cases(name, *keys):
    """Each release, with each entry of its golden file, or of the part of it under `keys`."""
    found = []
    for release in RELEASES:
        part = golden(release, name)
        for key in keys:
            part = part[key]
        found += [(release, case) for case in part]
    return found


def lost(released, today, path=""):
    """What the release had and today's code lacks. A list may gain items and change its order."""
    if isinstance(released, dict) and isinstance(today, dict):
        today = _with_unshown_inputs(today)
        losses = [f"{path}/{key} is gone" for key in released if key not in today]
        for key in released.keys() & today.keys():
            if key == "required":
                # To demand more of a caller is a loss too.
                gained = set(today[key]) - set(released[key])
                losses += [f"{path} now requires {name}" for name in gained]
            else:
                losses += lost(released[key], today[key], f"{path}/{key}")
        return sorted(losses)
    if isinstance(released, list) and isinstance(today, list):
        missing = [one for one in released if all(lost(one, other) for other in today)]
        return [f"{path} has lost {one!r}" for one in missing]
    return [] if released == today else [f"{path} was {released!r}, and is {today!r}"]


def _with_unshown_inputs(schema):
    """An input that a form no longer shows is not lost, if a caller can send it just as before."""
    patterns = schema.get("patternProperties", {})
    unshown = {key[1:-1]: part for key, part in patterns.items() if re.fullmatch(r"\^\w+\$", key)}
    return schema | {"properties": unshown | schema["properties"]} if unshown else schema


def fields(document, path=""):
    """The path of each field in a JSON document, with its type unless it is null."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean"}
    found = {} if not path else {path: []}
    if path and document is not None:
        found[path] = [kinds.get(type(document), "number")]
    parts = []
    if isinstance(document, list):
        parts = [(f"{path}[]", item) for item in document]
    # What a step notes in order to resume is the engine's own, and the journals pin it.
    elif isinstance(document, dict) and path != "steps[].notes":
        parts = [(f"{path}.{key}".lstrip("."), part) for key, part in document.items()]
    for inner, part in parts:
        for key, types in fields(part, inner).items():
            found[key] = sorted({*found.get(key, ()), *types})
    return found
