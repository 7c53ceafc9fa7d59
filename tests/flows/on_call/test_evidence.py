"""Why an instance failed, and keeping it to be looked at."""

import json
import re

import pytest

from phasegate.blueprints.problems import InputError
from phasegate.reports.html import report_html
from phasegate.reports.markdown import run_markdown
from phasegate.reports.report import build_report
from phasegate.reports.text import summary_lines
from phasegate.simulator.interruptions import Interruption
from phasegate.tasks.control.waits import Stop
from phasegate.tasks.evidence import console
from support import fleets, tiers
from support.fleets import BAD, NEW, OLD
from support.plans import resource
from support.site import eventually
from support.virtual_site import VirtualSite

WORDS = "app: cannot reach db.internal:5432"
SIGNALLED = {"signal": True, "timeout": 60}
CAUSES = {
    "boot": "signalled FAILURE",
    "configure": "signalled FAILURE",
    "health": "Health checks failed",
    "silent": "has not signalled",
}


def failing(how, said=WORDS, **more):
    return fleets.scenario(bad={"fail": how, "console": f"starting\n{said}"}) | more


def last_screen(record):
    return "\n".join(line.plain for line in summary_lines(record))


def still_running(site):
    """The instances of the bad image that EC2 has not terminated."""
    gone = {moment.physical_id for moment in fleets.moments(site, "terminated")}
    return [one for one in fleets.launched(site, BAD) if one not in gone]


def assert_led_by(record, instance, cause):
    lead, _, rest = record.message.partition("\n")
    assert instance in lead and cause in lead, record.message
    assert f"  | {WORDS}\n" in rest and "cloud-init" not in rest and "login:" not in rest
    assert record.message in last_screen(record)


@pytest.mark.parametrize("how", CAUSES)
@pytest.mark.parametrize("policy", [None, fleets.rolling(1, 1)], ids=["batches", "CloudFormation"])
def test_a_failed_roll_leads_with_the_instance_its_cause_and_its_words(site, how, policy):
    site.scenario(**failing(how))
    fleets.start(site, fleets.template(2, policy=policy), SIGNALLED)
    record = site.deploy({"image": BAD})
    instance = fleets.launched(site, BAD)[0]
    assert_led_by(record, instance, CAUSES[how])
    assert not still_running(site)
    (evidence,) = record.steps[0].evidence
    assert instance in evidence.activity and "sandbox login:" in evidence.console
    for report in (report_html(build_report(record)), run_markdown(record)):
        assert WORDS in report and "sandbox login:" in report


@pytest.mark.parametrize("where", ["batch", "update", "create"])
def test_a_failed_launch_is_told_by_its_scaling_activity(site, where):
    site.scenario(**failing("launch"))
    group = fleets.template(2, policy=None if where == "batch" else fleets.rolling(1, 1, "PT1M"))
    group["Resources"]["Group"]["CreationPolicy"] = {"ResourceSignal": {"Timeout": "PT1M"}}
    if where == "batch":
        del group["Resources"]["Group"]["CreationPolicy"]
    (fleets.write if where == "create" else fleets.start)(site, group, SIGNALLED)
    lead = site.deploy({"image": BAD}).message.partition("\n")[0]
    assert lead.startswith(f"web: Group could not launch an instance: The image id '[{BAD}]'")


@pytest.mark.parametrize("how", CAUSES)
@pytest.mark.parametrize("creates", [True, False], ids=["create", "update"])
def test_it_is_collected_where_cloudformation_alone_waits_for_signals(site, how, creates):
    site.scenario(**failing(how))
    script = fleets.SIGNALLING_WHEN_HEALTHY
    group = fleets.template(1, script=script, policy=fleets.rolling(0, 1))
    group["Resources"]["Group"]["CreationPolicy"] = {"ResourceSignal": {"Timeout": "PT5M"}}
    (fleets.write if creates else fleets.start)(site, group)
    record = site.deploy({"image": BAD})
    cause = "has not signalled" if how == "health" else CAUSES[how]
    assert_led_by(record, fleets.launched(site, BAD)[0], cause)


