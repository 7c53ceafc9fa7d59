"""The text of a release is read by instances that launch long after it was written."""

from hypothesis import given
from hypothesis import strategies as st

from phasegate.tasks.bootstrap.latch import Entry, Release


def test_its_text_stays_as_released():
    release = Release("open", {"A": Entry("value", "é", "s"), "B": Entry("secret", "ssm:/b", "t")})
    assert str(release) == "open\nvalue:A:w6k=:s:\nsecret:B:c3NtOi9i:t:"
    assert str(Release("failed", reason="why")) == "failed:why"
    assert [Release.parse(text).state for text in ("", "ajar", "open\nx")] == ["closed"] * 3


@given(st.text())
def test_any_value_survives_parameter_store(value):
    release = Release("open", {"A": Entry("value", value, "s")})
    assert Release.parse(str(release)) == release
    assert str(release).isascii() and "{{" not in str(release)


def test_refreshing_remembers_what_instances_hold():
    old, new = ({"A": Entry("value", text, "s")} for text in ("old", "new"))
    single, group = (Release("open", old).refreshed(new, is_group=kind) for kind in (False, True))
    assert single.entries["A"].value == "new"
    assert (single.outdated(new), single.outdated(old)) == ({"A"}, set())
    # A group may have launched with both.
    assert group.outdated(new) == group.outdated(old) == {"A"}
    later = {"A": Entry("value", "new", "another expression")}
    assert Release("open", old).refreshed(later, is_group=True).entries == old
