"""Releases that let booted instances configure."""
