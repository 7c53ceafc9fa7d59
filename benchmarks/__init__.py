"""phasegate beside the CDK CLI and Sceptre, as whole commands against the sandbox: `make bench`."""
