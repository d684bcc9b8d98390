"""Backends from other packages, which get StableHLO or TOSA text. See docs/backends.md."""
