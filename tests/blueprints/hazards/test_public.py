"""Forty public templates against their model-labelled hazards, and our own examples."""

import csv
from pathlib import Path

import pytest

from phasegate.blueprints.hazards.scan import scan
from support.paths import ROOT

PUBLIC = ROOT.parent / "shared" / "templates"
EXAMPLES = sorted((ROOT / "blueprints" / "examples").glob("*/blueprint.yaml"))


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public templates are not beside the checkout")
def test_findings_match_the_labels():
    with Path(__file__).with_name("public_labels.csv").open(newline="") as file:
        labels = {(row["file"], row["rule"], row["resource"]) for row in csv.DictReader(file)}
    result = scan([PUBLIC])
    assert (result.checked, result.problems) == (40, [])
    assert labels == {
        (Path(it.file).relative_to(PUBLIC).as_posix(), it.rule, it.resource)
        for it in result.findings
    }


@pytest.mark.parametrize("blueprint", EXAMPLES, ids=lambda path: path.parent.name)
def test_example_is_clean(blueprint):
    result = scan([blueprint])
    assert (result.checked, result.problems, result.findings) == (1, [], [])
