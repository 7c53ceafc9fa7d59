"""Rolling groups whose UserData phasegate generates."""

from support import fleets
from support.fleets import BAD, NEW, OLD


def write(site, address, rollout=None, wait_for_health=False, **group):
    site.write("configure.sh", "systemctl start app\n")
    bootstrap = {"Group": {"configure": "configure.sh", "env": {"DB_HOST": address}}}
    bootstrap["Group"]["wait_for_health"] = wait_for_health
    step = {"bootstrap": bootstrap, "capabilities": ["CAPABILITY_IAM"]}
    fleets.write(site, fleets.template(2, script=None, **group), rollout, step=step)


def start(site, rollout=None, **group):
    write(site, "10.0.0.1", rollout, **group)
    site.deployed()
    return fleets.settled(site), fleets.images(site)


def test_a_signal_is_expected_without_asking(site):
    site.scenario(**fleets.scenario(bad={"fail": "configure"}))
    since, _ = start(site, {})
    site.deployed({"image": NEW})
    good = fleets.images(site)
    assert sorted(good.values()) == [NEW] * 2
    assert "signalled FAILURE" in site.deploy({"image": BAD}).message
    assert (fleets.images(site), len(fleets.launched(site, BAD))) == (good, 1)
    assert fleets.lowest(site, since) == 2
    # The version that it went back to can still launch.
    fleets.change(site, "update_auto_scaling_group", MaxSize=3, DesiredCapacity=3)
    fleets.settled(site)
    assert fleets.running(site) == [NEW] * 3


def test_outdated_values_roll_a_group_with_no_rollout_entry(site):
    since, first = start(site)
    assert not site.plan().changes_something
    write(site, "10.0.0.2")
    assert any("Roll 2 of 2" in phase for phase in site.plan().steps["web"].phases)
    site.deployed()
    second = fleets.images(site)
    assert first.keys().isdisjoint(second)
    site.deployed()
    assert fleets.images(site) == second
    assert site.rollback().state == "rolled_back"
    assert second.keys().isdisjoint(fleets.images(site))
    assert (fleets.running(site), fleets.lowest(site, since)) == ([OLD] * 2, 2)


def test_the_live_size_is_kept(site):
    start(site, {"batches": ["100%"]}, MaxSize=4, DesiredCapacity=2)
    fleets.change(site, "set_desired_capacity", DesiredCapacity=4)
    since = fleets.settled(site)
    assert not site.plan().changes_something
    write(site, "10.0.0.2", {"batches": ["100%"]}, MaxSize=4, DesiredCapacity=2)
    site.deployed()
    assert (fleets.lowest(site, since), fleets.settings(site)) == (4, (2, 4, 4, []))
    assert not site.plan().changes_something


def test_cloudformation_can_roll_the_group_too(site):
    group = {"policy": fleets.rolling(2, 1), "MaxSize": 3}
    since, _ = start(site, {}, **group)
    assert "Set wait_for_health" in " ".join(site.plan({"image": NEW}).steps["web"].warnings)
    write(site, "10.0.0.1", {}, wait_for_health=True, **group)
    site.deployed({"image": NEW})
    assert (fleets.running(site), fleets.lowest(site, since)) == ([NEW] * 2, 2)
