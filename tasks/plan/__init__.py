"""Working out what a command would do. It leaves nothing changed."""
