"""A rollback goes by the steps as they were applied, and leaves other people's work alone."""

import pytest

from phasegate.flows import InputError
from support import fleets, tiers
from support.fleets import NEW, OLD
from support.site import eventually
from support.stacks import FAILING_GATE, SERVER, TABLE, VALUE, value, values

ADDRESS = tiers.ADDRESS("db")


@pytest.mark.parametrize("rolled_by", ["both", "the second"])
@pytest.mark.parametrize("today", ["has no rollout", "has no such step"])
def test_a_group_is_rolled_back_as_it_was_rolled(site, rolled_by, today):
    template, rollout = fleets.template(2, MaxSize=4, DesiredCapacity=2), {"batches": [1]}
    fleets.start(site, template, rollout if rolled_by == "both" else None)
    fleets.change(site, "set_desired_capacity", DesiredCapacity=4)
    since = fleets.settled(site)
    fleets.write(site, template, rollout)
    site.deployed({"image": NEW})
    if today == "has no rollout":
        fleets.write(site, template)
    else:
        site.blueprint({"other": value("x")})
    assert site.rollback().state == "rolled_back"
    assert (fleets.running(site), fleets.lowest(site, since)) == ([OLD] * 4, 4)


@pytest.mark.parametrize("today", ["has no bootstrap", "has renamed both steps"])
def test_instances_get_the_live_address_by_the_bootstrap_that_they_had(site, today):
    web = tiers.tier(tiers.fleet(), env={"DB": ADDRESS})
    for image in ("ami-1", "ami-2"):
        tiers.write(site, db=tiers.tier(image=image), web=web)
        site.deployed()
    plain = {"template": tiers.fleet()}
    if today == "has no bootstrap":
        tiers.write(site, db={"template": tiers.server()}, web=plain)
    else:
        base = {"template": tiers.server(), "renamed_from": "db"}
        tiers.write(site, base=base, front=plain | {"renamed_from": "web"})
    assert site.rollback().state == "rolled_back"
    assert site.parameters("db")["Image"] == "ami-1"
    assert list(tiers.running(site, "web").values()) == [{"DB": site.outputs("db")["Address"]}] * 2


@pytest.mark.parametrize("protected", [[True], [False, True]], ids=["at first", "later"])
@pytest.mark.parametrize("today", ["b", "c"])
def test_a_stack_that_was_deployed_with_protect_is_not_deleted(site, protected, today):
    site.blueprint({"a": value("x")})
    site.deployed()
    for protect in protected:
        site.blueprint({"a": value("x"), "b": value("x", protect=protect)})
        site.deployed()
    site.blueprint({"a": value("x"), today: value("x")})
    assert "Kept app-b" in site.rollback().message
    assert values(site, "b") == ["x"]


LOGIN = VALUE | {
    "Parameters": VALUE["Parameters"] | {"Password": {"Type": "String", "NoEcho": True}},
    "Outputs": {"Url": {"Value": {"Fn::Sub": "db://app:${Password}@db"}}},
}


class Passwords:
    """`db` makes a URL from a password, and `web` takes that in the clear and gives it back."""

    def __init__(self, site):
        self._site, self._used, self._shown = site, [], []

    def write(self, *steps, version="v1"):
        db = {
            "template": LOGIN,
            "parameters": {"Password": "${{ inputs.password }}", "Value": version},
        }
        every = {
            "db": db,
            "web": value("${{ steps.db.outputs.Url }}", tags={"v": version}),
            "x": value("x"),
        }
        self._site.blueprint({name: every[name] for name in steps}, inputs={"password": {}})

    def rotated(self):
        self._used.append(f"correct-horse-{'abcd'[len(self._used)]}")
        return {"password": self._used[-1]}

    def assert_none_shows(self):
        site = self._site
        stored = [path.read_text() for path in site.home.rglob("*") if path.is_file()]
        texts = [
            *stored,
            site.said(),
            repr(site.status()),
            repr(site.plan(self.rotated()).document()),
        ]
        assert [one for one in self._used if one in "".join(texts)] == []


