"""Deployment hazards in templates."""
