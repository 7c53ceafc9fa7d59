"""Rolling Auto Scaling groups."""
