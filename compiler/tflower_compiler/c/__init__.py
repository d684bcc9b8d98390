"""Packages a function of the `cpu` backend for C: one header and one object file."""
