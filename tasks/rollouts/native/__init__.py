"""Standing beside the rolls that CloudFormation makes under an UpdatePolicy."""
