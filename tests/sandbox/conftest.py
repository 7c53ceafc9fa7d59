"""A sandbox, and a plain boto3 driver for it."""

import json
import time

import pytest

from phasegate.sandbox import Sandbox, Scenario

QUICK = {
    "resource_time": 0,
    "change_set_time": 0,
    "instances": {"default": {"boot": 0.04, "configure": 0.01, "healthy_after": 0.02}},
}


class Driver:
    def __init__(self, box):
        self.box = box
        self.cfn = box.client("cloudformation")

    def play(self, **scenario):
        self.box.scenario = Scenario.model_validate(QUICK | scenario)

    def until(self, condition):
        deadline = time.monotonic() + 90
        while not (found := condition()):
            assert time.monotonic() < deadline, self.box.timeline[-5:]
            time.sleep(0.01)
        return found

    def moments(self, **wanted):
        return [m for m in self.box.timeline if all(getattr(m, k) == v for k, v in wanted.items())]

    def settled(self, name="s"):
        def status():
            return self.moments(kind="stack", stack=name)[-1].what

        self.until(lambda: not status().endswith("IN_PROGRESS"))
        return status()

    def request(self, template, name="s", parameters=None, **extra):
        if isinstance(template, dict):
            template = json.dumps(template if "Resources" in template else {"Resources": template})
        given = [{"ParameterKey": k, "ParameterValue": v} for k, v in (parameters or {}).items()]
        body = {"TemplateBody": template} if template else {}
        return {"StackName": name, "Parameters": given, **body, **extra}

    def create(self, template, name="s", wait=True, **extra):
        self.cfn.create_stack(**self.request(template, name, **extra))
        return wait and self.settled(name)

    def update(self, template, name="s", wait=True, **extra):
        self.cfn.update_stack(**self.request(template, name, **extra))
        return wait and self.settled(name)

    def delete(self, name="s", **extra):
        self.cfn.delete_stack(StackName=name, **extra)
        return self.settled(name)

    def plan(self, template, name="s", change_set="c", **extra):
        request = self.request(template, name, **extra)
        arn = self.cfn.create_change_set(ChangeSetName=change_set, **request)["Id"]

        def worked_out():
            described = self.cfn.describe_change_set(ChangeSetName=arn)
            return described["Status"] != "CREATE_IN_PROGRESS" and described

        return self.until(worked_out)

    def physical(self, resource, name="s"):
        found = self.cfn.describe_stack_resource(StackName=name, LogicalResourceId=resource)
        return found["StackResourceDetail"].get("PhysicalResourceId")

    def outputs(self, name="s"):
        stack = self.cfn.describe_stacks(StackName=name)["Stacks"][0]
        return {one["OutputKey"]: one["OutputValue"] for one in stack.get("Outputs", [])}

    def failures(self):
        return [m.detail for m in self.moments(kind="resource") if m.what.endswith("FAILED")]

    def upload(self, key, text):
        s3 = self.box.client("s3")
        s3.create_bucket(Bucket="templates")
        s3.put_object(Bucket="templates", Key=key, Body=text.encode())
        return f"https://templates.s3.us-east-1.amazonaws.com/{key}"


@pytest.fixture
def aws():
    with Sandbox(Scenario.model_validate(QUICK)) as box:
        yield Driver(box)
