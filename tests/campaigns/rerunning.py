"""Deploys as a user does when calls fail: by running the command again."""

from phasegate.blueprints.problems import InputError
from phasegate.tasks.control.errors import Stopped


def deploy(site, rolls_back, inputs=None):
    """Whether it went through at once. One that stops is run again, and must then finish."""
    for attempt in range(5):
        try:
            record = site.deploy(inputs, on_failure="rollback")
        except (Stopped, InputError):
            continue
        if not record.unfinished:
            assert record.state == ("rolled_back" if rolls_back else "succeeded"), record.message
            assert site.pending_change_sets() == []
            return attempt == 0
    raise AssertionError("five runs did not finish it")
