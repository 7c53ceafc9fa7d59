import json

import pytest

from phasegate.blueprints.language.values import Late, Reference, fill
from phasegate.blueprints.problems import InputError

INPUTS = """\
inputs:
  env: {default: staging}
  size: {type: integer, default: 2}
  flag: {type: boolean, default: yes}
  zones: {type: list, default: [a, b]}
  items: {default: mine}
  my-name: {default: x}
"""


def body(value):
    return f"""{INPUTS}steps:
  my-db: {{template: any.yaml}}
  a:
    template: any.yaml
    parameters:
      Value: {value}
"""


def parameter(project, value, inputs=None):
    return project.load(body(value), inputs).steps["a"].parameters["Value"]


@pytest.mark.parametrize("text", ["010", "1.10", "Yes", "2012-10-17", "1e3", "${Name}", "a{{b}}"])
def test_values_arrive_as_typed(project, text):
    assert parameter(project, text) == text


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("[010, b, '${{ inputs.env }}']", "010,b,staging"),
        ("${{ inputs.size * 2 }}-${{ inputs.size-1 }}", "4-1"),
        ("${{ inputs.flag }} ${{ inputs.zones }} ${{ inputs.zones.0 }}", "true a,b a"),
        ("${{ inputs.items }}${{ inputs.my-name }}${{ inputs['my-name'].upper() }}", "minexX"),
        ("${{ inputs.zones | map('upper') | join('+') | replace('+', '/') }}", "A/B"),
        ("${{ {'staging':{'n':1}}[inputs.env].n }}", "1"),
        ("${{ '${{' }} ${{ 'steps.a }}' }}", "${{ steps.a }}"),
        ("'{{resolve:ssm:/${{ inputs.env }}/key}}'", "{{resolve:ssm:/staging/key}}"),
    ],
)
def test_expressions(project, written, value):
    found = parameter(project, written)
    assert found == value
    assert not isinstance(found, Late)


@pytest.mark.parametrize("text", ["${{ 1 + 1 }}", "${{ steps.a.outputs.X }}", "{secret: 'env:X'}"])
def test_an_input_is_never_read_again(project, text):
    assert parameter(project, "${{ inputs.env }}", {"env": text}) == text
    late = parameter(project, "${{ inputs.env }}${{ steps.my-db.outputs.Address }}", {"env": text})
    assert late.fill(lambda _: text) == text + text


@pytest.mark.parametrize("step", ["steps.my-db", "steps['my-db']", 'steps["my-db"]'])
def test_a_reference_is_filled_later(project, step):
    late = parameter(project, f"x${{{{ {step}.outputs.Address.split('.')[0] }}}}")
    assert late.references == (Reference("my-db", "outputs", "Address"),)
    assert fill(late, lambda _: "10.0.0.1") == "x10"


def test_wait_condition_data_is_read_with_from_json(project):
    late = parameter(project, "${{ (steps['my-db'].resources.Wait.Data | from_json)['id'] }}")
    assert late.fill(lambda _: '{"id": "010"}') == "010"
    for data in ("{}", "not JSON"):
        with pytest.raises(InputError, match=r"blueprint\.yaml:15:"):
            late.fill(lambda _, data=data: data)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("inputs.enw", "Did you mean 'env'?"),
        ("env", "Did you mean 'inputs.env'?"),
        ("inputs.env.nothing", "nothing"),
        ("inputs.env.upper", "a function"),
        ("inputs", "a mapping"),
        ("1 / 0", "division"),
        ("inputs.env | nothing", "No filter"),
        ("inputs.env.__class__", "unsafe"),
        ("'x' * 10**10", "more than"),
        ("9 ** (9 ** 9)", "more than"),
        ("'x'.ljust(10**10)", "over 10,000"),
        ("'x' | center(10**10)", "over 10,000"),
        ("'%9999999999s' % 'x'", "too wide"),
        ("range(10**9) | list", "too big"),
    ],
)
def test_a_bad_expression_is_refused_at_its_line(project, expression, words):
    problem = project.problem(body(f"${{{{ {expression} }}}}"))
    assert "blueprint.yaml:15:" in problem
    assert words in problem


