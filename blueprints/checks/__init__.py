"""What `validate` checks in a loaded blueprint."""