def test_a_health_gate_that_times_out_names_the_instance(site):
    site.scenario(**failing("health"))
    gate = {"target_health": {"group": "Targets", "timeout": 30}}
    fleets.write(site, fleets.template(1), step={"ready": [gate]})
    record = site.deploy({"image": BAD})
    assert_led_by(record, f"{fleets.launched(site, BAD)[0]} of Group", CAUSES["health"])


def test_without_nitro_the_output_is_read_once_the_instance_has_gone(site):
    site.scenario(**failing("boot"))
    group = fleets.template(1)
    group["Resources"]["Launch"]["Properties"]["LaunchTemplateData"]["InstanceType"] = "t2.micro"
    fleets.start(site, group, SIGNALLED)
    assert_led_by(site.deploy({"image": BAD}), fleets.launched(site, BAD)[0], "FAILURE")


@pytest.mark.parametrize(
    "trouble",
    [
        {"faults": [{"kind": "denied", "action": "GetConsoleOutput"}]},
        {"faults": [{"kind": "drop", "action": "GetConsoleOutput"}]},
        {"throttle": {"ec2": 0.2}},
    ],
    ids=["denied", "no answer", "throttled"],
)
def test_trouble_with_collecting_does_not_hold_up_the_way_back(site, trouble):
    fleets.start(site, fleets.template(2), SIGNALLED)
    site.scenario(**failing("boot", **trouble))
    record = site.deploy({"image": BAD})
    assert "back on the old version" in record.message and fleets.running(site) == [OLD] * 2
    assert "could not be read" in " ".join(record.steps[0].evidence[0].gaps)
    first_read = site.calls("GetConsoleOutput")[0].time
    assert fleets.moments(site, "terminating")[0].time - first_read < 10


def test_secrets_in_the_console_reach_no_record(site, monkeypatch):
    monkeypatch.setenv("KEY", "line-one-of-key\nline-two-of-key")
    leaks = ["line-one-of-key", "line-two-of-key", "fetched-by-script", "pw-in-a-url"]
    said = f"+ echo {leaks[0]}\n{leaks[1]}\n+ DB_PASSWORD={leaks[2]}\npsql://app:{leaks[3]}@db"
    site.scenario(**failing("boot", said))
    group = fleets.template(1)
    group["Parameters"]["Key"] = {"Type": "String", "NoEcho": True}
    parameters = {"Image": "${{ inputs.image }}", "Key": {"secret": "env:KEY"}}
    fleets.start(site, group, SIGNALLED, step={"parameters": parameters})
    record = site.deploy({"image": BAD})
    raw = site.box.client("ec2").get_console_output(InstanceId=fleets.launched(site, BAD)[0])
    stored = "".join(path.read_text() for path in site.home.rglob("*.json"))
    assert "DB_PASSWORD=****" in record.message
    for leak in leaks:
        assert leak in raw["Output"] and leak not in stored + site.said()


@pytest.mark.parametrize("may_read", [True, False])
def test_a_secret_that_only_the_instance_needs_is_masked_or_the_output_left_out(site, may_read):
    secret = "only-for-instances"
    site.box.client("ssm").put_parameter(Name="/word", Value=secret, Type="SecureString")
    instances = {"default": {"boot": 1, "fail": "configure", "console": f"+ login {secret}"}}
    site.write("run.sh", "true\n")
    site.blueprint({"a": tiers.tier(step=tiers.IAM, env={"WORD": {"secret": "ssm:/word"}})})
    site.scenario(instances=instances)
    deploying = site.start_deploy()
    fleets.eventually(lambda: fleets.moments(site, "configuring"))
    if not may_read:
        site.scenario(instances=instances, faults=[{"kind": "denied", "action": "GetParameter"}])
    record = deploying.result()
    assert "signalled FAILURE: configure exited with 1." in record.message
    assert ("+ login ****" if may_read else "cannot read and so cannot mask") in record.message
    assert secret not in record.model_dump_json()


