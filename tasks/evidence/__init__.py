"""Finding out why an instance failed, before it is gone, and keeping it to be looked at."""
