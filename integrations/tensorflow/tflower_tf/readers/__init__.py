"""Reads TensorFlow programs into the `tf` dialect."""
