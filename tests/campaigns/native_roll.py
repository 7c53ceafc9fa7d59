"""A group that CloudFormation rolls, while phasegate signals for each instance that is healthy."""

from campaigns.rerunning import deploy
from support import fleets
from support.fleets import BAD, NEW, OLD

SIZE = 3


def play(site, faulty, rolls_back):
    # Seeds take turns at surging and at terminating first, and at each source of launches.
    seed = faulty["seed"]
    kept, source = SIZE - seed % 2, ("template", "configuration")[seed // 2 % 2]
    template = fleets.template(
        SIZE,
        "both",
        script=fleets.PLAIN,
        source=source,
        policy=fleets.rolling(kept, 1),
        MaxSize=SIZE + 1,
        DesiredCapacity=SIZE,
    )
    since = fleets.start(site, template, {})
    site.scenario(**faulty, **fleets.scenario(bad={"fail": "health"}))
    fleets.write(site, template, {"timeout": 8} if rolls_back else {})
    at_once = deploy(site, rolls_back, {"image": BAD if rolls_back else NEW})

    image = OLD if rolls_back else NEW
    assert (fleets.running(site), fleets.next_image(site)) == ([image] * SIZE, image)
    assert (fleets.serving(site), fleets.settings(site)) == (SIZE, (SIZE, SIZE + 1, SIZE, []))
    assert site.state_of("web") == ("UPDATE_ROLLBACK_COMPLETE" if rolls_back else "UPDATE_COMPLETE")
    assert fleets.lowest(site, since) >= kept
    assert len(fleets.launched(site, BAD)) == rolls_back
    assert len(fleets.launched(site, NEW)) == (0 if rolls_back else SIZE)
    healthy = {moment.physical_id: moment.time for moment in fleets.moments(site, "healthy")}
    for call in site.calls("SignalResource"):
        assert healthy[call.params["UniqueId"]] < call.time
    return at_once
