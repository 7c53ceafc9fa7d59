"""`when` and `renamed_from`."""

import pytest

from phasegate.blueprints.rehearsal.copy import make_copy

HEAD = """\
inputs: {cdn: {type: boolean, default: false}, hosts: {type: list, default: []}}
environments: {staging: }
steps:
"""


def steps(head=HEAD, **bodies):
    return head + "".join(f"  {name}: {{{body}}}\n" for name, body in bodies.items())


@pytest.mark.parametrize(
    ("when", "is_present"),
    [
        ("false", False),
        ("yes", True),
        ("${{ inputs.cdn }}", False),
        ("${{ not inputs.cdn }}", True),
        ("${{ environment.name != 'staging' }}", False),
    ],
)
def test_when_decides(project, when, is_present):
    blueprint = project.load(steps(a="", b=f'template: any.yaml, when: "{when}"'))
    assert ("b" in blueprint.steps, "b" in blueprint.templates) == (is_present, is_present)
    assert ("b" in blueprint.skipped) != is_present
    assert blueprint.all_steps["b"].stack == "shop-staging-b"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("when: \"${{ steps.a.outputs.Address == 'x' }}\"", "cannot use steps.a.outputs.Address"),
        ("when: inputs.cdn", "takes true or false, found 'inputs.cdn'. Write a comparison"),
        ("when: '${{ inputs.hosts }}'", "takes true or false, found ''"),
        ("when: ", "takes true or false"),
        ("when: [a]", "takes true or false"),
        ("when: '${{ inputs.cnd }}'", "Did you mean 'cdn'?"),
        ("when: false, afer: [a]", "Did you mean 'after'?"),
        ("when: false, after: [aa]", "There is no step 'aa'"),
        ("when: false, region: '${{ inputs.nope }}'", "There is no input 'nope'"),
    ],
)
def test_a_mistake(project, keys, said):
    problem = project.problem(steps(a="template: any.yaml", b=keys))
    assert said in problem
    assert "blueprint.yaml:7:" in problem


def test_a_skipped_step_need_not_work_here(project):
    blueprint = project.load(
        steps(
            a="",
            b="when: false, template: missing.yaml, stack: '${{ inputs.hosts[0] }}'",
            c="when: false, template: any.yaml, timeout: '${{ inputs.hosts }}', "
            "parameters: {Value: '${{ steps.b.outputs.X }}'}",
        )
    )
    assert [step.stack for step in blueprint.skipped.values()] == ["", "shop-staging-c"]


@pytest.mark.parametrize(
    "keys",
    [
        "parameters: {Value: '${{ steps.a.outputs.Address }}'}",
        "bootstrap: {Server: {configure: run.sh, configure_after: [a]}}",
        "bootstrap: {Server: {configure: run.sh, configure_after: [a.Server]}}",
    ],
)
def test_a_skipped_step_cannot_be_used(project, keys):
    body = steps(a="template: any.yaml, when: false", b=f"template: any.yaml, {keys}")
    body += "defaults: {capabilities: [CAPABILITY_IAM]}"
    assert ":7: Step 'a' is skipped in staging" in project.problem(body)


def test_the_order_passes_through_skipped_steps(project):
    blueprint = project.load(
        steps(
            a="template: any.yaml",
            b="",
            c="",
            d="when: false, after: [b], tags: {T: '${{ steps.a.outputs.Address }}'}",
            e="when: false, after: [d], bootstrap: {Server: {configure_after: [c]}}",
            f="after: [e]",
        )
    )
    assert blueprint.needs("f") == {"a", "b", "c"}
    copy = make_copy(blueprint, "abc123")
    assert (copy.needs("f"), copy.skipped) == ({"a", "b", "c"}, {})


@pytest.mark.parametrize("when", ["inputs.on", "inputs.get('on', false)"])
def test_a_step_is_present_while_its_input_is_absent(project, when):
    body = steps("inputs: {on: {type: boolean}}\nsteps:\n", a=f'when: "${{{{ {when} }}}}"')
    assert list(project.load(body, partial=True).steps) == ["a"]
    assert "The input 'on' was not given" in project.problem(body)
    assert "Every step is skipped with these inputs" in project.problem(body, {"on": False})


def test_renaming_keeps_the_default_stack(project):
    blueprint = project.load(
        steps(
            f"renamed_from: store\n{HEAD}",
            web="template: any.yaml, renamed_from: front_end",
            db="template: any.yaml, renamed_from: data, stack: own",
        )
    )
    assert (blueprint.name, blueprint.renamed_from) == ("shop", "store")
    assert [step.stack for step in blueprint.steps.values()] == ["store-staging-front-end", "own"]
    assert blueprint.default_stack("web") == "store-staging-front-end"


@pytest.mark.parametrize(
    ("other", "old", "said"),
    [
        ("", "a", "renamed from 'a', which is still a step"),
        ("when: false", "a", "which is still a step"),
        ("", "b", "which is still a step"),
        ("renamed_from: x", "x", "Steps 'a' and 'b' are both renamed from 'x'"),
        ("", "x y", "cannot have named a step"),
        ("after: [x]", "x", "There is no step 'x'. It is now called 'b'."),
    ],
)
def test_a_wrong_old_name(project, other, old, said):
    body = steps(a=f"template: any.yaml, {other}", b=f"template: any.yaml, renamed_from: {old}")
    assert said in project.problem(body)


def test_the_new_keys_stay_out_of_the_fingerprint(project):
    plain = project.load(steps(a="template: any.yaml, stack: s"))
    keyed = project.load(steps(a="template: any.yaml, stack: s, when: true, renamed_from: b"))
    assert repr(plain.steps) == repr(keyed.steps)
