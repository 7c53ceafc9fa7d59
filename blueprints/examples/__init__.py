"""Blueprints that ship with phasegate."""