@pytest.mark.parametrize(
    ("output", "script"),
    [
        (
            "[ 9.1] cloud-init[7]: one\r\n\x1b[0;32mother\x1b[0m\r\nphasegate: FAILURE x\r\n",
            ["one"],
        ),
        (
            "EC2Launch: ready\r\nphasegate: ssm: denied\r\nphasegate: FAILURE x",
            ["phasegate: ssm: denied"],
        ),
        (
            "[  OK  ] Started x\n[ 2.0] Kernel panic - not syncing\n",
            ["[ 2.0] Kernel panic - not syncing"],
        ),
        ("", []),
    ],
)
def test_a_scripts_last_lines_are_found_among_the_noise(output, script):
    assert console.script_lines(console.lines_of(console.without_colours(output))) == script


def fail_and_keep(site, rollout=None, how="boot", **trouble):
    rollout = SIGNALLED | {"batches": [2], "keep_failed": 1} | (rollout or {})
    site.scenario(**failing(how))
    since = fleets.start(site, fleets.template(3), rollout)
    site.scenario(**failing(how, **trouble))
    return site.deploy({"image": BAD}), since


@pytest.mark.parametrize("how", ["boot", "health", "silent"])
@pytest.mark.parametrize("spare", [0, 2], ids=["surge", "max_unavailable"])
def test_a_kept_instance_runs_out_of_service_until_the_next_deploy(site, how, spare):
    record, since = fail_and_keep(site, {"max_unavailable": spare} if spare else {}, how)
    (kept,) = still_running(site)
    assert f"Left running, out of service, until the next deploy: {kept}" in record.message
    assert (fleets.running(site), fleets.settings(site)) == ([OLD] * 3, (3, 3, 3, []))
    assert fleets.lowest(site, since) >= 3 - spare
    targets = site.box.client("elbv2").describe_target_health(
        TargetGroupArn=site.physical_id("web", "Targets")
    )
    assert kept not in json.dumps(targets)

    assert site.rollback().state == "rolled_back"
    site.lose_state()
    assert site.status().steps[0].kept_instances == still_running(site) == [kept]
    assert f"Terminate {kept}" in site.plan().steps["web"].phases[0]
    site.deployed({"image": NEW})
    assert not still_running(site) and not site.status().steps[0].kept_instances


def test_a_destroy_ends_it_even_if_the_key_has_gone(site):
    fail_and_keep(site)
    assert still_running(site)
    fleets.write(site, fleets.template(3), SIGNALLED)
    assert site.destroy().state == "succeeded"
    assert not still_running(site)


def test_an_instance_whose_tag_was_copied_or_removed_is_spared(site):
    fail_and_keep(site)
    ec2, (kept,), serving = site.box.client("ec2"), still_running(site), fleets.images(site)
    (tag,) = ec2.describe_tags(Filters=[{"Name": "key", "Values": ["phasegate:kept"]}])["Tags"]
    ec2.create_tags(Resources=list(serving), Tags=[{"Key": tag["Key"], "Value": tag["Value"]}])
    ec2.delete_tags(Resources=[kept], Tags=[{"Key": tag["Key"]}])
    site.deployed()
    assert (still_running(site), fleets.images(site)) == ([kept], serving)


@pytest.mark.parametrize(("kind", "kept"), [("denied", 0), ("drop", 0), ("lost_reply", 1)])
def test_trouble_with_keeping_costs_no_capacity(site, kind, kept):
    record, since = fail_and_keep(site, faults=[{"kind": kind, "action": "DetachInstances"}])
    assert len(still_running(site)) == kept == record.message.count("Left running")
    assert (fleets.lowest(site, since), fleets.settings(site)) == (3, (3, 3, 3, []))


