"""The outline of each command.

They are not in `flows/` itself: a module `flows.deploy` would hide the public flow of that name.
"""
