"""The deployment hazards in a CloudFormation template, found without AWS."""

# Deprecated: import it from hazards.findings.
from phasegate.blueprints.hazards.findings import Finding as Finding
