"""A fleet that reads its Init from a throttled API fails. With `init: offline` it does not."""

from support.tiers import fleet, moments, write

SCRIPT = """#!/bin/bash
/opt/aws/bin/cfn-init -v --stack ${AWS::StackName} \\
  --resource GroupLaunch --region ${AWS::Region}
/opt/aws/bin/cfn-signal -e $? --stack ${AWS::StackName} --resource Group --region ${AWS::Region}
"""


def fifty(script=SCRIPT):
    template = fleet(
        size=50,
        launch={"UserData": {"Fn::Base64": {"Fn::Sub": script}}},
        attributes={"CreationPolicy": {"ResourceSignal": {"Count": 50}}},
    )
    config = {"files": {"/etc/region": {"content": {"Ref": "AWS::Region"}}}}
    template["Resources"]["GroupLaunch"]["Metadata"] = {
        "AWS::CloudFormation::Init": {"config": config}
    }
    return template


def test_fifty_instances_under_throttling(site):
    behaviour = {"boot": 0.2, "configure": 0, "init_retries": False}
    site.scenario(throttle={"cloudformation": 20}, instances={"default": behaviour})
    offline = {"template": fifty(), "bootstrap": {"Group": {"init": "offline"}}}

    write(site, a=offline)
    site.deployed()
    assert len(moments(site, "a", "signal")) == 50
    assert not [one for one in site.box.calls if one.action == "DescribeStackResource"]

    write(site, b={"template": fifty()})
    assert site.deploy().state == "failed"
    assert "Rate exceeded" in moments(site, "b", "init_failed")[0].detail


def test_a_signal_inside_the_embedded_init_is_heard(site):
    template = fifty(SCRIPT.rpartition("/opt")[0])
    template["Resources"]["Group"]["Properties"]["MinSize"] = "1"
    template["Resources"]["Group"]["CreationPolicy"]["ResourceSignal"]["Count"] = 1
    command = {"Fn::Sub": "cfn-signal -e 0 --stack ${AWS::StackName} --resource Group"}
    config = {
        "commands": {"signal": {"command": command}},
        "services": {"sysvinit": {"cfn-hup": {}}},
    }
    template["Resources"]["GroupLaunch"]["Metadata"]["AWS::CloudFormation::Init"]["config"] = config
    write(site, a={"template": template, "bootstrap": {"Group": {"init": "offline"}}})
    assert "Group uses cfn-hup" in site.plan().steps["a"].warnings[0]
    site.deployed()
