"""phasegate beside Sceptre, as whole commands against the sandbox: `make bench`."""
