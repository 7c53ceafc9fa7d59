"""Commands, flags, blueprint keys and JSON fields may be gained, and may not be lost.

The golden files are never regenerated.
"""

import pytest

from support.released import surface
from support.released.comparison import cases, golden, lost
from support.released.programs import RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_every_command_is_still_there(today, tmp_path, release):
    assert lost(golden(release, "commands")["names"], surface.command_names(today, tmp_path)) == []


@pytest.mark.parametrize(("release", "command"), cases("commands", "arguments"))
def test_a_command_takes_its_released_arguments(today, tmp_path, release, command):
    expected = golden(release, "commands")["arguments"][command]
    assert lost(expected, surface.arguments_of(today, tmp_path, command)) == []


@pytest.mark.parametrize("release", RELEASES)
def test_every_blueprint_key_keeps_its_values_and_its_default(today, tmp_path, release):
    assert lost(golden(release, "blueprint-keys"), surface.blueprint_keys(today, tmp_path)) == []


@pytest.mark.parametrize(("release", "document"), cases("documents"))
def test_a_json_document_has_its_released_fields(side_by_side, today, release, document):
    def trial(site, document):
        return surface.document_fields(today, site, document)

    assert lost(golden(release, "documents")[document], side_by_side(trial)) == []
