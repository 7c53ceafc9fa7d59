"""Gates. Each kind has one module: its keys, what it reads and how it judges."""
