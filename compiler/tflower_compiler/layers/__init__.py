"""Optimises one of a model's equal layers, and copies the result for the others."""
