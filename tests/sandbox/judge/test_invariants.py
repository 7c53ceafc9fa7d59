"""The judge passes the engine as it is, and catches it when it is broken on purpose."""

import pytest

from phasegate.flows import lifecycle, removal, step
from phasegate.flows.commands import deploy, destroy, rehearse, rollback
from phasegate.runtime import clock
from phasegate.simulator.histories.design import Design
from phasegate.simulator.histories.events import Edit, History, Outsider, Pause, Run
from phasegate.simulator.histories.player import play
from phasegate.tasks.aws.client import Aws
from phasegate.tasks.bootstrap import keeper
from phasegate.tasks.plan import deploy as plan_of_deploy
from phasegate.tasks.plan.sharing import Sharing
from phasegate.tasks.plan.update import UpdatePlanner
from phasegate.tasks.rollouts import arithmetic, capacity_watch, plan, routes
from phasegate.tasks.run.options import Options
from phasegate.tasks.run.roster import Roster
from phasegate.tasks.run.secrets import Secrets
from phasegate.tasks.stacks import diff, imprints
from phasegate.tasks.state import environment_state

FIRST, SECOND = Run("deploy", "prod", 1), Run("deploy", "prod", 2)
ROLLBACK, DESTROY = Run("rollback", "prod"), Run("destroy", "prod", consent=True)
NO_GROUP = {"web": False, "extra": "here"}


def replacing(owner, name, stand_in):
    return lambda patch: patch.setattr(owner, name, stand_in)


def skipping(*operations):
    """The engine believes that it has made these calls."""
    call = Aws.call

    def forgetful(aws, service, operation, **parameters):
        return {} if operation in operations else call(aws, service, operation, **parameters)

    return replacing(Aws, "call", forgetful)


def retiring_at_once(patch):
    """Old instances go as soon as the new ones are launched."""
    patch.setattr(arithmetic, "judge", lambda **_: "passed")
    patch.setattr(
        arithmetic, "after_surge", lambda members, size, old, *_: sorted(old)[: len(members) - size]
    )


def ignoring_order(patch):
    run_graph = lifecycle.run_graph
    patch.setattr(
        lifecycle, "run_graph", lambda order, *more: run_graph(dict.fromkeys(order, ()), *more)
    )


