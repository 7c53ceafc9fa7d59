"""The command: paths, formats, exit status, blueprints and --against."""

import json
from pathlib import Path

import pytest
import yaml

from phasegate.blueprints.hazards.findings import RULES
from phasegate.blueprints.problems import InputError
from phasegate.cli import main
from phasegate.cli.commands.check import check
from support.paths import ROOT

GROUP = """\
Parameters:
  Max: {Type: Number, Default: 2}
Resources:
  Web:
    Type: AWS::AutoScaling::AutoScalingGroup
    UpdatePolicy:
      AutoScalingRollingUpdate: {MinInstancesInService: 2, WaitOnResourceSignals: true}
    Properties: {MinSize: 2, MaxSize: !Ref Max, LaunchConfigurationName: elsewhere}
"""
WITH_ROLES = "defaults: {capabilities: [CAPABILITY_IAM]}"
HOST = """\
Description: Größe
Resources:
  Host:
    Type: AWS::EC2::Instance
    Properties:
      ImageId: ami-1
      UserData:
        Fn::Base64: |
          #!/bin/bash
          curl http://169.254.169.254/latest/meta-data/mac
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*paths, **options):
        status = check(*paths, json=True, **options)
        return status, json.loads(capsys.readouterr().out)["findings"]

    return run


def write(name, text, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def blueprint(steps, name="blueprint.yaml"):
    return write(name, f"version: 1\nname: shop\nsteps:\n{steps}")


def policies(*rows, kind="SQS::Queue"):
    """Each row is a logical id, its targets, and any further attributes."""
    key = kind.partition("::")[2] + "s"
    return f"Resources:\n  Q: {{Type: AWS::{kind}}}\n  R: {{Type: AWS::{kind}}}\n" + "".join(
        f"  {name}: {{Type: AWS::{kind}Policy, Properties: {{{key}: [{targets}]}}, {more}}}\n"
        for name, targets, more in rows
    )


def test_text_gives_place_consequence_and_both_remedies(capsys):
    assert check(write("group.yaml", GROUP)) == 1
    head, message, remedy, _, summary = capsys.readouterr().out.splitlines()
    assert head == "group.yaml:7: error: roll-drops-capacity (Web)"
    assert "every rolling update fails" in message
    assert "MaxSize" in remedy and "In a blueprint, `rollout`" in remedy
    assert summary == "1 error in 1 file."


def test_warnings_fail_only_when_strict(run):
    status, [first, _] = run(write("host.yaml", HOST))
    assert list(first) == ["rule", "severity", "file", "line", "resource", "message", "remedy"]
    assert (status, run(Path("host.yaml"), strict=True)[0]) == (0, 1)


def test_sarif_locates_each_result(capsys):
    check(write("my stacks/group.template", GROUP).absolute(), sarif=True)
    [sarif] = json.loads(capsys.readouterr().out)["runs"]
    [result] = sarif["results"]
    assert sarif["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20stacks/group.template"},
        "region": {"startLine": 7},
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_saved_on_windows_gives_the_same_findings(run, encoding):
    expected = run(write("a/host.yaml", HOST).parent)
    assert run(write("a/host.yaml", HOST.replace("\n", "\r\n"), encoding).parent) == expected


def test_a_folder_passes_over_other_files_but_not_broken_templates(capsys):
    write("group.yaml", GROUP)
    write("package.json", '{"version": "1.0.0", // not ours\n}')
    write("pipeline.yml", "version: 1\nsteps: [build]\n")
    write("node_modules/a/group.yaml", GROUP)
    write("broken.yaml", HOST + "\tTags: []\n")
    write("latin.yaml", HOST, "cp1252")
    assert check() == 2
    out, err = capsys.readouterr()
    assert out.endswith("1 error in 1 file. 2 files not checked.\n")
    assert [line.split(" ")[0] for line in err.splitlines()] == ["broken.yaml:11:", "latin.yaml:1:"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.yaml", "no such file"),
        ("empty", "no template"),
        ("other.yaml", "neither"),
        ("a.yaml.j2", "its blueprint"),
    ],
)
def test_a_path_with_nothing_to_check_is_bad_input(capsys, name, cause):
    Path("empty").mkdir()
    write("other.yaml", "a: b")
    write("a.yaml.j2", GROUP)
    assert check(Path(name)) == 2
    assert cause in capsys.readouterr().err


def test_options_that_contradict_are_refused():
    with pytest.raises(InputError, match="--sarif"):
        check(json=True, sarif=True)
    with pytest.raises(InputError, match="one path"):
        check(Path("a"), Path("b"), against=Path("c"))


def test_the_hook_passes_over_other_files(run):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert hook["entry"] == "phasegate check --skip-others"
    assert run(write("other.yaml", "a: b"), skip_others=True) == (0, [])


def test_a_transform_is_owned_up_to(capsys):
    check(write("sam.yaml", "Transform: AWS::Serverless-2016-10-31\n" + policies()))
    assert "sam.yaml: a transform may add resources" in capsys.readouterr().out


def test_a_blueprint_supplies_parameters_and_speaks_for_its_templates(run):
    write("group.yaml", GROUP)
    assert run()[0] == 1
    blueprint(
        "  web: {template: group.yaml, parameters: {Max: '${{ inputs.max }}'}}\n"
        "inputs: {max: {default: 3}}"
    )
    assert run() == (0, [])
    [found] = run(pairs=["max=2"])[1]
    assert (found["file"], found["line"]) == ("group.yaml", 7)


def test_a_rollout_entry_does_not_excuse_a_group_that_cloudformation_rolls(run):
    write("group.yaml", GROUP.replace("MinInstancesInService: 2", "MinInstancesInService: 1"))
    _, findings = run(blueprint("  web: {template: group.yaml, rollout: {Web: {}}}"))
    assert [found["rule"] for found in findings] == ["roll-drops-capacity"]


def test_a_bootstrap_script_is_checked_at_its_own_lines(run):
    write("host.yaml", HOST.partition("      UserData")[0])
    write("boot.sh", "source a\r\ncurl http://169.254.169.254/latest/meta-data/mac\r\n")
    step = "  a: {template: host.yaml, bootstrap: {Host: {boot: boot.sh}}}\n"
    _, found = run(blueprint(step + WITH_ROLES))
    assert [(it["rule"], it["file"], it["line"]) for it in found] == [
        ("bashism-under-sh", "boot.sh", 1),
        ("metadata-without-token", "boot.sh", 2),
    ]


FLEET = """\
Resources:
  Db: {Type: AWS::EC2::Instance, Properties: {ImageId: ami-1}}
  Launch:
    Type: AWS::EC2::LaunchTemplate
    Metadata:
      AWS::CloudFormation::Init: {config: {commands: {a: {command: work}}}}
    Properties:
      LaunchTemplateData:
        ImageId: ami-1
        MetadataOptions: {HttpTokens: required}
        #USER DATA
  Web:
    Type: AWS::AutoScaling::AutoScalingGroup
    UpdatePolicy: {AutoScalingRollingUpdate: {MinInstancesInService: 2}}
    Properties:
      MinSize: 2
      MaxSize: 50
      TargetGroupARNs: [elsewhere]
      LaunchTemplate: {LaunchTemplateId: !Ref Launch, Version: !GetAtt Launch.LatestVersionNumber}
