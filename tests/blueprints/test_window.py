"""When a window is open, and when it next opens."""

from datetime import datetime

import pytest

from phasegate.blueprints.gates.window import Window

YORK, HOWE = {"timezone": "America/New_York"}, {"timezone": "Australia/Lord_Howe"}
OFFICE = {"days": ["mon", "tue", "wed", "thu"], "from": "09:00", "to": "16:00", **YORK}


def at(text):
    return datetime.fromisoformat(f"2027-{text}Z").timestamp()


# New York's clocks go forward on 14 March at 07:00 UTC, and back on 7 November at 06:00 UTC.
@pytest.mark.parametrize(
    ("written", "now", "opens"),
    [
        (OFFICE, "03-11T21:00", "03-15T13:00"),
        (OFFICE, "03-04T21:00", "03-08T14:00"),
        (OFFICE, "11-04T20:00", "11-08T14:00"),
        (
            OFFICE | {"closed": ["2027-03-15..2027-03-16", "2027-03-17"]},
            "03-12T00:00",
            "03-18T13:00",
        ),
        # 02:30 never comes that day, so it opens as the clocks jump.
        ({"from": "02:30", "to": "04:00", **YORK}, "03-14T05:00", "03-14T07:00"),
        ({"from": "02:10", "to": "02:50", **YORK}, "03-14T05:00", "03-15T06:10"),
        # 01:15 comes twice.
        ({"from": "01:15", "to": "01:45", **YORK}, "11-07T05:50", "11-07T06:15"),
        ({"days": "Friday", "from": "22:00", "to": "02:00"}, "01-16T02:00", "01-22T22:00"),
        # Lord Howe moves by half an hour.
        ({"from": "02:00", "to": "03:00", **HOWE}, "10-02T12:00", "10-02T15:30"),
    ],
)
def test_it_opens_by_the_clock_on_the_wall(written, now, opens):
    window = Window.model_validate(written)
    assert window.next_opening(at(now)) == at(opens)
    assert not any(map(window.is_open, range(int(at(now)), int(at(opens)), 60)))
    assert window.is_open(at(opens))


def test_one_that_passes_midnight_belongs_to_the_day_on_which_it_opens():
    window = Window.model_validate({"days": ["fri"], "from": "22:00", "to": "02:00"})
    moments = ("01-15T01:00", "01-15T23:00", "01-16T01:00", "01-16T23:00")
    assert [window.is_open(at(one)) for one in moments] == [False, True, True, False]
