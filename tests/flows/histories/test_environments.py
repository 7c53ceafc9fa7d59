"""Each environment has runs of its own, and a stack that they share is safe from each of them."""

import pytest

from phasegate.flows import InputError
from support.site import eventually
from support.stacks import FAILING_GATE, VALUE, value, values

OWN_NAMES = {"app-${{ inputs.env }}": "{}", "app-${{ inputs.env }}Web": "{}Web"}


class Pair:
    """`net`, which all environments share, and a stack of each one's own that comes after it."""

    def __init__(self, site, named=False, stack="app-${{ inputs.env }}"):
        self._site, self._named, self._stack = site, named, stack

    def write(self, own, shared="one", **top):
        stack = self._stack
        if self._named:
            stack = stack.replace("inputs.env", "environment.name")
            top["environments"] = {"prod": {}, "prod-test": {}, "staging": {}}
        else:
            top["inputs"] = {"env": {}}
        steps = {
            "net": value(shared, stack="app-net"),
            "web": value(own, stack=stack, after=["net"]),
        }
        self._site.blueprint(steps, **top)

    def of(self, environment):
        return {"env": environment} if self._named else {"inputs": {"env": environment}}

    def deploy(self, environment, own, shared="one"):
        self.write(own, shared)
        return self._site.deployed(**self.of(environment))

    def rollback(self, environment, **choices):
        record = self._site.rollback(**self.of(environment), **choices)
        assert record.state == "rolled_back", record.message
        return record

    def destroy(self, environment, **choices):
        record = self._site.destroy(**self.of(environment), **choices)
        assert record.state == "succeeded", record.message
        return record


@pytest.fixture(params=["by an input", "by name"])
def pair(site, request):
    return Pair(site, named=request.param == "by name")


@pytest.mark.parametrize("stack", OWN_NAMES)
@pytest.mark.parametrize("shared", ["one", "two"])
def test_a_rollback_changes_only_its_own_environment(site, stack, shared):
    pair, own = Pair(site, stack=stack), OWN_NAMES[stack].format
    pair.deploy("prod-test", "v1")
    pair.deploy("prod-test", "v2", shared)
    pair.deploy("prod", "v2", shared)
    pair.rollback("prod-test")
    assert values(site, ["net", own("prod"), own("prod-test")]) == [shared, "v2", "v1"]


def test_a_killed_run_is_not_taken_over_by_another_environment(site, pair):
    for environment in ("prod", "staging"):
        pair.deploy(environment, "v1")
    pair.write("v2", "two")
    site.kill_in_update("net", **pair.of("prod"))
    killed = site.status(**pair.of("prod")).last_run.id
    staging, prod = pair.deploy("staging", "v2", "two"), pair.deploy("prod", "v2", "two")
    assert staging.id != killed == prod.id
    pair.rollback("staging")
    assert values(site, ["net", "prod", "staging"]) == ["two", "v2", "v1"]


def test_a_shared_stack_stays_until_its_last_user_goes(site, pair):
    pair.deploy("staging", "v1")
    pair.deploy("prod", "v1")
    assert "also used by app (" in pair.rollback("staging").message
    assert (site.stack("staging"), values(site, ["net", "prod"])) == (None, ["one", "v1"])
    pair.deploy("prod-test", "v1")
    pair.destroy("prod")
    assert (site.stack("prod"), values(site, ["net"])) == (None, ["one"])
    pair.destroy("prod-test")
    assert site.cloudformation.describe_stacks()["Stacks"] == []


def test_naming_a_shared_stack_does_not_delete_it_or_let_go_of_it(site, pair):
    for environment in ("staging", "prod"):
        pair.deploy(environment, "v1")
    pair.destroy("prod", only=["net"])
    pair.destroy("staging")
    assert values(site, ["net", "prod"]) == ["one", "v1"]


def test_a_rollback_goes_ahead_once_the_others_change_is_undone(site, pair):
    for environment in ("staging", "prod"):
        pair.deploy(environment, "v1")
    pair.deploy("prod", "v2", "two")
    theirs = pair.deploy("staging", "v1", "three")
    with pytest.raises(InputError, match=rf"The run {theirs.id} of app \(.*staging\) has changed"):
        pair.rollback("prod")
    assert values(site, ["net", "prod"]) == ["three", "v2"]
    pair.rollback("staging")
    pair.rollback("prod")
    assert values(site, ["net", "prod", "staging"]) == ["one", "v1", "v1"]


def test_a_change_to_a_stack_that_the_run_did_not_touch_is_no_obstacle(site, pair):
    pair.deploy("prod", "v1")
    pair.deploy("prod", "v2")
    pair.deploy("staging", "v1", "two")
    pair.rollback("prod")
    assert values(site, ["net", "prod"]) == ["two", "v1"]


