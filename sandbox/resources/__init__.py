"""What creating, updating and deleting each type of resource does."""