"""


@pytest.mark.parametrize("script", ["work.sh", "work.ps1"])
def test_generated_bootstrap_is_clean(run, script):
    write("fleet.yaml", FLEET)
    write(script, "work\n")
    web = (
        f"{{boot: {script}, configure: {script}, configure_after: [a.Db], init: offline, "
        "wait_for_health: true, env: {KEY: {secret: 'ssm:/key'}}}"
    )
    step = f"  a: {{template: fleet.yaml, bootstrap: {{Db: {{boot: {script}}}, Web: {web}}}}}\n"
    assert run(blueprint(step + WITH_ROLES)) == (0, [])


def test_offline_init_remedies_only_its_own_hazard(run):
    script = '"#!/bin/bash\\ncfn-init --stack ${AWS::StackName} --resource Launch\\n"'
    write("fleet.yaml", FLEET.replace("#USER DATA", f"UserData: {{Fn::Base64: !Sub {script}}}"))
    before = {it["rule"] for it in run(Path("fleet.yaml"))[1]}
    path = blueprint("  a: {template: fleet.yaml, bootstrap: {Web: {init: offline}}}")
    after = {it["rule"] for it in run(path)[1]}
    assert before ^ after == {"init-from-api"} and "bootstrap-not-awaited" in after


@pytest.mark.parametrize(
    ("target", "output", "conflicts"),
    [("!Ref Url", "Q", 1), ("!ImportValue jobs", "R", 1), ("!Ref Url", "R", 0), ("!Ref Q", "Q", 0)],
)
def test_policies_conflict_across_steps(run, target, output, conflicts):
    outputs = "Outputs:\n  Q: {Value: !Ref Q, Export: {Name: jobs}}\n  R: {Value: !Ref R}\n"
    write("a.yaml", policies(("A", "!Ref Q", "")) + outputs)
    write("b.yaml", policies(("B", target, "")) + "Parameters: {Url: {Type: String}}\n")
    _, found = run(
        blueprint(
            "  a: {template: a.yaml}\n"
            f"  b: {{template: b.yaml, parameters: {{Url: '${{{{ steps.a.outputs.{output} }}}}'}}}}"
        )
    )
    assert [(it["rule"], it["file"]) for it in found] == [("policy-conflict", "b.yaml")] * conflicts


BOTH, FIRST = ("A", "!Ref Q, !Ref R", ""), ("A", "!Ref Q", "")
RETAINED = ("A", "!Ref Q, !Ref R", "DeletionPolicy: Retain")


@pytest.mark.parametrize(
    ("old", "new", "severities"),
    [
        pytest.param([FIRST], [("B", "!Ref Q", "")], ["error"], id="renamed"),
        pytest.param([BOTH], [FIRST, ("B", "!Ref R", "")], ["error"], id="split"),
        pytest.param([BOTH], [FIRST, ("B", "!Ref R", "DependsOn: A")], ["warning"], id="ordered"),
        pytest.param(
            [RETAINED], [FIRST, ("B", "!Ref R", "")], ["error"], id="retained, but shrunk"
        ),
        pytest.param([FIRST, ("B", "!Ref Q", "")], [FIRST], ["error"], id="one of two removed"),
        pytest.param([RETAINED], [("B", "!Ref R", "")], [], id="retained"),
        pytest.param([FIRST], [BOTH], [], id="grown"),
        pytest.param([FIRST], [], [], id="removed on purpose"),
    ],
)
def test_policy_moves(run, old, new, severities):
    _, found = run(write("new.yaml", policies(*new)), against=write("old.yaml", policies(*old)))
    assert [(it["rule"], it["severity"]) for it in found] == [
        ("policy-move", severity) for severity in severities
    ]


@pytest.mark.parametrize(("kind", "moves"), [("SQS::Queue", 0), ("SNS::Topic", 1)])
def test_a_blueprint_hands_over_queues_but_not_topics(run, kind, moves):
    for folder, name in (("old", "A"), ("new", "B")):
        write(f"{folder}/a.yaml", policies((name, "!Ref Q", ""), kind=kind))
        blueprint("  a: {template: a.yaml}", f"{folder}/blueprint.yaml")
    assert len(run(Path("new"), against=Path("old"))[1]) == moves


def test_each_rule_has_a_row_in_the_docs():
    page = (ROOT / "docs" / "check.md").read_text()
    assert [rule for rule in RULES if f"\n| `{rule}` |" not in page] == []


def test_what_was_not_checked_is_said(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    child = "{Type: 'AWS::CloudFormation::Stack', Properties: {TemplateURL: 'https://b/c.yaml'}}"
    (tmp_path / "parent.yaml").write_text(f"Resources:\n  Child: {child}\n")
    assert main.run(["check", "parent.yaml"]) == 0
    assert "parent.yaml: the nested stack Child was not checked" in capsys.readouterr().out
    assert main.run(["check", "https://bucket/c.yaml"]) == 2
    assert "https://bucket/c.yaml: This is a URL." in capsys.readouterr().err


def test_an_unknown_key_lists_every_choice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blueprint.yaml").write_text("version: 1\nname: a\nsteps:\n  a: {zzzz: 1}\n")
    assert main.run(["validate"]) == 2
    assert "template, template_bucket, timeout, when." in capsys.readouterr().err
