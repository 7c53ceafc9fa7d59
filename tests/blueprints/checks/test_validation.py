import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError


def test_every_problem_is_listed_at_once_with_its_line(project):
    project.write("broken.yaml", "Resources:\n  A: [\n")
    problems = project.problems("""\
        on_failure: rolback
        steps:
          a:
            template: any.yaml
            timeout: P5M
            after: [b]
            ready:
              - htp: http://localhost
              - target_health: Target
          b:
            template: any.yaml
            protect: true
            protect: false
            parameters:
              Value: ${{ steps.a.outputs.Adress }}
              Size: ${{ 1 + }}
          c: {template: required.yaml}
          d: {template: broken.yaml}
          e: 5
        """)
    expected = [
        (3, "Did you mean 'rollback'?"),
        (7, "minutes come after a T"),
        (8, "a -> b -> a"),
        (10, "Did you mean 'http'?"),
        (11, "Did you mean 'Targets'?"),
        (15, "protect"),
        (17, "Did you mean 'Address'?"),
        (18, "not a valid expression"),
        (19, "lacks the parameter 'Subnet'"),
        (21, "takes a mapping"),
    ]
    assert [problem.line for problem in problems[:-1]] == [line for line, _ in expected]
    for problem, (_, words) in zip(problems, expected, strict=False):
        assert words in str(problem)
    assert problems[-1].file.endswith("broken.yaml")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("depends_on: [b]", "Did you mean 'after'?"),
        ("after: b", "takes a list"),
        ("after: [a]", "a -> a"),
        ("after: [bb]", "Did you mean 'b'?"),
        ("stack: my_stack", "cannot name a stack"),
        ("stack: shop-b", "both deploy the stack shop-b"),
        ("region: Ireland", "like eu-west-1"),
        ("role_arn: deployer", "arn:aws:iam"),
        ("tags: {'aws:x': y}", "refuse the tag"),
        ("protect: maybe", "true or false"),
        ("timeout: 0", "never be met"),
        ("capabilities: [IAM]", "CAPABILITY_IAM"),
        ("parameters: {value: x}", "Did you mean 'Value'?"),
        ("parameters: {Value: }", 'Write "" for an empty one'),
        ("parameters: {Value: {secret: 'env:X'}}", "NoEcho"),
        ("parameters: {Password: {secrt: 'env:X'}}", "Did you mean 'secret'?"),
        ("parameters: {Size: 10}", "at most 9"),
        ("parameters: {Size: ten}", "must be a number"),
        ("parameters: {Tier: wrker}", "Did you mean 'worker'?"),
        ("parameters: {Code: a1}", "must match [a-z]+"),
        ("parameters: {Value: '${{ steps.a.outputs.Address }}'}", "a -> a"),
        ("parameters: {Value: '${{ steps.c.outputs.Address }}'}", "no step 'c'"),
        ("parameters: {Value: '${{ steps.b.resources.Servr.id }}'}", "Did you mean 'Server'?"),
        ("parameters: {Value: '${{ steps.b.Address }}'}", "steps.STEP.outputs.NAME"),
        ("parameters: {Value: '${{ steps }}'}", "steps.STEP.outputs.NAME"),
        ("parameters: {'${{ 1 }}': x}", "holds an expression"),
        ("allow_data_loss: [Databse]", "Did you mean 'Database'?"),
        ("tags: {a: 'x-${inputs.env}'}", "Write ${{ inputs.env }}"),
        ("tags: {a: '{{ steps.b.outputs.Address }}'}", "wrong brackets"),
        ("parameters: {Value: !Ref Other}", "steps.STEP.outputs.NAME"),
        ("ready: [{bake: 5m, timeout: 1m}]", "one level deeper"),
        ("rollout: {Server: {}}", "not AWS::AutoScaling::AutoScalingGroup"),
        ("bootstrap: {Jobs: {boot: run.sh}}", "is of type AWS::SQS::Queue"),
        ("bootstrap: {Server: {boot: rn.sh}}", "Did you mean 'run.sh'?"),
        ("bootstrap: {Server: {configure: run.sh, configure_after: [b.Sever]}}", "'Server'?"),
        ("bootstrap: {Server: {boot: run.sh, timeout: 13h}}", "12 hours"),
        ("ready: [target_health: Jobs]", "is of type AWS::SQS::Queue"),
        ("ready: [queue: {name: Job, policy: true}]", "Did you mean 'Jobs'?"),
        ("ready: [resource: Nothing]", "no resource 'Nothing'"),
        ("ready: [http: {uri: 'http://x'}]", "Did you mean 'url'?"),
        ("ready: [command: make test]", "Write a list"),
        ("ready: [bake: soon]", "not a duration"),
        ("ready: [{bake: 1, approval: ok}]", "holds one gate"),
    ],
)
def test_one_mistake_gives_one_problem(project, keys, words):
    problem = project.problem(f"""\
        defaults: {{capabilities: [CAPABILITY_IAM]}}
        steps:
          b: {{template: any.yaml}}
          a:
            template: any.yaml
            {keys}
        """)
    assert words in problem
    assert "blueprint.yaml:8:" in problem