# For each rule: how to break the engine, the project, and the history that shows it.
BREAKS = {
    "capacity/below-floor": (
        retiring_at_once,
        {},
        [FIRST, Pause(600), SECOND],
    ),
    "capacity/below-plan": (
        replacing(plan, "lowest_in_batches", lambda rollout, size, outdated: size),
        {"roll": "max_unavailable"},
        [FIRST, Pause(600), SECOND],
    ),
    "verdict/figure-too-high": (
        replacing(capacity_watch._Watch, "until_over", lambda watch: None),
        {"between": "a bake"},
        [
            FIRST,
            Pause(600),
            Run("deploy", "prod", 2, overlap=840),
            Outsider("prod", "terminates an instance"),
        ],
    ),
    "verdict/rpo": (
        replacing(rehearse, "misses", lambda points, rpo: []),
        NO_GROUP | {"snapshot": "stale"},
        [Run("rehearse", "prod", 1)],
    ),
    "repairs/kept": (
        skipping("terminate_instances"),
        {"keep_failed": True},
        [FIRST, Run("deploy", "prod", 2, failing="boot"), SECOND],
    ),
    "queue-policy/gap": (
        replacing(step, "with_migration", lambda _, desired, change: change(desired)),
        {"web": False, "queues": True},
        [FIRST, Edit("policies", "renamed"), SECOND],
    ),
    "queue-policy/bare": (
        replacing(step, "with_migration", lambda _, desired, change: change(desired)),
        {"web": False, "queues": True, "strategy": "detach-attach"},
        [FIRST, Edit("policies", "renamed"), SECOND],
    ),
    "order/launch": (ignoring_order, NO_GROUP | {"shared": True}, [FIRST]),
    "order/configure": (
        replacing(keeper, "is_ready", lambda *_: True),
        {"database": True, "bootstrap": True},
        [FIRST, Edit("database_image", "2"), Edit("size", 3), SECOND],
    ),
    "order/delete": (
        replacing(destroy, "reverse", lambda upstream: upstream),
        NO_GROUP | {"shared": True},
        [FIRST, DESTROY],
    ),
    "data/no-consent": (
        replacing(diff, "holds_data", lambda kind: False),
        NO_GROUP | {"database": True, "table": "first"},
        [FIRST, Edit("table", "second"), SECOND],
    ),
    "repairs/suspended": (skipping("resume_processes"), {}, [FIRST, SECOND]),
    "repairs/latch": (
        skipping("delete_parameters", "delete_parameter"),
        NO_GROUP | {"database": True},
        [FIRST, DESTROY],
    ),
    "repairs/change-set": (
        skipping("delete_change_set"),
        NO_GROUP | {"database": True, "password": "kept"},
        [FIRST, SECOND],
    ),
    "environment/foreign-stack": (
        replacing(environment_state, "recognise", lambda _, records: next(iter(records), None)),
        NO_GROUP | {"shared": True},
        [FIRST, Run("deploy", "staging", 1, prune=True)],
    ),
    "environment/shared-stack": (
        replacing(Sharing, "deployed_since", lambda *_: ""),
        NO_GROUP | {"shared": True},
        [FIRST, Edit("shared_value", "b"), SECOND, Run("deploy", "staging", 1), ROLLBACK],
    ),
    "data/foreign-work": (
        replacing(imprints, "differences", lambda *_: iter(())),
        NO_GROUP,
        [FIRST, SECOND, Outsider("prod", "tags the stacks"), Pause(600), ROLLBACK],
    ),
    "data/unasked": (
        replacing(Options, "prune", property(lambda _: True, lambda *_: None)),
        {"extra": "here"},
        [FIRST, Edit("extra", "none"), SECOND],
    ),
    "repairs/mark": (skipping("delete_tags"), {}, [FIRST, SECOND]),
    "verdict/forgotten": (
        replacing(Roster, "add_dropped", lambda *_: None),
        {"extra": "here"},
        [FIRST, Edit("extra", "none"), SECOND],
    ),
    "secret/leak": (
        replacing(Secrets, "hide", lambda *_: None),
        {"database": True, "password": "passed on openly"},
        [FIRST, SECOND],
    ),
    "verdict/not-deployed": (
        replacing(deploy, "judge", lambda *_: ("succeeded", "")),
        {},
        [FIRST, Run("deploy", "prod", 2, failing="boot")],
    ),
    "verdict/not-restored": (
        replacing(rollback, "apply_patterns", lambda *_: None),
        NO_GROUP,
        [FIRST, SECOND, ROLLBACK],
    ),
    "verdict/shrunk": (
        replacing(routes, "sizes_going_back", lambda *_: routes.GroupEdit()),
        {"size": 4},
        [
            FIRST,
            Outsider("prod", "scales the group out"),
            Pause(600),
            Edit("size", 2),
            SECOND,
            ROLLBACK,
        ],
    ),
    "verdict/not-destroyed": (
        replacing(removal, "delete_step", lambda *_: ("deleted", "")),
        NO_GROUP,
        [FIRST, DESTROY],
    ),
    "verdict/hung": (
        replacing(deploy, "_begin", lambda run: clock.sleep(10**6)),
        NO_GROUP,
        [FIRST],
    ),
    "plan/unplanned-stack": (
        replacing(plan_of_deploy, "foresee", lambda *_: []),
        NO_GROUP | {"link": "SSM parameter"},
        [FIRST, Edit("link_value", "b"), SECOND],
    ),
    "plan/unplanned-change": (
        replacing(UpdatePlanner, "_try", lambda *_: []),
        NO_GROUP | {"link": "output", "link_is_address": True, "link_replaces": True},
        [FIRST, Edit("link_value", "b"), SECOND],
    ),
    "plan/unforeseen": (
        replacing(plan_of_deploy, "review_exports", lambda step: None),
        NO_GROUP | {"link": "export"},
        [FIRST, Edit("link_value", "b"), SECOND],
    ),
    "verdict/crashed": (replacing(deploy, "_begin", lambda run: 1 / 0), NO_GROUP, [FIRST]),
}


@pytest.mark.parametrize("rule", BREAKS)
def test_a_broken_engine_is_caught(rule, monkeypatch):
    breaking, choices, events = BREAKS[rule]
    history = History(1, Design(**choices), tuple(events))
    sound = play(history)
    assert sound.violations == [], sound
    breaking(monkeypatch)
    broken = play(history)
    assert rule in [violation.rule for violation in broken.violations], broken


def test_an_edit_that_cloudformation_does_not_see_is_no_false_verdict():
    events = (FIRST, Edit("roll", "refresh policy"), FIRST)
    assert play(History(1, Design(roll="supervised policy"), events)).violations == []


def test_every_invariant_is_broken_above():
    named = "capacity queue-policy order data repairs environment secret verdict plan"
    assert {rule.partition("/")[0] for rule in BREAKS} == set(named.split())


@pytest.mark.parametrize(
    ("choices", "events"),
    [
        (
            {},
            [
                FIRST,
                Run("deploy", "prod", 2, overlap=200),
                Outsider("prod", "terminates an instance"),
            ],
        ),
        ({"roll": "max_unavailable"}, [FIRST, SECOND]),
        ({"size": 4, "roll": "replacing policy"}, [FIRST, Edit("size", 2), SECOND]),
        ({"roll": "refresh policy"}, [FIRST, Run("deploy", "prod", 2, failing="launch")]),
        ({}, [FIRST, DESTROY]),
        (
            {"roll": "signalling policy"},
            [
                Run("deploy", "prod", 1, failing="health"),
                Run("deploy", "prod", 2, failing="silent"),
            ],
        ),
    ],
    ids=[
        "an outsider's",
        "max_unavailable",
        "a smaller size",
        "a failed refresh",
        "a destroy",
        "a broken version",
    ],
)
def test_a_loss_that_is_allowed_is_no_violation(choices, events):
    result = play(History(1, Design(**choices), tuple(events)))
    assert result.violations == [] and result.commands == 2, result
