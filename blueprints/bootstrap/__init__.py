"""Generated bootstrap."""
