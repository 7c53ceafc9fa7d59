"""Queue policies inside local nested templates, which phasegate sees and cannot migrate."""

import pytest

from phasegate.blueprints.problems import InputError
from support import plans
from support.artifacts import child
from support.queues import BY_PARAMETER, THING, live, one_step, policy, shown, template


def write(site, inner, **beside):
    site.write("inner.yaml", template("", BY_PARAMETER, **inner))
    one_step(site, template("A", Inner=child("inner.yaml", Url={"Ref": "A"}), **beside))


MOVES = {
    "renamed": ({"Second": policy("New", "Url")}, {}),
    "to the parent": ({"Thing": THING}, {"Second": policy("New", "A")}),
}


def test_a_renamed_policy_leaves_its_queue_bare_if_the_finding_is_ignored(site):
    write(site, {"First": policy("Old", "Url")})
    site.deployed()
    ignoring = {"Metadata": {"phasegate": {"ignore": "policy-move"}}}
    write(site, {"Second": policy("New", "Url", **ignoring)})
    site.deployed()
    assert live(site, "a") == [None]


@pytest.mark.parametrize("name", MOVES)
def test_a_move_out_of_one_is_refused_until_the_old_policy_is_retained(site, name):
    inner, beside = MOVES[name]
    write(site, {"First": policy("Old", "Url")})
    site.deployed()

    write(site, inner, **beside)
    with pytest.raises(InputError, match="cannot migrate a policy that a nested stack holds"):
        site.deploy()
    assert live(site, "a") == ["Old"]

    write(site, {"First": policy("Old", "Url", DeletionPolicy="Retain"), "Other": THING})
    site.deployed()
    write(site, inner, **beside)
    site.deployed()
    assert live(site, "a") == ["New"]


def test_an_edit_in_place_is_no_move_and_nothing_is_called_hidden(site):
    write(site, {"First": policy("Old", "Url")})
    site.deployed()
    write(site, {"First": policy("New", "Url")})
    assert "hidden" not in shown(site.plan())
    site.deployed()
    assert live(site, "a") == ["New"]


def test_a_second_owner_is_found_through_a_parameter_and_through_an_output(site):
    write(site, {"First": policy("Old", "Url")}, Second=policy("New", "A"))
    assert "both set the one policy of queue" in plans.shown(site.plan())

    outputs = {"Outputs": {"Url": {"Value": {"Ref": "A"}}}}
    site.write("inner.yaml", template("A", outputs, First=policy("Old", "A")))
    second = policy("New", {"Fn::GetAtt": ["Inner", "Outputs.Url"]})
    one_step(site, template("", Inner=child("inner.yaml"), Second=second))
    assert "both set the one policy of queue" in plans.shown(site.plan())
