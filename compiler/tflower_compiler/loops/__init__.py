"""The `loops` level: kernels as loop nests with explicit vectors, over buffers in one arena."""
