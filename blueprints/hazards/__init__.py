"""The deployment hazards in a CloudFormation template, found without AWS."""