def test_inputs_work_in_typed_fields(project):
    step = project.load(f"""{INPUTS}steps:
  a:
    protect: ${{{{ inputs.flag }}}}
    timeout: ${{{{ inputs.size }}}}m
""").steps["a"]
    assert (step.protect, step.timeout.total_seconds()) == (True, 120)


@pytest.mark.parametrize(
    "keys",
    [
        "stack: X",
        "region: X",
        "timeout: X",
        "protect: X",
        "after: [X]",
        "capabilities: [X]",
        "parameters: {Password: {secret: X}}",
        "ready: [resource: X]",
        "ready: [bake: X]",
        "ready: [http: {url: 'http://x', status: X}]",
    ],
)
def test_a_reference_is_refused_where_the_value_is_needed_early(project, keys):
    keys = keys.replace("X", "'env:${{ steps.b.outputs.Address }}'")
    body = f"steps: {{b: {{template: any.yaml}}, a: {{template: any.yaml, {keys}}}}}"
    assert "must be known before the run starts" in project.problem(body)


J2 = f"{INPUTS}steps: {{a: {{template: t.yaml.j2}}}}"


def test_a_jinja_template_lets_other_braces_through(project):
    project.write("part.j2", "{% macro queue() %}{Type: AWS::SQS::Queue}{% endmacro %}")
    project.write(
        "t.yaml.j2",
        """\
        {% from "part.j2" import queue %}
        Resources:
        {% for zone in inputs.zones %}
          Queue{{ zone }}: {{ queue() }}
        {% endfor %}
        Metadata:
          - '{{resolve:ssm:/{{ inputs.env }}/key}}'
          - ${Name} ${#x} ${Queue{{ inputs.zones[0] }}} ${{{ inputs.env }}} ${{ inputs.flag }}
          - {% raw %}${{ x }}{% endraw %}
        """,
    )
    template = project.load(J2).templates["a"]
    assert list(template.resources) == ["Queuea", "Queueb"]
    assert template.data["Metadata"] == [
        "{{resolve:ssm:/staging/key}}",
        "${Name} ${#x} ${Queuea} ${staging} true",
        "${{ x }}",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{{ inputs.enw }}", "Did you mean 'env'?"),
        ("{% if %}", "{% raw %}"),
        ("{% include '../other' %}", "outside"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "operat"),
        ("{% macro m(x) %}{{ m(x ~ x) }}{% endmacro %}{{ m('x') }}", "more than"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deeply"),
    ],
)
def test_a_bad_jinja_template_is_refused_at_its_line(project, text, words):
    project.write("t.yaml.j2", f"Resources:\n{text}\n")
    problem = project.problem(J2)
    assert "t.yaml.j2:2:" in problem
    assert words in problem


def test_an_input_cannot_add_a_resource_to_a_jinja_template(project):
    given = {"env": "x\n  Extra: {Type: AWS::SQS::Queue}"}
    template = "Resources:\n  A:\n    Type: X\n    Metadata: {{ inputs.env }}\n"
    project.write("t.yaml.j2", template)
    assert "changes the template's structure" in project.problem(J2, given)
    project.write("t.yaml.j2", template.replace("env", "env | tojson"))
    resources = project.load(J2, given).templates["a"].resources
    assert resources == {"A": {"Type": "X", "Metadata": given["env"]}}


def test_inputs_can_be_stored_and_given_again(project):
    first = project.load(body("x"), {"size": "3", "zones": "c, d", "flag": "off"}).inputs
    assert (first["size"], first["zones"], first["flag"]) == (3, ["c", "d"], False)
    assert project.load(body("x"), json.loads(json.dumps(first))).inputs == first
