"""A module for each command. Each imports the engine late, to keep --help quick."""
