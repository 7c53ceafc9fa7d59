"""One run of a command, and each step's part in it."""
