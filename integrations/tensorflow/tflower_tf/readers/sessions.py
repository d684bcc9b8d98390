"""Programs that run in a session."""
