"""Reading and writing YAML and JSON, with line numbers and exact spelling."""
