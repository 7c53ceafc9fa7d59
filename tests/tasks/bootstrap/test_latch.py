"""The text of a release is read by instances that launch long after it was written."""

from hypothesis import given
from hypothesis import strategies as st

from phasegate.tasks.bootstrap.latch import Latch, Variable


def test_its_text_stays_as_released():
    release = Latch(
        "open", {"A": Variable("value", "é", "s"), "B": Variable("secret", "ssm:/b", "t")}
    )
    assert str(release) == "open\nvalue:A:w6k=:s:\nsecret:B:c3NtOi9i:t:"
    assert str(Latch("failed", reason="why")) == "failed:why"
    assert [Latch.parse(text).state for text in ("", "ajar", "open\nx")] == ["closed"] * 3


@given(st.text())
def test_any_value_survives_parameter_store(value):
    release = Latch("open", {"A": Variable("value", value, "s")})
    assert Latch.parse(str(release)) == release
    assert str(release).isascii() and "{{" not in str(release)


def test_refreshing_remembers_what_instances_hold():
    old, new = ({"A": Variable("value", text, "s")} for text in ("old", "new"))
    single, group = (Latch("open", old).refreshed(new, is_group=kind) for kind in (False, True))
    assert single.variables["A"].value == "new"
    assert (single.outdated(new), single.outdated(old)) == ({"A"}, set())
    # A group may have launched with both.
    assert group.outdated(new) == group.outdated(old) == {"A"}
    later = {"A": Variable("value", "new", "another expression")}
    assert Latch("open", old).refreshed(later, is_group=True).variables == old
