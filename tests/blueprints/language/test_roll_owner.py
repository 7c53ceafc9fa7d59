"""Who rolls a group, for each kind of UpdatePolicy and each pair of blueprint entries."""

import json
from datetime import timedelta

import pytest

from phasegate.blueprints.bootstrap.model import Bootstrap
from phasegate.blueprints.cfn.template import parse_template
from phasegate.blueprints.cfn.types import GROUP, INSTANCE
from phasegate.blueprints.cfn.update_policy import has_certain_rolling_update
from phasegate.blueprints.cfn.view import TemplateView
from phasegate.blueprints.language.roll_owner import RollOwner, roll_owner
from phasegate.blueprints.language.rollout import Rollout

NOTHING = {"Ref": "AWS::NoValue"}
ROLLING = {"AutoScalingRollingUpdate": {}}
REFRESH = {"AutoScalingInstanceRefresh": {}}
ENTRY = Rollout(signal=True)
PLAIN = Bootstrap(timeout="1h")
WITH_ENV = Bootstrap(timeout="1h", env={"A": "1"})
# With bootstrap, a batch has the bootstrap's hour and five minutes for the instance to start.
IMPLIED = Rollout(timeout=timedelta(minutes=65))
LENGTHENED = Rollout(signal=True, timeout=timedelta(minutes=65))


def replacing(will_replace=True):
    return {"AutoScalingReplacingUpdate": {"WillReplace": will_replace}}


def when(condition, yes, no=NOTHING):
    return {"Fn::If": [condition, yes, no]}


def view(policy, kind=GROUP):
    defaults = {"Yes": {"Default": "true"}, "No": {"Default": "false"}, "Unknown": {}}
    body = {
        "Parameters": {name: {"Type": "String", **more} for name, more in defaults.items()},
        "Conditions": {name: {"Fn::Equals": [{"Ref": name}, "true"]} for name in defaults},
        "Resources": {"Web": {"Type": kind, "UpdatePolicy": policy}},
    }
    return TemplateView(parse_template(json.dumps(body)))


@pytest.mark.parametrize(
    ("written", "policy", "is_certain_roll"),
    [
        (None, None, False),
        ({"AutoScalingScheduledAction": {}}, None, False),
        (ROLLING, "rolling", True),
        (REFRESH, "refresh", False),
        (replacing(), "replacing", False),
        (replacing(False), None, False),
        (ROLLING | replacing("True"), "replacing", False),
        (ROLLING | replacing({"Ref": "Yes"}), "replacing", False),
        (ROLLING | replacing({"Ref": "No"}), "rolling", True),
        (ROLLING | replacing({"Ref": "Unknown"}), "replacing", False),
        (when("Yes", ROLLING), "rolling", True),
        (when("No", ROLLING), None, False),
        (when("No", ROLLING, REFRESH), "refresh", False),
        (when("Unknown", ROLLING), "rolling", False),
        (when("Unknown", REFRESH), "refresh", False),
        ({"AutoScalingRollingUpdate": when("Yes", {})}, "rolling", True),
        ({"AutoScalingRollingUpdate": when("No", {})}, None, False),
    ],
)
def test_an_update_policy_that_may_apply_comes_first(written, policy, is_certain_roll):
    owner = roll_owner(view(written), "Web", ENTRY, None)
    assert (owner.who, owner.policy) == ("cloudformation" if policy else "phasegate", policy)
    assert has_certain_rolling_update(view(written), "Web") == is_certain_roll


@pytest.mark.parametrize(
    ("written", "rollout", "bootstrap", "who", "effective"),
    [
        (None, None, None, "nobody", None),
        (None, None, PLAIN, "nobody", None),
        (None, None, WITH_ENV, "phasegate", IMPLIED),
        (None, ENTRY, None, "phasegate", ENTRY),
        (None, ENTRY, PLAIN, "phasegate", LENGTHENED),
        (ROLLING, None, None, "cloudformation", None),
        (ROLLING, None, WITH_ENV, "cloudformation", None),
        (ROLLING, ENTRY, None, "cloudformation", ENTRY),
        (ROLLING, ENTRY, WITH_ENV, "cloudformation", LENGTHENED),
        (replacing(), None, WITH_ENV, "cloudformation", None),
        (REFRESH, None, None, "cloudformation", None),
        (REFRESH, None, PLAIN, "cloudformation", IMPLIED),
        (when("Yes", ROLLING), None, WITH_ENV, "cloudformation", None),
        (when("No", ROLLING), None, WITH_ENV, "phasegate", IMPLIED),
        (when("Unknown", ROLLING), None, WITH_ENV, "cloudformation", None),
    ],
)
def test_the_entries_decide_what_phasegate_does(written, rollout, bootstrap, who, effective):
    owner = roll_owner(view(written), "Web", rollout, bootstrap)
    assert (owner.who, owner.rollout) == (who, effective)


def test_a_single_instance_is_never_rolled():
    assert roll_owner(view(None, INSTANCE), "Web", None, WITH_ENV) == RollOwner()


def test_a_group_that_a_macro_adds_is_rolled_by_its_entry():
    assert roll_owner(view(None), "Added", ENTRY, None).who == "phasegate"