@pytest.mark.parametrize("count", range(5, 9))
def test_a_kill_around_the_keeping_leaves_nothing_that_the_next_deploy_misses(tmp_path, count):
    with VirtualSite(tmp_path, **failing("boot")) as site:
        since = fleets.start(site, fleets.template(2), SIGNALLED | {"keep_failed": 1})
        assert site.interrupt(Interruption("kill", "after", "change", count), inputs={"image": BAD})
        site.deployed({"image": NEW})
        site.deployed({"image": NEW})
        assert not still_running(site)
        assert (fleets.lowest(site, since), fleets.settings(site)) == (2, (2, 2, 2, []))


def test_every_kept_instance_is_named(site):
    site.scenario(**failing("health"))
    fleets.start(site, fleets.template(6), SIGNALLED | {"batches": [5], "keep_failed": 5})
    (named,) = re.findall("Left running.*: (.*)[.]", site.deploy({"image": BAD}).message)
    assert (
        sorted(named.split(", ")) == sorted(still_running(site)) and len(still_running(site)) == 5
    )


@pytest.mark.parametrize("where", ["given", "default", "a field", "nested", "passed to nested"])
def test_a_secret_reaches_no_record_by_any_way_into_the_script(site, where):
    word, reference = "s3cr3t-hunter2", "{{resolve:secretsmanager:db}}"
    stored = json.dumps({"user": "app", "word": word}) if where == "a field" else word
    site.box.client("secretsmanager").create_secret(Name="db", SecretString=stored)
    site.scenario(**failing("boot", f"+ mysql -p{word}"))
    template = fleets.template(1, script=fleets.TAGGING + "mysql -p${Key}\n")
    template["Parameters"]["Key"] = {"Type": "String", "NoEcho": where == "a field"}
    if where in ("default", "nested"):
        template["Parameters"]["Key"]["Default"] = reference
    given = {"given": {"Key": reference}, "a field": {"Key": {"secret": "secretsmanager:db"}}}
    step = {"parameters": {"Image": "${{ inputs.image }}", **given.get(where, {})}}
    if "nested" in where:
        site.write("inner.yaml", template)
        passed = {"Image": {"Ref": "Image"}} | ({} if where == "nested" else {"Key": reference})
        inner = resource("CloudFormation::Stack", TemplateURL="inner.yaml", Parameters=passed)
        template = {"Parameters": {"Image": {"Type": "String"}}, "Resources": {"Fleet": inner}}
        step["rollout"] = {"Fleet.Group": SIGNALLED}
    fleets.write(site, template, SIGNALLED, step=step)
    site.deployed()
    assert "signalled FAILURE" in site.deploy({"image": BAD}).message
    assert not any(word in path.read_text() for path in site.home.rglob("*.json"))


def test_what_a_gate_or_an_action_prints_is_masked_as_a_console_is(site):
    command = ["sh", "-c", "printf 'postgres://app:%s@db' fetched$((1+1))"]
    site.blueprint({"a": {"run": [{"command": command}], "ready": [{"command": command}]}})
    outputs = [span.output for span in site.deployed().steps[0].spans]
    assert len(outputs) == 2 and all("postgres://app:****@db" in one for one in outputs)


def test_a_stop_on_the_way_back_and_the_resumed_run_both_give_the_cause(site):
    fleets.start(site, fleets.template(2), SIGNALLED)
    site.scenario(**failing("boot", resource_time=20))
    deploy = site.start_deploy({"image": BAD}, stop=(stop := Stop()))
    eventually(lambda: "Going back" in site.said(), 900)
    stop.cancel("Cancelled.")
    for record in (deploy.result(), site.deploy({"image": BAD})):
        assert_led_by(record, fleets.launched(site, BAD)[0], "signalled FAILURE")


def test_keep_failed_is_refused_where_cloudformation_rolls(site):
    fleets.write(site, fleets.template(2, policy=fleets.rolling(1, 1)), {"keep_failed": 1})
    with pytest.raises(InputError, match=r"'keep_failed' would have no effect.*take_over"):
        site.plan()
