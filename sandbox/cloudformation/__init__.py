"""CloudFormation, with the delays, events and rollbacks of the real service."""
