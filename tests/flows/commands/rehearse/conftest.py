import pytest

from phasegate.blueprints.rehearsal.loader import load_with_rehearsal_inputs
from phasegate.flows.commands.rehearse import rehearse, sweep
from phasegate.runtime.threads import in_background
from support.site import Site
from support.virtual_site import VirtualSite


class Stage(Site):
    """A Site that can rehearse."""

    def rehearse(self, inputs=None, **choices):
        blueprint = load_with_rehearsal_inputs(self.path, inputs)
        return rehearse(blueprint, self.options(**choices))

    def start_rehearsal(self, **choices):
        return in_background("rehearsal", lambda: self.rehearse(**choices))

    def sweep(self, **choices):
        return sweep(load_with_rehearsal_inputs(self.path), self.options(**choices))

    def stacks(self, region="us-east-1", account=None):
        listed = self.box.client("cloudformation", region, account).describe_stacks()["Stacks"]
        return {stack["StackName"]: stack for stack in listed}

    def stored(self, region="us-east-1"):
        """All of SSM, which holds both the test stacks' resources and gate data."""
        ssm = self.box.client("ssm", region)
        pages = ssm.get_paginator("describe_parameters").paginate()
        names = [one["Name"] for page in pages for one in page["Parameters"]]
        return {name: ssm.get_parameter(Name=name)["Parameter"]["Value"] for name in names}


class VirtualStage(Stage, VirtualSite):
    """A Stage in virtual time."""


@pytest.fixture
def stage(tmp_path, request):
    """In virtual time, unless the test is marked `real_time`."""
    is_real = request.node.get_closest_marker("real_time")
    with (Stage if is_real else VirtualStage)(tmp_path) as stage:
        yield stage


@pytest.fixture
def new_stage(tmp_path):
    return lambda name, **scenario: VirtualStage(tmp_path / name, **scenario)
