"""Old and new values in a plan, and the plan as data."""

import json
import re
import shutil
from typing import get_args

import pytest

from phasegate.tasks.plan.remarks import Code
from support import fleets, plans
from support.paths import ROOT
from support.plans import TEXT, changed, launching, nested, resource, setting, shown, template
from support.stacks import FAILING_GATE, SERVER, value

SSH = template(
    {"Cidr": TEXT},
    Firewall=resource(
        "EC2::SecurityGroup",
        GroupDescription="ssh",
        SecurityGroupIngress=[
            {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "CidrIp": {"Ref": "Cidr"}}
        ],
    ),
)


def ssh(site):
    step = {"template": SSH, "parameters": {"Cidr": "${{ inputs.cidr }}"}}
    site.blueprint({"a": step}, inputs={"cidr": {"default": "10.0.0.0/16"}})
    site.deployed()


def test_opening_ssh_to_the_world_reads_otherwise_than_to_a_network(site):
    ssh(site)
    network, world, fewer = (
        site.plan({"cidr": one}) for one in ("10.0.0.0/8", "0.0.0.0/0", "10.0.1.0/24")
    )
    assert changed(world, "a") == {
        "Firewall.SecurityGroupIngress[0].CidrIp": ("10.0.0.0/16", "0.0.0.0/0")
    }
    assert network.fingerprint != world.fingerprint
    assert "parameter Cidr: 10.0.0.0/16 -> 10.0.0.0/8" in shown(network)
    assert "Wider access\n  a: Firewall (AWS::EC2::SecurityGroup) opens tcp 22 from 0.0.0.0/0" in (
        shown(world)
    )
    assert "Wider access" not in shown(fewer)


def test_outputs_and_tags_have_their_values_too(site):
    site.blueprint({"a": value("1", tags={"team": "red"})})
    site.deployed()
    site.blueprint({"a": value("2", tags={"team": "blue", "tier": "web"})})
    [step] = site.plan().document()["steps"]
    assert step["outputs"] == [{"path": "Value", "before": "1", "after": "2"}]
    assert step["tags"] == [
        {"path": "team", "before": "red", "after": "blue"},
        {"path": "tier", "before": None, "after": "web"},
    ]


@pytest.mark.parametrize("lines", [5, 400], ids=["whole", "truncated by AWS"])
def test_user_data_is_a_decoded_diff(site, lines):
    def write(port):
        script = "".join(f"echo line {n}\n" for n in range(lines)) + f"serve {port}\nexit 0\n"
        site.blueprint({"a": {"template": template(Launch=launching(script))}})

    write(80)
    site.deployed()
    write(8080)
    text = shown(site.plan())
    assert re.search(r"UserData:\n.*\n.*\n +- serve 80\n +\+ serve 8080\n +exit 0", text), text
    assert "line 0" not in text and "Truncated" not in text


def test_a_policy_is_a_diff_and_its_new_grants_are_listed(site):
    def write(*actions):
        statement = {"Effect": "Allow", "Action": actions, "Resource": "arn:aws:s3:::files/*"}
        policy = resource("IAM::ManagedPolicy", PolicyDocument={"Statement": [statement]})
        step = {"template": template(Policy=policy), "capabilities": ["CAPABILITY_IAM"]}
        site.blueprint({"a": step})

    write("s3:GetObject", "s3:ListBucket")
    site.deployed()
    write("s3:GetObject", "s3:DeleteObject")
    text = shown(site.plan())
    assert re.search(r'- +"s3:ListBucket"\n +\+ +"s3:DeleteObject"', text)
    assert "(AWS::IAM::ManagedPolicy) allows s3:DeleteObject on arn:aws:s3:::files/*" in text


