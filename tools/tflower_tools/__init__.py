"""The `tflower` command."""
