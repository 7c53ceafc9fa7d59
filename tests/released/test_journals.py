"""Journals that releases wrote open whole. Never edit or regenerate tests/journals."""

import json
import shutil

import pytest
from pydantic import BaseModel

from phasegate.flows import InputError
from support.released import internals, samples
from support.released.comparison import JOURNALS

pytestmark = pytest.mark.real_time

FOLDERS = {
    folder.parents[1].relative_to(JOURNALS).as_posix(): folder
    for folder in sorted(JOURNALS.glob("**/blueprints/*"))
}
each_journal = pytest.mark.parametrize("folder", FOLDERS.values(), ids=FOLDERS)


def stored(folder, pattern):
    return [json.loads(file.read_text()) for file in sorted(folder.glob(pattern))]


def read_runs(folder):
    """Newest first, with their steps."""
    journal = internals.open_journal(folder)
    return [journal.with_steps(run) for run in journal.runs()][::-1]


def records(folder):
    """Each run and each step as today's code reads it, with the JSON of its file."""
    runs = {run.id: run for run in read_runs(folder)}
    assert sorted(runs) == [one["id"] for one in stored(folder, "runs/[0-9]*.json")] != []
    pairs = []
    for document in stored(folder, "runs/[0-9]*.json"):
        run, steps = runs[document["id"]], stored(folder, f"steps/{document['id']}/*.json")
        read = {step.name: step for step in run.steps}
        assert sorted(step.name for step in run.steps) == sorted(one["name"] for one in steps)
        pairs += [(run, document), *((read[one["name"]], one) for one in steps)]
    others = stored(folder, "environments/*") + stored(folder, "runs/~format.json")
    assert len(pairs) + len(others) == len(stored(folder, "**/*.json"))
    return pairs


def lasting_records(folder, home):
    """Each environment and each stack as today's code finds it, with the JSON of its file."""
    scope = folder.parents[1]
    place = stored(folder, "runs/[0-9]*.json")[0]["stacks"][0]
    shutil.copytree(scope, home / "aws" / place.rpartition("/")[0])
    layout = internals.Layout(internals.FolderStore(home), "aws")
    return [
        *((layout.environment(one["key"]), one) for one in stored(folder, "environments/*.json")),
        *((layout.stack(one["place"]), one) for one in stored(scope, "stacks/*.json")),
    ]


def unknown_fields(value, path=""):
    """Records keep fields that they do not know, so a field that was dropped still reads back."""
    parts, found = [], []
    if isinstance(value, BaseModel):
        found = [f"{path}.{name}" for name in value.model_extra or ()]
        parts = [(name, getattr(value, name)) for name in type(value).model_fields]
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    return found + [one for key, part in parts for one in unknown_fields(part, f"{path}.{key}")]


def without_gains(read, written):
    """What was read, less the fields that later releases have added."""
    if isinstance(read, dict) and isinstance(written, dict):
        return {key: without_gains(read[key], written[key]) for key in read if key in written}
    if isinstance(read, list) and isinstance(written, list) and len(read) == len(written):
        return list(map(without_gains, read, written))
    return read


@pytest.fixture
def report(today, site):
    """Runs `phasegate report` on a stored run, which it is shown as one of a private sandbox."""

    def run(folder, run_id, *arguments):
        [document] = stored(folder, f"runs/{run_id}.json")
        scope = site.home / "sandbox-stored" / document["stacks"][0].rpartition("/")[0]
        shutil.copytree(folder, scope / "blueprints" / folder.name)
        # The report of a killed run reads the lock that the run left.
        for lock in folder.parents[1].glob("locks.json"):
            shutil.copy(lock, scope)
        samples.write(site.folder, {"a": samples.step(samples.setting())}, name=folder.name)
        command = ("phasegate", "report", "--sandbox", "--run", run_id, *arguments)
        return today.start(site, *command).output()

    return run


@pytest.mark.parametrize("number", range(1, internals.FORMAT + 1))
def test_each_format_has_a_journal(number):
    assert number in [run["format"] for run in stored(JOURNALS, "**/runs/[0-9]*.json")]


@each_journal
def test_every_stored_field_is_known(folder):
    read = [(record, internals.typed_notes(record)) for record, _ in records(folder)]
    assert unknown_fields(read) == []


@each_journal
def test_every_record_reads_back_to_the_same_json(folder):
    for record, document in records(folder):
        assert without_gains(record.model_dump(mode="json"), document) == document
        assert without_gains(internals.written_back(record), document["notes"]) == document["notes"]


@pytest.mark.parametrize("name", [name for name in FOLDERS if not name.startswith("format-1")])
def test_every_environment_and_stack_is_found_and_reads_back(tmp_path, name):
    pairs = lasting_records(FOLDERS[name], tmp_path)
    assert pairs
    for record, document in pairs:
        assert unknown_fields(record) == []
        assert without_gains(record.model_dump(mode="json"), document) == document


@each_journal
def test_every_saved_template_opens(folder):
    journal = internals.open_journal(folder)
    steps = [step for run in read_runs(folder) for step in run.steps]
    keys = {part.template for step in steps for part in (step.before, step.operation) if part}
    texts = {key: journal.template(key).encode() for key in keys - {""}}
    assert texts == {key: (folder / "templates" / key).read_bytes() for key in texts} != {}


@each_journal
def test_the_last_run_can_be_reported(report, folder):
    run = stored(folder, "runs/[0-9]*.json")[-1]
    steps = stored(folder, f"steps/{run['id']}/*.json")
    shown = json.loads(report(folder, run["id"], "--json"))
    assert (shown["id"], shown["state"], shown["message"]) == (
        run["id"],
        run["state"],
        run["message"],
    )
    assert {
        one["name"]: (one["state"], one["outputs"], sorted(bar["label"] for bar in one["bars"]))
        for one in shown["steps"]
    } == {
        one["name"]: (one["state"], one["outputs"], sorted(span["label"] for span in one["spans"]))
        for one in steps
    }


def test_a_create_then_a_roll_and_a_migration(report):
    folder = FOLDERS["format-1"]
    update, _ = read_runs(folder)
    assert len(records(folder)) == 8
    web = next(step for step in update.steps if step.name == "web")
    assert web.before.parameters["ImageId"] == "ami-1"
    template = internals.open_journal(folder).template(web.before.template)
    assert "AWS::AutoScaling::AutoScalingGroup" in template
    assert internals.rollout_notes(web).groups["Group"].batches == 3
    assert "Group batch 1" in report(folder, update.id, "--format", "html")


def test_a_damaged_note_is_named_and_not_guessed_at():
    update, _ = read_runs(FOLDERS["format-1"])
    web = next(step for step in update.steps if step.name == "web")
    web.notes["rollouts"]["groups"]["Group"]["batches"] = "many"
    with pytest.raises(
        InputError, match=r"step web.*damaged: notes\.rollouts\.groups\.Group\.batches"
    ):
        internals.rollout_notes(web)
