"""Migrating queue policies."""
