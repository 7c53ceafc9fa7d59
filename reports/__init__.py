"""A run's record as text, Markdown and HTML."""
