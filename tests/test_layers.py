"""Imports point down the list of layers, and the heavy libraries stay where they belong."""

import ast

import pytest

from support.paths import ROOT

LAYERS = ["cli", "deployments", "flows", "reports", "tasks", "blueprints"]
ONLY_IN = {
    "boto3": ("tasks/aws/", "sandbox/"),
    "botocore": ("tasks/aws/", "sandbox/"),
    "moto": ("sandbox/",),
    "prefect": ("flows/", "deployments/"),
    "phasegate.sandbox": ("cli/", "sandbox/"),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", [*LAYERS, "sandbox"])
def test_imports_point_down(layer):
    above = LAYERS[: LAYERS.index("blueprints" if layer == "sandbox" else layer)]
    wrong = []
    for path in (ROOT / layer).rglob("*.py"):
        place = path.relative_to(ROOT).as_posix()
        barred = [f"phasegate.{name}" for name in above]
        barred += [name for name, homes in ONLY_IN.items() if not place.startswith(homes)]
        wrong += [
            (place, name)
            for name in imports(path)
            if any(f"{name}.".startswith(f"{prefix}.") for prefix in barred)
        ]
    assert wrong == []