@pytest.mark.parametrize("lost", [False, True], ids=["journal kept", "journal lost"])
def test_a_password_that_is_passed_on_and_rotated_is_in_no_record(site, lost):
    passwords = Passwords(site)
    passwords.write("db", "web")
    site.deployed(passwords.rotated())
    passwords.write("db", "web", version="v2")
    second = passwords.rotated()
    site.kill_in_update("db", inputs=second)
    if lost:
        site.lose_state()
    site.deployed(third := passwords.rotated())
    assert values(site, ["web"]) == [f"db://app:{third['password']}@db"]
    passwords.assert_none_shows()


def test_the_password_of_a_skipped_step_is_in_no_record(site):
    passwords = Passwords(site)
    db = {"template": LOGIN, "parameters": {"Password": "${{ inputs.password }}", "Value": "v1"}}
    site.blueprint({"db": db | {"when": False}, "x": value("x")}, inputs={"password": {}})
    site.deployed(passwords.rotated())
    passwords.assert_none_shows()


def test_a_url_with_a_password_is_masked_when_its_source_and_the_journal_are_gone(site):
    passwords = Passwords(site)
    passwords.write("db", "web")
    site.deployed(passwords.rotated())
    site.lose_state()
    other = {"template": LOGIN, "parameters": {"Password": "${{ inputs.password }}", "Value": "x"}}
    site.blueprint({"web": value("none"), "other": other}, inputs={"password": {}})
    site.deployed(passwords.rotated())
    passwords.assert_none_shows()


@pytest.mark.parametrize("steps", [("db", "web"), ("db", "x")], ids=["kept", "dropped"])
@pytest.mark.parametrize("given", [False, True], ids=["no input", "rotated"])
def test_a_rollback_after_a_kill_shows_no_password(site, steps, given):
    passwords = Passwords(site)
    passwords.write("db", "web")
    site.deployed(passwords.rotated())
    passwords.write("db", "web", version="v2")
    site.kill_in_update("web", inputs=passwords.rotated())
    passwords.write(*steps)
    assert site.rollback(passwords.rotated() if given else None).state == "rolled_back"
    assert (values(site, ["db"]), site.tags("web")) == (["v1"], {"v": "v1"})
    passwords.assert_none_shows()


def test_a_mended_script_is_deployed_after_an_interrupted_rollback(site):
    def write(script, **step):
        site.write("run.sh", script)
        steps = {"web": tiers.tier(tiers.fleet(size=1)), "check": {"after": ["web"], **step}}
        site.blueprint(steps, defaults=tiers.IAM, on_failure="rollback")

    def launches():
        return site.cloudformation.get_template(StackName="app-web")["TemplateBody"]

    alarm = {"bake": {"duration": 0, "alarms": ["broken"]}}
    write("echo first\n")
    site.deployed()
    first = launches()
    write("echo broken\n", ready=[alarm])
    site.kill_when(lambda: "rolling back" in site.said())
    broken = launches()
    write("echo mended\n", ready=[alarm])
    site.put_alarm("broken")
    site.deployed()
    assert launches() not in (first, broken)


def test_a_deploy_that_has_finished_a_rollback_does_not_say_that_nothing_changed(site):
    for version in ("v1", "v2"):
        site.blueprint({"a": value(version), "b": value(version, after=["a"])})
        site.deployed()
    with site.box.hold("Thing", stack="app-b", during="update"):
        site.kill_when(lambda: site.state_of("b") == "UPDATE_IN_PROGRESS", "rollback")
    site.blueprint({"a": value("v3"), "b": value("v3")})
    record = site.deploy(only=["nope"])
    assert (record.state, values(site, "ab")) == ("rolled_back", ["v1", "v1"])
    assert "The deploy did not start" in record.message


