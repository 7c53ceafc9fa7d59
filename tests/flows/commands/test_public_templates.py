"""Templates that other people wrote deploy unmodified, redeploy as a no-op and are destroyed."""

import pytest

from phasegate.blueprints.cfn.template import read_template
from phasegate.tasks.control.waits import Stop
from support.public import (
    NEVER_SIGNALLED,
    SIGNALLING,
    TEMPLATES,
    UNDEPLOYABLE,
    needs_public_templates,
    parameters_for,
)
from support.site import eventually

pytestmark = needs_public_templates


def moments(site, what):
    return [moment for moment in site.box.timeline if moment.what == what]


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.name)
def test_the_whole_life_of_a_public_template(site, path):
    template = read_template(path)
    step = {
        "template": str(path),
        "parameters": parameters_for(template),
        "capabilities": ["CAPABILITY_NAMED_IAM", "CAPABILITY_AUTO_EXPAND"],
    }
    site.blueprint({"a": step})
    stop = Stop()
    run = site.start_deploy(stop=stop)
    if path.name in NEVER_SIGNALLED:
        eventually(lambda: moments(site, "configured"))
        stop.request("It would wait until its timeout.")
        assert (run.result().state, moments(site, "signal")) == ("stopped", [])
        return
    if path.name in UNDEPLOYABLE:
        assert UNDEPLOYABLE[path.name] in run.result().message
        return
    assert run.result().state == "succeeded", run.result().message
    if path.name in SIGNALLING:
        signals = moments(site, "signal")
        assert [signal.detail for signal in signals] == ["SUCCESS"] * SIGNALLING[path.name]
        # The last signal completes the stack at the same instant, so only their order tells.
        [complete] = [one for one in moments(site, "CREATE_COMPLETE") if one.kind == "stack"]
        assert site.box.timeline.index(signals[-1]) < site.box.timeline.index(complete)
        sent = site.calls("CreateChangeSet")[0].params["TemplateBody"]
        assert sent.encode() == path.read_bytes()

    assert site.deployed().steps[0].message == "unchanged"
    assert len(site.operations("a")) == 1
    assert site.pending_change_sets() == []
    assert site.destroy(allow_data_loss=["all"]).state == "succeeded"
    assert site.stack("a") is None
    assert len(moments(site, "launch")) == len(moments(site, "terminated"))
