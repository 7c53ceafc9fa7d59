"""Deploys that a release was killed in. Each kill comes straight after a call that has a meaning.

Each function leaves its Site as the kill left it, with the blueprint that was being deployed.
"""

from support import fleets
from support.released import samples
from support.released.samples import BAD, NEW
from support.released.traces import stored_releases
from support.site import PROCESS_PATIENCE

SURGE = ("UpdateAutoScalingGroup", "")
TERMINATE = ("TerminateInstanceInAutoScalingGroup", "")
EXECUTE = ("ExecuteChangeSet", "")


def update_with(text):
    """The start of a stack operation whose request holds this text."""
    return [("CreateChangeSet", text), EXECUTE]


def _deployed(program, site, steps, **top):
    samples.write(site.folder, steps, **top)
    program.deploy(site)
    fleets.settled(site)


def in_a_roll(program, site, calls=(SURGE,), **rollout):
    _deployed(program, site, samples.roll({"batches": [1]} | rollout, MaxSize=2))
    program.deploy_until_killed(site, calls, image=NEW)


def in_cloudformations_roll(program, site, policy=None):
    _deployed(program, site, samples.cloudformation_roll(policy))
    program.deploy_until_killed(site, [EXECUTE], image=NEW)


def in_a_migration(program, site, calls, strategy="handover"):
    samples.write(site.folder, samples.queues(samples.SHARED))
    program.deploy(site)
    samples.write(site.folder, samples.queues(samples.RENAMED, queue_policies=strategy))
    program.deploy_until_killed(site, calls)


def at_a_closed_gate(program, site):
    """The group's instances have launched, and the server that they wait for is not ready."""
    samples.write(site.folder, samples.tiers())
    with site.box.hold("Server", during="create") as hold:
        job = program.start_engine(site, "deploy")
        hold.wait(PROCESS_PATIENCE)
        job.wait_until(lambda: [m for m in fleets.moments(site, "booted") if m.stack == "app-web"])
        job.kill()
    assert [text for name, text in stored_releases(site).items() if "app-web" in name] == ["closed"]


def _with_a_bad_image(program, site, calls, **top):
    site.scenario(**fleets.scenario(bad={"fail": "configure"}))
    _deployed(program, site, samples.every_model(), **top)
    program.deploy_until_killed(site, calls, image=BAD)


def as_a_roll_goes_back(program, site):
    """The canary has failed, and the group's stack is on its way back to the old image."""
    _with_a_bad_image(program, site, [SURGE, EXECUTE])


def as_a_run_rolls_back(program, site):
    """The group is back on the old image, and the stack before it is on its way back."""
    _with_a_bad_image(program, site, [SURGE, *update_with("app-config")], on_failure="rollback")
