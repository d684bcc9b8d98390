"""TOSA 1.0: a builder, the lowering to `core`, a folder and the export."""
