"""Files as people save and type them."""

import json

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.blueprints.syntax.documents import parse
from phasegate.blueprints.syntax.files import MAX_BYTES, read_script, read_text

TEXT = "name: Größe 🙂\r\nnext: a\r\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_encodings(tmp_path, encoding):
    path = tmp_path / "a file.template"
    path.write_bytes(TEXT.encode(encoding))
    assert read_text(path) == TEXT
    assert read_script(path) == "name: Größe 🙂\nnext: a\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param("a: 1\nb: ö".encode("cp1252"), r":2: .*Windows-1252", id="cp1252"),
        pytest.param(b"a: 1\n" + "b: 2".encode("utf-16-le"), ":2: .*mixes", id="appended"),
        pytest.param("a: 1".encode("utf-16")[:-1], "UTF-16", id="cut short"),
        pytest.param(b" " * (MAX_BYTES + 1), "larger than 8 MB", id="large"),
    ],
)
def test_unreadable_files_name_the_cause(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path / "a")


def test_scalars_stay_as_typed():
    typed = ["010", "1.10", "Yes", "true", "2012-10-17", "1e3", "12:30", "NULL"]
    assert parse(f"[{', '.join(typed)}, ~, null, 'null']", "a").data == [*typed, None, None, "null"]
    assert parse('{"a": 1.10, "b": true, "c": null}', "a").data == {
        "a": "1.10",
        "b": "true",
        "c": None,
    }


def test_a_tag_is_not_dropped():
    assert parse("a: !Ref B\nb: !!str ~", "a").data == {"a": {"Ref": "B"}, "b": "~"}


def test_merges_yield_to_own_keys_and_share_nothing():
    document = parse("a: &a {x: [1], y: 1}\nb: &b {x: 2, z: 2}\nc:\n  y: 3\n  <<: [*a, *b]", "a")
    assert document.data["c"] == {"x": ["1"], "y": "3", "z": "2"}
    assert document.data["c"]["x"] is not document.data["a"]["x"]
    assert (document.duplicates, document.has_aliases) == ([], True)


@pytest.mark.parametrize("text", ["a: 1\nb: 2\na: 3", '{"a": 1,\n"b": 2,\n"a": 3}'])
def test_duplicates_are_listed(text):
    [problem] = parse(text, "a").duplicates
    assert (problem.line, problem.message) == (3, "The key 'a' is already on line 1.")


def test_json_that_yaml_would_refuse_keeps_its_lines():
    data = {"a": ["🙂", {"k" * 2000: "x/y"}]}
    document = parse(json.dumps(data, indent="\t").replace("\n", "\r\n"), "a.template")
    assert document.data == data
    assert [document.line("a"), document.line("a", 0), document.line("a", 1, "no")] == [2, 3, 4]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:\n\tb: 1", ":2: .*tab"),
        ("a: b: c", ":1: .*in quotes"),
        ('a: "C:\\Users"', "single quotes"),
        ("a: *.example.com", "starts with \\*"),
        ("a: {{resolve:ssm:b}}", "in quotes"),
        ("a: [${{ inputs.b }}]", "holds \\${"),
        ("a: !Base64 !Sub b", "Two short tags"),
        ("a: 'b\nc: d\n", ":1: "),
        ("a: 1\n---\nb: 2", ":3: A second"),
        ("a: &a [*a]", "alias"),
        ("a: \x1b", "U\\+001B"),
        ("a:\n  b: 1\n\xa0\xa0c: 2", ":3: .*no-break"),
        ("a:\xa0b\nc: d", ":1: .*no-break"),
        ("a:\xa0b\n\nc: d", ":1: .*no-break"),
        ("```yaml\na: b\n```", "Markdown"),
        ('// note\n{"a": 1}', ":1: .*not valid JSON.*comment"),
        ('{"a": 1,\n}', "not valid JSON"),
        ('{"a": "\\ud83d"}', "half of a pair"),
    ],
)
def test_mistakes_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text, "a")


def test_a_syntax_error_does_not_repeat_the_line():
    with pytest.raises(InputError) as error:
        parse("password: hunter2: x", "a")
    assert "hunter2" not in str(error.value)


def aliases(first, form):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {form.replace('*', f'*a{n}')}\n" for n in range(200)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("a: " + "[" * 200_000, "nest", id="flow"),
        pytest.param("- " * 200_000, "nest", id="block"),
        pytest.param("[" * 200_000 + "]" * 200_000, "nest", id="json"),
        pytest.param(aliases("x", "[*]"), "nest", id="deep aliases"),
        pytest.param(aliases("x", "[*, *, *]"), "aliases expanded", id="wide aliases"),
        pytest.param(aliases("{x: y}", "{<<: [*, *]}"), "aliases expanded", id="merges"),
    ],
)
def test_limits(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text, "a")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_json_lines_are_counted_with_any_line_end(end):
    assert parse(end.join(["{", '"a": 1,', '"b": 2', "}"]), "a.json").line("b") == 3
