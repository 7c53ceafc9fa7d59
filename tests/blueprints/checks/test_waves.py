"""Mistakes in `waves`."""

import pytest

from phasegate.blueprints.language.release import load_release
from phasegate.blueprints.problems import InputError

HEAD = "environments: {a: {}, b: {}}\nsteps: {web: {template: any.yaml}}\nwaves:\n"


@pytest.mark.parametrize(
    ("wave", "said"),
    [
        ("{environments: [c]}", "There is no environment 'c'"),
        ("{environments: [a]}", "'a' is named twice"),
        ("{environments: []}", "environments"),
        ("{environments: [b], max_parallel: 0}", "max_parallel"),
        ("{environments: [b], befor: []}", "Did you mean 'before'"),
        ("{environments: [b], before: [window: {from: 9am}]}", "Write it like 09:00"),
        ("{environments: [b], before: [window: {days: [moon]}]}", "mon"),
        ("{environments: [b], before: [window: {timezone: Europe/Dublim}]}", "Europe/Dublin"),
        ("{environments: [b], before: [window: {closed: 24.12.2027}]}", "like 2027-12-24"),
        ("{environments: [b], ready: [target_health: Tragets]}", "Did you mean 'Targets'"),
        ("{environments: [b], ready: [http: '${{ steps.web.outputs.Url }}']}", "Url"),
    ],
)
def test_a_mistake_is_refused_with_its_line(project, wave, said):
    path = project.blueprint(f"{HEAD}  - environments: [a]\n  - {wave}\n")
    with pytest.raises(InputError, match=said) as caught:
        load_release(path, {})
    assert caught.value.problems[0].line == 7


def test_times_and_dates_need_no_quotes(project):
    window = "window: {from: 09:00, to: 16:30, closed: [2027-12-24]}"
    path = project.blueprint(f"{HEAD}  - {{environments: a, before: [{window}]}}\n")
    (entry,) = load_release(path, {}).wave_of("a").before
    assert (str(entry.window.closes), entry.window.closed[0][0].day) == ("16:30:00", 24)


def test_a_blueprint_without_waves_is_not_promoted(project):
    with pytest.raises(InputError, match="has no 'waves'"):
        load_release(project.blueprint("steps: {web: {}}"), {})