def test_a_rollback_says_that_it_does_not_reach_past_a_destroy(site):
    site.blueprint({"a": value("v1"), "b": value("v1")})
    site.deployed()
    site.destroy(only=["b"])
    with pytest.raises(InputError, match="since a destroy"):
        site.rollback()
    assert values(site, ["a"]) == ["v1"]


def by_hand(site, step, **request):
    kept = [{"ParameterKey": key, "UsePreviousValue": True} for key in site.parameters(step)]
    usual = {"UsePreviousTemplate": "TemplateBody" not in request, "Parameters": kept}
    site.cloudformation.update_stack(StackName=f"app-{step}", **usual | request)
    eventually(lambda: site.state_of(step) == "UPDATE_COMPLETE")


HOTFIXES = {
    "the parameter Value is 'hotfix'": {
        "Parameters": [{"ParameterKey": "Value", "ParameterValue": "hotfix"}]
    },
    "the tag audited is 'yes'": {"Tags": [{"Key": "audited", "Value": "yes"}]},
    "its template is another": {"TemplateBody": str(VALUE | {"Outputs": {}}).replace("'", '"')},
}


@pytest.mark.parametrize("hotfix", HOTFIXES)
@pytest.mark.parametrize("versions", [["v1"], ["v1", "v2"]], ids=["created", "updated"])
def test_what_someone_else_has_changed_is_undone_only_by_force(site, hotfix, versions):
    for version in versions:
        site.blueprint({"a": value(version)})
        site.deployed()
    by_hand(site, "a", **HOTFIXES[hotfix])
    with pytest.raises(InputError, match=f"Someone else has changed app-a.*{hotfix}.*--force"):
        site.rollback()
    assert len(site.operations()) == len(versions) + 1
    assert site.rollback(force=True).state == "rolled_back"
    assert site.stack("a") is None if versions == ["v1"] else values(site, "a") == ["v1"]


@pytest.mark.parametrize("versions", [["v1"], ["v1", "v2"]], ids=["created", "updated"])
def test_a_change_that_is_made_while_the_question_is_open_is_not_undone(site, versions):
    for version in versions:
        site.blueprint({"a": value(version)})
        site.deployed()
    hotfix = HOTFIXES["the parameter Value is 'hotfix'"]
    assert site.rollback(confirm=lambda _: by_hand(site, "a", **hotfix)).state == "rollback_failed"
    assert (values(site, "a"), site.pending_change_sets()) == (["hotfix"], [])


def test_a_deploy_is_not_held_up_for_ever_by_a_rollback_that_others_have_overtaken(site):
    site.blueprint({"a": value("v1"), "b": value("v1", after=["a"])})
    site.deployed()
    failing = value("v2", after=["a"], ready=[FAILING_GATE])
    site.blueprint({"a": value("v2"), "b": failing}, on_failure="rollback")
    site.kill_when(lambda: "rolling back" in site.said())
    by_hand(site, "a", **HOTFIXES["the tag audited is 'yes'"])
    site.blueprint({"a": value("v3"), "b": value("v3")})
    site.deployed()
    assert (values(site, "ab"), site.tags("a")) == (["v3", "v3"], {"audited": "yes"})


def test_a_tag_and_a_kept_stack_get_the_new_address_of_a_server_that_is_made_again(site):
    def write(image, **more):
        db = {"template": SERVER, "parameters": {"Image": image}}
        site.blueprint({"db": db, "tagged": value("x", tags={"db": ADDRESS}), **more})

    write("ami-1")
    site.deployed()
    with_data = VALUE | {key: VALUE[key] | TABLE[key] for key in ("Parameters", "Resources")}
    write("ami-2", kept={"template": with_data, "parameters": {"Value": ADDRESS}})
    site.deployed()
    write("ami-1")
    assert "Kept app-kept" in site.rollback().message
    address = site.outputs("db")["Address"]
    assert (site.tags("tagged"), values(site, ["kept"])) == ({"db": address}, [address])