@pytest.mark.parametrize(
    "keys",
    [
        "parameters:",
        "allow_data_loss: [RemovedTable]",
        "parameters: {Tier: '{{resolve:ssm:/tier}}'}",
        "ready: [queue: {name: jobs, policy: true}]",
        "ready: [queue: {name: 'https://sqs.example/1/Jobs', max_depth: 0}]",
        "ready: [target_health: 'arn:aws:elasticloadbalancing:x']",
        "ready: [bake: {duration: 5m, alarms: [HighErrorRate]}]",
        "ready: [http: 'http://${{ steps.a.outputs.Address }}/']",
    ],
)
def test_sound_keys_pass(project, keys):
    blueprint = project.load(f"steps:\n  a:\n    template: any.yaml\n    {keys}")
    assert blueprint.needs("a") == frozenset()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("steps: {}", "no steps"),
        ("stacks: {a: {}}", "Did you mean 'steps'?"),
        ("steps: {a.b: {template: any.yaml}}", "cannot name"),
        ("steps: {a: {templte: any.yaml, parameters: {Value: x}}}", "Did you mean 'template'?"),
        ("steps: {a: {template: }}", "It is empty"),
        ("steps: {a: {template: any.yml}}", "Did you mean 'any.yaml'?"),
        ("steps: {a: {parameters: {Value: x}}}", "has no template"),
        ("steps: {a: {template: required.yaml, parameters: {Subnt: x}}}", "'Subnet'?"),
        ("steps: {a: {template: required.yaml, params: {Subnet: x}}}", "'parameters'?"),
        ("state: my-bucket\nsteps: {a: {}}", "s3://bucket/prefix"),
        ("defaults: {region: x}\nsteps: {a: {}, b: {}}", "yaml:3: 'region'"),
        ("rehearsal: {inputs: {env: x}}\nsteps: {a: {}}", "no input 'env'"),
    ],
)
def test_mistakes_in_the_whole(project, body, words):
    assert words in project.problem(body)


@pytest.mark.parametrize("value", ["hunter2", "{secret: hunter2}"])
def test_a_refused_secret_is_not_echoed(project, value):
    body = f"steps: {{a: {{template: any.yaml, parameters: {{Password: {value}}}}}}}"
    assert "hunter2" not in project.problem(body)


@pytest.mark.parametrize(
    ("resource", "words"),
    [
        ("{Type: AWS::IAM::Role}", "needs CAPABILITY_IAM"),
        ("{Type: AWS::IAM::Role, Properties: {RoleName: x}}", "needs CAPABILITY_NAMED_IAM"),
        ("{Type: X, CreationPolicy: {ResourceSignal: {Timeout: PT13H}}}", "t.yaml:2: The Timeout"),
        ("{Type: AWS::CloudFormation::WaitCondition, Properties: {Timeout: 43201}}", "43200"),
        pytest.param("{Type: X, Metadata: " + "x" * 1_050_000 + "}", "1 MB", id="large"),
    ],
)
def test_what_cloudformation_would_refuse(project, resource, words):
    project.write("t.yaml", f"Resources:\n  A: {resource}\n")
    assert words in project.problem("steps: {a: {template: t.yaml}}")


def test_nothing_is_called_missing_behind_a_macro(project):
    project.write("t.yaml", "Transform: Mine\nResources: {A: {Type: X}}")
    blueprint = project.load("""\
        steps:
          a: {template: t.yaml, ready: [resource: Made]}
          b: {template: any.yaml, parameters: {Value: "${{ steps.a.outputs.Made }}"}}
        """)
    assert blueprint.needs("b") == {"a"}


def test_a_template_given_as_a_blueprint_points_to_init(project):
    with pytest.raises(InputError, match="phasegate init"):
        load("any.yaml")


SOUND = {
    "version": 1,
    "name": "shop",
    "inputs": {"n": {"type": "integer", "default": 1, "choices": [1, 2], "pattern": "."}},
    "defaults": {"tags": {"a": "b"}, "capabilities": ["CAPABILITY_IAM"]},
    "steps": {
        "a": {"template": "any.yaml", "parameters": {"Password": {"secret": "env:X"}}},
        "b": {
            "template": "any.yaml",
            "after": ["a"],
            "parameters": {"Value": ["${{ inputs.n }}", "${{ steps.a.resources.Jobs.Arn }}"]},
            "bootstrap": {"Server": {"configure": "run.sh", "configure_after": ["a.Server"]}},
            "rollout": {"Group": {"batches": [1], "between": [{"bake": 1}]}},
            "ready": [{"command": ["x"]}, {"http": {"url": "http://x", "status": 200}}],
        },
    },
    "rehearsal": {"inputs": {"n": 2}, "schedule": {"cron": "0 6 * * 1"}},
}
ODD = [None, "", "x", [], {}, [None], [[]], {"x": None}, [{}], "${{", "${{ inputs.m }}", "\0"]
ODD += ["${{ steps.a.outputs.Address }}", ["${{ steps.b.outputs.Address }}"], {"Secret": "x"}]


def places(node, keys=()):
    for key, part in node.items() if isinstance(node, dict) else enumerate(node):
        yield (*keys, key)
        if isinstance(part, dict | list):
            yield from places(part, (*keys, key))


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from(list(places(SOUND))), st.sampled_from(ODD), max_size=3))
def test_any_value_in_any_place_loads_or_is_refused_with_a_line(project, changes):
    data = copy.deepcopy(SOUND)
    for keys in sorted(changes, key=len, reverse=True):
        parent = data
        for key in keys[:-1]:
            parent = parent[key]
        parent[keys[-1]] = changes[keys]
    try:
        assert load(project.write("blueprint.json", json.dumps(data, indent=1))).steps
    except InputError as error:
        assert error.problems
        assert all(problem.line for problem in error.problems)


def test_an_empty_script_is_refused(project):
    project.write("empty.sh", " \n")
    body = "steps:\n  a: {template: any.yaml, bootstrap: {Server: {configure: empty.sh}}}\n"
    assert any("empty.sh is empty" in problem.message for problem in project.problems(body))
