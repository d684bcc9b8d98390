"""The benchmark of language models, and of other files with compressed weights."""
