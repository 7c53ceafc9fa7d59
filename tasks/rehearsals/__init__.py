"""Planning a rehearsal, and finding and deleting its copies."""
