"""Updates that leave old instances running, or take them away, are never made in silence."""

import json

from support import fleets
from support.fleets import NEW, OLD, SIGNALLING, rolling


def warnings(site):
    return " ".join(event.text for event in site.events if event.kind == "warning")


def test_a_group_in_a_nested_stack_is_warned_of(site):
    s3 = site.box.client("s3")
    s3.create_bucket(Bucket=(bucket := f"nested-{site.box.account}"))
    s3.put_object(Bucket=bucket, Key="inner", Body=json.dumps(fleets.template(1)))
    url, image = f"{site.box.url}/{bucket}/inner", {"Image": {"Ref": "Image"}}
    inner = {"Type": "AWS::CloudFormation::Stack"}
    inner["Properties"] = {"TemplateURL": url, "Parameters": image}
    fleets.write(site, {"Parameters": {"Image": {"Type": "String"}}, "Resources": {"Inner": inner}})
    site.deployed()
    assert not site.plan().steps["web"].warnings
    (warning,) = site.plan({"image": NEW}).steps["web"].warnings
    assert "Inner.Group" in warning and "stay on the old version" in warning
    site.deployed({"image": NEW})
    assert fleets.launched(site, NEW) == [] and not warnings(site)
    site.rollback()
    assert "Inner.Group" in warnings(site)


def test_an_image_that_is_known_only_later_is_warned_of(site):
    source = {"Parameters": {"Image": {"Type": "String"}}}
    source["Resources"] = {"Topic": {"Type": "AWS::SNS::Topic"}}
    source["Outputs"] = {"Image": {"Value": {"Ref": "Image"}}}
    steps = {
        "image": {"template": source, "parameters": {"Image": "${{ inputs.image }}"}},
        "web": {
            "template": fleets.template(1),
            "parameters": {"Image": "${{ steps.image.outputs.Image }}"},
        },
    }
    site.blueprint(steps, inputs={"image": {"default": OLD}})
    site.deployed()
    planned = site.plan({"image": NEW}).steps["web"].warnings
    site.deployed({"image": NEW})
    assert fleets.running(site) == [OLD]
    assert "stay on the old version" in " ".join(planned)


def test_new_subnets_make_cloudformation_roll(site):
    def template(subnet):
        policy = rolling(0, 2)
        return fleets.template(2, script=SIGNALLING, policy=policy, VPCZoneIdentifier=[subnet])

    since = fleets.start(site, template("subnet-1"))
    fleets.write(site, template("subnet-2"))
    planned = site.plan().steps["web"].warnings
    site.deployed()
    assert fleets.lowest(site, since) == 0
    assert "drops to 0 of 2" in " ".join(planned)


def test_any_change_to_a_group_with_outdated_instances_makes_cloudformation_roll(site):
    fleets.start(site, fleets.template(2, script=SIGNALLING))
    site.deployed({"image": NEW})
    since = fleets.settled(site)
    fleets.write(site, fleets.template(2, script=SIGNALLING, policy=rolling(0, 2), MaxSize=3), {})
    planned = site.plan({"image": NEW}).steps["web"].warnings
    site.deployed({"image": NEW})
    assert fleets.lowest(site, since) == 0
    assert "drops to 0 of 2" in " ".join(planned)