def test_not_even_force_takes_a_shared_stack_back_from_under_another(site, pair):
    pair.deploy("prod", "v1")
    pair.deploy("prod", "v2", "two")
    pair.deploy("staging", "v1", "three")
    pair.rollback("prod", force=True)
    assert values(site, ["net", "prod"]) == ["three", "v1"]


def test_with_no_journal_aws_shows_that_a_shared_stack_is_in_use(site, pair):
    for environment in ("staging", "prod"):
        pair.deploy(environment, "v1")
    site.lose_state()
    assert "app-staging looks like another environment's" in pair.destroy("prod").message
    assert (site.stack("prod"), values(site, ["net"])) == (None, ["one"])
    site.lose_state()
    pair.destroy("staging")
    assert site.cloudformation.describe_stacks()["Stacks"] == []


def test_an_environment_with_another_journal_keeps_the_shared_stack(site, pair, tmp_path):
    pair.deploy("staging", "v1")
    site.deployed(**pair.of("prod"), home=tmp_path / "ci")
    assert "app-prod looks like another environment's" in pair.destroy("staging").message
    assert (site.stack("staging"), values(site, ["net"])) == (None, ["one"])


def test_one_owners_protect_holds_against_the_other(site):
    owners = {"app": {"protect": True}, "other": {}}
    for action in (site.deployed, site.destroy):
        for name, protect in owners.items():
            net = value("one", stack="app-net", **protect)
            site.blueprint({"net": net, "own": value("x")}, name=name)
            action()
    assert values(site, ["net"]) == ["one"]


def test_a_plan_says_who_else_uses_a_stack_that_it_changes(site, pair):
    pair.deploy("staging", "v1")
    pair.write("v1", shared="two")
    assert "also used by app (" in site.plan(**pair.of("prod")).steps["net"].warnings[0]


def test_a_rollback_warns_of_earlier_values_from_a_shared_stack_that_stays(site):
    def deploy(environment, shared):
        web = value("${{ steps.net.outputs.Value }}", stack="app-${{ inputs.env }}")
        site.blueprint({"net": value(shared, stack="app-net"), "web": web}, inputs={"env": {}})
        site.deployed({"env": environment})

    deploy("prod", "one")
    deploy("prod", "two")
    deploy("staging", "two")
    record = site.rollback({"env": "prod"})
    assert values(site, ["net", "prod"]) == ["two", "one"]
    assert any("though net is not rolled back" in one.text for one in record.remarks)


def test_two_files_that_differ_in_their_region_are_two_environments(site):
    for region in ("us-east-1", "eu-west-1"):
        steps = {"dns": value("x", region="us-east-1"), "web": value("v1", region=region)}
        site.path = site.folder / "blueprint.yaml"
        site.blueprint(steps)
        site.path = site.path.rename(site.folder / f"{region}.yaml")
        site.deployed(prune=True)
    assert values(site, ["web"]) == ["v1"]


def test_other_environments_are_looked_for_beside_the_shared_stack_too(site):
    def write(**place):
        own = value("v1", stack="app-${{ inputs.env }}", **place)
        site.blueprint({"net": value("one", stack="app-net"), "web": own}, inputs={"env": {}})

    write()
    site.deployed({"env": "staging"})
    site.lose_state()
    write(region="eu-west-1")
    site.destroy({"env": "prod"})
    assert values(site, ["net"]) == ["one"]


def test_another_blueprint_keeps_the_stack_that_it_shares(site):
    def write(name, *steps):
        site.blueprint({one: value("v1", stack=f"app-{one}") for one in steps}, name=name)

    write("network", "net")
    site.deployed()
    write("shop", "net", "web")
    site.deployed()
    write("network", "net")
    assert site.plan().steps.keys() == {"net"}
    assert "also used by shop" in site.destroy().message
    assert values(site, ["net", "web"]) == ["v1", "v1"]


def test_two_files_of_one_name_with_stacks_of_their_own_are_two_environments(site):
    def deploy(file, version):
        site.blueprint({"net": value("one"), "web": value(version, stack=f"app-{file}")})
        site.path = (site.folder / "blueprint.yaml").rename(site.folder / f"{file}.yaml")
        site.deployed(prune=True)

    for file, version in (("prod", "v1"), ("prod", "v2"), ("staging", "v1")):
        deploy(file, version)
    site.path = site.folder / "prod.yaml"
    site.rollback()
    assert values(site, ["net", "prod", "staging"]) == ["one", "v1", "v1"]


def test_the_callers_region_tells_environments_apart(site):
    steps = {"net": value("one", region="us-east-1"), "web": value("v1")}
    site.blueprint(steps)
    site.deployed()
    site.region = "eu-west-1"
    site.deployed(prune=True)
    site.destroy(prune=True)
    assert values(site, ["net", "web"]) == ["one", "v1"]


