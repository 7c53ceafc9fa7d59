"""Releases in SSM, tags, marks in templates, names and the lock are written as they were released.

Instances that launch years later read these, and so do runs of other releases. The golden files are
never regenerated.
"""

import pytest

from support.released.comparison import cases, golden, lost
from support.released.traces import TRACES

# The state may gain files and fields. All else must stay exactly as it is.
MAY_GAIN = ("state on disk",)


@pytest.mark.parametrize(("release", "trace"), cases("aws"))
def test_a_deploy_leaves_what_the_release_left(
    side_by_side, today, with_shared_templates, release, trace
):
    seen = side_by_side(lambda site, trace: TRACES[trace](today, site))
    expected = golden(release, "aws")[trace]
    if trace == "fingerprint":
        # Format 2 appends a digest of the scripts, and compares an older run's without it.
        seen = seen.partition("-")[0]
    if trace in MAY_GAIN:
        seen = seen | {"keys": with_shared_templates(seen["keys"])}
        assert lost(expected, seen) == []
    else:
        assert seen == expected
