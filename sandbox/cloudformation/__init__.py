"""Asynchronous CloudFormation."""