def test_a_new_region_keeps_the_history(site):
    site.blueprint({"us": value("v1")})
    first = site.deployed()
    site.blueprint({"eu": value("v3", region="eu-west-1"), "us": value("v3")})
    assert site.status().last_run.id == first.id
    second = site.deployed()
    site.blueprint({"us": value("v1")})
    assert site.rollback().id == second.id
    assert values(site, ["us"]) == ["v1"]
    assert site.box.client("cloudformation", "eu-west-1").describe_stacks()["Stacks"] == []


def test_a_move_out_of_another_account_keeps_the_history(site):
    role = "arn:aws:iam::222222222222:role/deployer"
    for place in ({"role_arn": role}, {"region": "eu-west-1"}):
        site.blueprint({"a": value("v1", **place)}, environments={"prod": {}})
        record = site.deployed(env="prod")
    kept = [(one.account, one.region) for one in record.steps if one.state == "kept"]
    assert kept == [("222222222222", "us-east-1")]


RENAMES = {
    "the blueprint": {"name": "shop"},
    "the blueprint, which says so, with a new step": {"name": "shop", "renamed_from": "app"},
    "an input to an environment": {"environments": {"prod": {"inputs": {"env": "prod"}}}},
}


@pytest.mark.parametrize("rename", RENAMES)
def test_a_rename_and_a_new_order_keep_the_history(site, rename):
    def write(version, order="ab", **top):
        steps = {one: value(version, stack=f"app-${{{{ inputs.env }}}}{one}") for one in order}
        site.blueprint(steps, inputs={"env": {"default": "prod"}}, **top)

    for version in ("v1", "v2"):
        write(version)
        last = site.deployed()
    write("v2", "cba" if "new step" in rename else "ba", **RENAMES[rename])
    assert site.rollback().id == last.id
    assert values(site, ["proda", "prodb"]) == ["v1", "v1"]


def test_credentials_of_another_account_are_refused(site):
    site.blueprint({"a": value("v1")}, environments={"prod": {"account": "222222222222"}})
    for command in (site.plan, site.deploy, site.status, site.rollback, site.destroy):
        with pytest.raises(
            InputError, match=rf"blueprint.yaml:\d+.*222222222222.*{site.box.account}"
        ):
            command()
    assert {call.action for call in site.calls()} == {"GetCallerIdentity"}
    assert not site.home.exists()


def test_a_plan_and_a_record_name_the_environment_account_and_region(site):
    entry = {"account": site.box.account, "region": "eu-west-1"}
    site.blueprint({"a": value("${{ environment.name }}")}, environments={"prod": entry, "dev": {}})
    plan = site.plan(env="prod").document()
    [step] = plan["steps"]
    assert (plan["environment"], step["account"], step["region"]) == ("prod", *entry.values())
    assert site.deployed(env="prod").subject == "app (prod)"
    [stack] = site.box.client("cloudformation", "eu-west-1").describe_stacks()["Stacks"]
    assert (stack["StackName"], stack["Outputs"][0]["OutputValue"]) == ("app-prod-a", "prod")


@pytest.mark.parametrize("place", [{"region": "us-east-1"}, {"role_arn": "deploy"}])
def test_an_importer_waits_for_an_exporter_that_is_in_its_place_by_another_name(site, place):
    if "role_arn" in place:
        place = {"role_arn": f"arn:aws:iam::{site.box.account}:role/deploy"}
    exporter = VALUE | {"Outputs": {"Value": {"Value": "x", "Export": {"Name": "shared"}}}}
    importer = VALUE | {"Outputs": {"Value": {"Value": {"Fn::ImportValue": "shared"}}}}
    site.blueprint({"b": {"template": importer}, "a": {"template": exporter, **place}})
    site.deployed()
    assert site.when("a", "CREATE_COMPLETE") < site.when("b", "CREATE_IN_PROGRESS")

    site.blueprint({"a": value("one", **place), "b": value("two", stack="app-a")})
    with pytest.raises(InputError, match="app-a"):
        site.deploy()
    assert len(site.operations()) == 2


def test_a_failed_first_deploy_leaves_a_shared_stack_to_its_users(site):
    pair = Pair(site)
    pair.deploy("prod", "v1")
    steps = {
        "net": value("one"),
        "web": value("v1", stack="app-${{ inputs.env }}", after=["net"], ready=[FAILING_GATE]),
    }
    site.blueprint(steps, inputs={"env": {}}, on_failure="rollback")
    assert site.deploy({"env": "staging"}).state == "rolled_back"
    pair.destroy("prod")
    eventually(lambda: site.cloudformation.describe_stacks()["Stacks"] == [])
