"""A local stand-in for AWS, with the delays and failures that staged deployments meet."""

from phasegate.sandbox.records import Call, Moment, StandIn
from phasegate.sandbox.scenario import Scenario, load_scenario
from phasegate.sandbox.server import Sandbox

__all__ = ["Call", "Moment", "Sandbox", "Scenario", "StandIn", "load_scenario"]
