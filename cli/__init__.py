"""Commands and the terminal display."""
