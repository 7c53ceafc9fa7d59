"""Generates the UserData, IAM resources and signal waits for a step's `bootstrap` entries."""
