"""Each template is sent byte for byte as it was released, or an upgrade would update its stack.

A change to generated UserData replaces every instance of every fleet. The golden files are never
regenerated.
"""

import difflib
import zlib
from functools import cache

import pytest

from support.released import templates
from support.released.comparison import GOLDEN, cases, golden
from support.released.programs import RELEASES, is_in_clone


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    @cache
    def render(program, blueprint):
        return templates.render(program, tmp_path_factory.mktemp(blueprint), blueprint)

    def text(program, case):
        blueprint, step = case.split("/")
        return render(program, blueprint)[step]

    return text


@pytest.mark.parametrize(("release", "case"), cases("templates"))
def test_a_template_has_its_released_digest(request, today, sent, release, case):
    if "compressed" in case and "zlib-ng" in zlib.ZLIB_RUNTIME_VERSION:
        pytest.skip("The golden files were compressed by zlib, and zlib-ng gives other bytes.")
    text = sent(today, case)

    def difference():
        if not is_in_clone(release):
            return ""
        before = sent(request.getfixturevalue("released")(release), case)
        lines = difflib.unified_diff(
            before.splitlines(True), text.splitlines(True), release, "today"
        )
        return "".join(lines)

    assert templates.summary(text) == golden(release, "templates")[case], difference()


IN_FULL = [
    (release, case)
    for release in RELEASES
    for case in golden(release, "templates")
    if (GOLDEN / release / f"{case.partition('/')[2]}.txt").exists()
]


@pytest.mark.parametrize(("release", "case"), IN_FULL)
def test_a_template_has_its_released_text(today, sent, release, case):
    stored = GOLDEN / release / f"{case.partition('/')[2]}.txt"
    assert sent(today, case) == stored.read_bytes().decode()