def test_values_are_shown_inside_nested_stacks(site):
    def write(cidr):
        middle = template({"Cidr": TEXT}, Inner=nested(site, "inner", SSH, Cidr={"Ref": "Cidr"}))
        site.blueprint(
            {"a": {"template": template(Outer=nested(site, "outer", middle, Cidr=cidr))}}
        )

    write("10.0.0.0/16")
    site.deployed()
    write("0.0.0.0/0")
    plan = site.plan()
    path = "Outer.Inner.Firewall.SecurityGroupIngress[0].CidrIp"
    assert changed(plan, "a")[path] == ("10.0.0.0/16", "0.0.0.0/0")
    assert "Outer.Inner.Firewall (AWS::EC2::SecurityGroup) opens tcp 22" in shown(plan)


def test_a_change_that_the_read_with_values_leaves_out_is_still_listed(site):
    def write(text):
        follower = setting({"Fn::GetAtt": ["First", "Value"]})
        site.blueprint({"a": {"template": template(First=setting(text), Second=follower)}})

    write("1")
    site.deployed()
    write("2")
    assert [one.resource for one in site.plan().steps["a"].changes] == ["First", "Second"]
    site.deployed()
    assert plans.held(site, "a", "Second") == "2"


def test_an_unchanged_stack_takes_one_line(site):
    site.blueprint({"a": value("1"), "b": value("1")})
    site.deployed()
    site.blueprint({"a": value("2"), "b": value("1", ready=[FAILING_GATE])})
    lines = shown(site.plan()).splitlines()
    assert re.fullmatch(r"  b  unchanged .* \(gates: 1\)", lines[-2]), lines


def test_a_roll_and_a_boot_are_data_and_the_fingerprint_is_the_same_anywhere(site, tmp_path):
    site.write("run.sh", "true\n")
    step = {"bootstrap": {"Group": {"boot": "run.sh"}}, "capabilities": ["CAPABILITY_IAM"]}
    fleets.start(site, fleets.template(3, script=None), {"batches": [1, 2]}, step=step)
    here = site.plan({"image": fleets.NEW})
    [planned] = here.document()["steps"]
    assert planned["rolls"] == [
        {"group": "Group", "by": "batches", "instances": 3, "batches": [1, 2], "most_running": 6}
    ]
    assert planned["launches"] == [{"resource": "Group", "after": [], "delayed": False}]
    assert [one["text"] for one in planned["remarks"] if one["code"] == "roll"] == planned["phases"]

    shutil.copytree(site.folder, tmp_path.with_name("elsewhere"), dirs_exist_ok=True)
    site.path = tmp_path.with_name("elsewhere") / "blueprint.yaml"
    assert site.plan({"image": fleets.NEW}, home=tmp_path / "empty").fingerprint == here.fingerprint
    assert site.plan({"image": fleets.BAD}).fingerprint != here.fingerprint


def test_every_code_is_in_the_manual():
    manual = (ROOT / "docs" / "plans.md").read_text()
    assert [code for code in get_args(Code) if f"`{code}`" not in manual] == []


def test_a_value_that_comes_later_is_marked_and_so_is_what_it_may_replace(site):
    def write(image):
        firewall = resource("EC2::SecurityGroup", GroupDescription={"Ref": "Address"})
        reader = template({"Address": TEXT}, Firewall=firewall, Copy=setting({"Ref": "Firewall"}))
        address = {"Address": "${{ steps.a.outputs.Address }}"}
        server = {"template": SERVER, "parameters": {"Image": image}}
        site.blueprint({"a": server, "b": {"template": reader, "parameters": address}})

    write("ami-1")
    site.deployed()
    write("ami-2")
    plan = site.plan()
    fates = {one.resource: (one.action, one.at_worst) for one in plan.steps["b"].changes}
    assert fates == {"Firewall": ("may modify", "replace"), "Copy": ("may modify", None)}
    before = site.outputs("a")["Address"]
    assert changed(plan, "b")["Firewall.GroupDescription"] == (before, "(known later)")
    assert "known later" not in json.dumps(site.parameters("b"))
    assert site.pending_change_sets() == []
