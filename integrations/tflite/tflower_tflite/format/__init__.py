"""The .tflite file format: reading it into the `tfl` dialect, and writing small models."""
