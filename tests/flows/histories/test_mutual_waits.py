"""Steps that wait for each other, where a second update launches an awaited instance anew."""

import pytest

from phasegate.runtime import clock
from support.tiers import IMAGE, RUN, group, instance, moments, running, write


def source(word):
    """Its output changes in place, so that nobody can tell beforehand that it will."""
    thing = {"Type": "AWS::SSM::Parameter", "Properties": {"Type": "String", "Value": word}}
    output = {"Value": {"Fn::GetAtt": ["Thing", "Value"]}}
    return {"template": {"Resources": {"Thing": thing}, "Outputs": {"Word": output}}}


def side(awaits, image, *, word=None, early=None, more=None):
    """`Early` has a fixed image and perhaps a `word`. `Late` has `image`, and awaits something."""
    fixed = {"Fixed": {"Type": "String", "Default": "ami-0"}}
    resources = (early or {"Early": instance("Fixed")}) | {"Late": instance()} | (more or {})
    own = RUN | ({} if early else {"on_change": "replace"})
    return {
        "template": {"Parameters": IMAGE | fixed, "Resources": resources},
        "parameters": {"Image": image},
        "bootstrap": {
            "Early": own | ({"env": {"WORD": word}} if word else {}),
            "Late": RUN | {"configure_after": awaits},
        },
    }


WORD = "${{ steps.source.outputs.Word }}"


def deploy_twice(site, steps):
    """Returns when the second version began."""
    write(site, source=source("one"), **steps("ami-1", "one"))
    site.deployed()
    write(site, source=source("two"), **steps("ami-2", "two"))
    # The other steps have begun their updates by the time that the new word is known.
    site.scenario(resource_time={"default": 0.02, "app-source": 10})
    since = clock.now()
    site.deployed()
    assert clock.now() - since < 120
    return since


def configures_after(site, since, waiter, awaited):
    [late] = moments(site, waiter, "configuring", since, "Late")
    return late.time > moments(site, awaited, "configured", since, "Early")[-1].time


def words(site, step):
    return [one["WORD"] for one in running(site, step, "Early").values()]


def test_a_waiter_waits_for_the_instance_that_a_second_update_launches(site):
    def steps(image, _):
        return {"a": side(["b.Early"], image, word=WORD), "b": side(["a.Early"], image)}

    since = deploy_twice(site, steps)
    assert len(site.operations("a", since)) == 2
    assert configures_after(site, since, "b", "a")
    assert words(site, "a") == ["two"]


def test_so_does_a_waiter_that_is_no_part_of_the_circle(site):
    def steps(image, _):
        circle = {"a": side(["b.Early"], image, word=WORD), "b": side(["a.Early"], image)}
        return circle | {"c": side(["a.Early"], image)}

    assert configures_after(site, deploy_twice(site, steps), "c", "a")


def test_it_waits_too_when_the_value_comes_from_the_awaited_stack_itself(site):
    def steps(image, word):
        thing = source(word)["template"]["Resources"]
        inside = "${{ steps.a.resources.Thing.Value }}"
        return {
            "a": side(["b.Early"], image, word=inside, more=thing),
            "b": side(["a.Early"], image),
        }

    since = deploy_twice(site, steps)
    assert configures_after(site, since, "b", "a")
    assert words(site, "a") == ["two"]


def test_of_two_that_hold_each_other_up_the_one_that_launches_nothing_gives_way(site):
    def steps(image, _):
        return {
            "a": side(["b.Early"], "ami-1", word=WORD),
            "b": side(["a.Early"], image, word=WORD),
        }

    assert configures_after(site, deploy_twice(site, steps), "b", "a")
    assert words(site, "a") == words(site, "b") == ["two"]


def both_change_again(image, _):
    return {"a": side(["b.Early"], image, word=WORD), "b": side(["a.Early"], image, word=WORD)}


def the_first_update_awaits_the_waiter(image, _):
    return {"a": side(["b.Late"], image, word=WORD), "b": side(["a.Early"], image)}


def it_awaits_the_waiters_whole_step(image, _):
    return {"a": side(["b"], image, word=WORD), "b": side(["a.Early"], image)}


def it_does_so_through_a_third_step(image, _):
    third = side([], image) | {"after": ["b"]}
    return {"a": side(["c.Early"], image, word=WORD), "b": side(["a.Early"], image), "c": third}


def it_awaits_what_the_template_puts_after_the_waiter(image, _):
    last = {"Last": instance() | {"DependsOn": "Late"}}
    return {"a": side(["b.Last"], image, word=WORD), "b": side(["a.Early"], image, more=last)}


def it_awaits_a_roll_that_comes_after_the_waiter(image, _):
    rolled = side(["a.Early"], image, early=group("Early", 1)) | {"rollout": {"Early": {}}}
    return {"a": side(["b.Early"], image, word=WORD), "b": rolled}


@pytest.mark.parametrize(
    "steps",
    [
        both_change_again,
        the_first_update_awaits_the_waiter,
        it_awaits_the_waiters_whole_step,
        it_does_so_through_a_third_step,
        it_awaits_what_the_template_puts_after_the_waiter,
        it_awaits_a_roll_that_comes_after_the_waiter,
    ],
)
def test_a_wait_that_could_never_end_is_given_up_with_a_warning(site, steps):
    deploy_twice(site, steps)
    assert words(site, "a") == ["two"]
    assert "Late configures now, although" in site.said()
