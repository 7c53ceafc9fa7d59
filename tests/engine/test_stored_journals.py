"""Journals that earlier releases wrote open whole. Never edit or regenerate tests/journals."""

import json
from pathlib import Path

import pytest

from phasegate.reports.html import report_html
from phasegate.reports.report import build_report
from phasegate.tasks.state.journal import Journal
from phasegate.tasks.state.notes import ROLL_NOTES
from phasegate.tasks.state.records import FORMAT
from phasegate.tasks.state.stores import FolderStore

JOURNALS = Path(__file__).parents[1] / "journals"


def holds(read, stored):
    """Later releases may add fields, and may lose or alter none."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], part) for key, part in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_create_then_a_roll_and_a_migration(number):
    journal = Journal(FolderStore(JOURNALS), f"format-{number}", "shop")
    update, create = map(journal.with_steps, journal.runs())
    read = [one.model_dump(mode="json") for run in (update, create) for one in (run, *run.steps)]
    files = list((JOURNALS / f"format-{number}").rglob("*.json"))
    assert len(files) == len(read) == 8
    for file in files:
        assert any(holds(one, json.loads(file.read_text())) for one in read), file

    web = next(step for step in update.steps if step.name == "web")
    assert web.before.parameters["ImageId"] == "ami-1"
    assert "AWS::AutoScaling::AutoScalingGroup" in journal.template(web.before.template)
    assert ROLL_NOTES.read(web).groups["Group"].batches == 3
    assert "Group batch 1" in report_html(build_report(update))
