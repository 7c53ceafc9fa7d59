"""A secret that an instance would misread is refused in the plan, if the plan can tell."""

import pytest

from phasegate.blueprints.language.loader import load
from phasegate.blueprints.problems import InputError
from phasegate.tasks.iam.policy import permissions
from support.tiers import tier, write

WORD = "planted-7f3a9c"


def prepare(site, content, key="", bootstrap=None, **steps):
    kind = "SecretBinary" if isinstance(content, bytes) else "SecretString"
    site.box.client("secretsmanager").create_secret(Name="db", **{kind: content})
    env = {"WORD": {"secret": f"secretsmanager:db{key}"}}
    write(site, a=tier(env=env, **bootstrap or {}), **steps)


@pytest.mark.parametrize(
    ("content", "key", "said"),
    [
        (WORD.encode(), "", "It is binary"),
        (WORD.encode(), "#word", "It is binary"),
        (WORD, "#word", "not a JSON object"),
        (f'["{WORD}"]', "#0", "not a JSON object"),
        (f'{{"{WORD}": "{WORD}"}}', "#word", "no such key"),
        (f'{{"Word": "{WORD}"}}', "#word", "no such key"),
        (f'{{"word": "{WORD}"}}', "#", "no such key"),
        ('{"word": null}', "#word", "is null"),
        ('{"word": 1.10}', "#word", "spelling would change"),
        (f'{{"word": "{WORD}\\u0000"}}', "#word", "holds a NUL"),
        (f"{WORD}\0", "", "holds a NUL"),
    ],
)
def test_it_is_refused_before_any_change(site, content, key, said):
    prepare(site, content, key)
    with pytest.raises(InputError, match=f"WORD of Server cannot be read .*{said}") as refusal:
        site.deploy()
    assert site.operations() == []
    assert WORD not in f"{refusal.value} {site.said()} {site.plan()}"


@pytest.mark.parametrize("value", ['""', '"None"', "5432", "1.5", "true", '{"a": [1]}'])
def test_a_key_that_arrives_as_it_is_written_is_accepted(site, value):
    prepare(site, f'{{"word": {value}, "other": null}}', "#word")
    site.deployed()


def test_windows_ignores_the_case_of_a_key(site):
    site.write("run.ps1", "exit 0\n")
    prepare(site, '{"Word": "x"}', "#word", {"boot": "run.ps1", "configure": "run.ps1"})
    assert not site.plan().refused


def test_the_deployer_needs_no_right_to_read_it(site):
    prepare(site, WORD.encode())
    site.scenario(faults=[{"kind": "denied", "action": "GetSecretValue"}])
    site.deployed()
    needed = permissions(load(site.path), None, account="*", region="*")
    assert "secretsmanager" not in str(needed.policies)
    assert "goes on if denied" in str(needed.notes)


def test_a_secret_may_be_yet_to_come(site):
    write(site, a=tier(env={"WORD": {"secret": "secretsmanager:db#word"}}))
    site.deployed()


def test_a_key_that_the_deploy_may_add_gets_only_a_warning(site):
    attachment = {"Resources": {"Link": {"Type": "AWS::SecretsManager::SecretTargetAttachment"}}}
    prepare(site, "{}", "#host", db={"template": attachment})
    plan = site.plan()
    assert not plan.refused
    assert "no such key" in str(plan.steps["a"].warnings)
