"""`notify`, against a webhook on loopback."""

import pytest

from phasegate.blueprints.problems import InputError
from support import fleets
from support.fleets import BAD
from support.servers import free_port
from support.stacks import value
from support.webhook import TOKEN, webhook

HOOK = {"url": {"secret": "env:HOOK"}}


def all_that_is_kept(site):
    return site.said() + "".join(path.read_text() for path in site.home.rglob("*.json"))


def test_a_failure_is_sent_once_with_its_environment_inputs_cause_and_link(site, monkeypatch):
    site.scenario(**fleets.scenario(bad={"fail": "boot", "console": "no space left"}))
    top = {"notify": [HOOK], "environments": {"prod": {}}, "on_failure": "rollback"}
    with webhook() as (url, received):
        monkeypatch.setenv("HOOK", url)
        fleets.start(site, fleets.template(1), {"signal": True}, step={"stack": "app-web"}, **top)
        assert received == []
        record = site.deploy({"image": BAD})
    (sent,) = received
    assert (sent["title"], sent["type"]) == ("Deploy of app (prod) rolled back", "failure")
    instance = fleets.launched(site, BAD)[0]
    for part in ("Environment: prod", f"image={BAD}", instance, "no space left", record.id):
        assert part in sent["message"]
    assert "Link: https://us-east-1.console.aws.amazon.com/" in sent["message"]
    assert TOKEN not in all_that_is_kept(site)


def test_each_entry_gets_the_events_that_it_names_for_any_command(site):
    with webhook() as (url, received):
        site.box.client("ssm").put_parameter(Name="/hook", Value=url, Type="SecureString")
        notify = [{"url": {"secret": "ssm:/hook"}, "events": ["started", "succeeded"]}]
        site.blueprint({"a": value("1")}, notify=notify)
        site.deployed()
        site.destroy()
        site.deployed(sandboxed=True)
    assert [one["title"] for one in received] == [
        f"{command} of app {what}"
        for command in ("Deploy", "Destroy")
        for what in ("started", "succeeded")
    ]
    assert "Skipped in the sandbox: notifications" in site.said()


@pytest.mark.parametrize("trouble", ["refuses", "is dead", "is no URL", "is not set"])
def test_an_endpoint_in_trouble_only_warns(site, monkeypatch, caplog, trouble):
    site.blueprint({"a": value("1")}, notify=[HOOK | {"events": ["succeeded"]}])
    with webhook(status=500) as (url, _):
        dead = f"json://127.0.0.1:{free_port()}/{TOKEN}"
        if chosen := {"refuses": url, "is dead": dead, "is no URL": f"nope://{TOKEN}"}.get(trouble):
            monkeypatch.setenv("HOOK", chosen)
        site.deployed()
    (warning,) = (one.text for one in site.status().last_run.remarks if one.kind == "warning")
    assert "env:HOOK" in warning
    assert TOKEN not in all_that_is_kept(site) + caplog.text


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"url": f"slack://{TOKEN}"}, "cannot stand in the blueprint"),
        (HOOK | {"events": ["faild"]}, "Did you mean 'failed'"),
        ({"events": ["failed"]}, "url"),
    ],
)
def test_a_bad_entry_is_refused_without_quoting_its_url(site, entry, said):
    site.blueprint({"a": value("1")}, notify=[entry])
    with pytest.raises(InputError, match=said) as refusal:
        site.plan()
    assert TOKEN not in str(refusal.value)
