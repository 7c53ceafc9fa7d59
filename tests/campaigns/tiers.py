"""A database is replaced, and the tiers that hold its address must all end with the present one."""

from campaigns.rerunning import deploy
from support import fleets, tiers
from support.fleets import BAD, NEW, OLD

ENV = {"DB": tiers.ADDRESS("db")}


def write(site, image, web_image):
    web = tiers.tier(tiers.fleet(), web_image, env=ENV)
    tiers.write(
        site, db=tiers.tier(image=image), app=tiers.tier(env=ENV, on_change="replace"), web=web
    )


def play(site, faulty, rolls_back):
    write(site, OLD, OLD)
    site.deployed()
    since = fleets.settled(site)
    site.scenario(**faulty, **fleets.scenario(bad={"fail": "configure"}))
    write(site, NEW, BAD if rolls_back else OLD)
    at_once = deploy(site, rolls_back)

    assert site.parameters("db")["Image"] == (OLD if rolls_back else NEW)
    env = {"DB": site.outputs("db")["Address"]}
    assert list(tiers.running(site, "app").values()) == [env]
    assert list(tiers.running(site, "web").values()) == [env] * 2
    assert (fleets.running(site), fleets.settings(site)) == ([OLD] * 2, (2, 4, 2, []))
    assert fleets.lowest(site, since) == 2
    # What the group launches later finds its gate open, with the same address.
    fleets.change(site, "set_desired_capacity", DesiredCapacity=3)
    fleets.settled(site)
    assert list(tiers.running(site, "web").values()) == [env] * 3
    return at_once
