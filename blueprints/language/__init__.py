"""A blueprint: its model, its values and expressions, and how it is loaded."""
