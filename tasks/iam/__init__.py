"""The IAM policies that the engine's own calls need. Nothing here calls AWS."""
