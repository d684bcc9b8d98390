"""A differential fuzzer: random programs on every backend, against their framework."""
