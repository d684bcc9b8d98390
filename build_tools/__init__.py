"""Set-up scripts, Bazel macros and the checks that cover the whole repository."""
