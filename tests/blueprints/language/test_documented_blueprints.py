"""Every blueprint that a user can copy is valid, for phasegate and for an editor."""

import re
import shutil
from functools import cache
from textwrap import dedent
from typing import get_args

import jsonschema
import pytest
import yaml
from tutorial import STEP

from phasegate.blueprints.gates.entry import GateEntry
from phasegate.blueprints.language.loader import environment_names, load
from phasegate.blueprints.language.model import BlueprintFile, Input, Step
from phasegate.blueprints.language.schema import json_schema
from support.paths import ROOT

BLOCK = re.compile(r"^ *```ya?ml\n( *version: 1\b.*?)^ *```", re.DOTALL | re.MULTILINE)
BLOCKS = [
    pytest.param(page, dedent(block), id=f"{page.stem}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for number, block in enumerate(BLOCK.findall(page.read_text(encoding="utf-8")), 1)
]
EXAMPLES = sorted(ROOT.glob("blueprints/examples/*/blueprint.yaml"))


@cache
def editor():
    return jsonschema.Draft202012Validator(json_schema())


def assert_valid(file):
    for environment in environment_names(file) or [None]:
        assert load(file, environment=environment, partial=True).steps
    editor().validate(yaml.safe_load(file.read_text(encoding="utf-8")))


@pytest.mark.parametrize(("page", "text"), BLOCKS)
def test_a_blueprint_in_the_docs(tmp_path, page, text):
    if (files := ROOT / "tests" / "docs_files" / page.stem).is_dir():
        shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    for name, saved in STEP.findall(page.read_text(encoding="utf-8")):
        if name:
            (tmp_path / name).write_text(saved, encoding="utf-8")
    (file := tmp_path / "blueprint.yaml").write_text(text, encoding="utf-8")
    assert_valid(file)


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.parent.name)
def test_a_shipped_example(file):
    assert_valid(file)


def test_the_reference_names_every_key():
    page = (ROOT / "docs" / "blueprints.md").read_text(encoding="utf-8")
    gates = [get_args(field.annotation)[0] for field in GateEntry.model_fields.values()]
    keys = {
        field.alias or key
        for one in (BlueprintFile, Input, Step, GateEntry, *gates)
        for key, field in one.model_fields.items()
    }
    assert {key for key in keys if f"`{key}`" not in page} == set()
