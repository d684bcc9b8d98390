"""Measures the kernels of the `cpu` backend, and the limits of the machine that runs them."""
