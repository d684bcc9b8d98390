"""A race of each family of ops against its framework."""
