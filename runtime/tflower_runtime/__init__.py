"""Loads and runs compiled code. It knows nothing of the compiler or of any framework."""
