"""The same engine against an emulator that we did not write."""

from botocore.exceptions import ClientError

from support.site import eventually
from support.stacks import FAILING_GATE, VALUE, chain, value, values, waiting


def send(site, status):
    def accepted():
        try:
            return site.cloudformation.signal_resource(
                StackName="app-a", LogicalResourceId="Wait", UniqueId="one", Status=status
            )
        except ClientError:
            return None

    eventually(accepted)


def test_create_update_no_op_and_destroy(ministack_site):
    site = ministack_site
    site.blueprint(chain("one"))
    site.deployed()
    assert values(site) == ["one"] * 3
    site.blueprint(chain("two"))
    site.deployed()
    assert values(site) == ["two"] * 3

    # A comment defeats the quick comparison, so this no-op takes an empty change set.
    site.write("a.yaml", (site.folder / "a.yaml").read_text() + "# same\n")
    before = [site.stack(step) for step in "abc"]
    site.deployed()
    assert [site.stack(step) for step in "abc"] == before
    assert site.pending_change_sets() == []

    assert site.destroy().state == "succeeded"
    assert [site.state_of(step) for step in "abc"] == [None] * 3


def test_a_dependent_waits_for_a_signal(ministack_site):
    site = ministack_site
    site.blueprint({"a": {"template": waiting()}, "b": value("x", after=["a"])})
    run = site.start_deploy()
    eventually(lambda: "0 of 1 signal" in site.said())
    assert site.stack("b") is None
    send(site, "SUCCESS")
    assert run.result().state == "succeeded"
    assert site.state_of("b") == "CREATE_COMPLETE"


def test_a_failure_signal_rolls_the_update_back(ministack_site):
    site = ministack_site
    site.blueprint({"a": value("one")})
    site.deployed()
    gated = VALUE | {"Resources": VALUE["Resources"] | waiting()["Resources"]}
    site.blueprint({"a": value("two", template=gated), "b": value("x", after=["a"])})
    run = site.start_deploy()
    send(site, "FAILURE")
    assert run.result().state == "failed"
    assert "Wait" in run.result().message
    assert site.state_of("a") == "UPDATE_ROLLBACK_COMPLETE"
    assert (values(site, "a"), site.stack("b")) == (["one"], None)


def test_rollback_across_stacks(ministack_site):
    site = ministack_site
    site.blueprint(chain("one"))
    site.deployed()
    site.blueprint(chain("two", ready=[FAILING_GATE]), on_failure="rollback")
    assert site.deploy().state == "rolled_back"
    assert values(site) == ["one"] * 3
