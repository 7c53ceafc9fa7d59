"""The rules of `check`, with a module for each family."""
