"""TOSA 1.0: a builder, the lowering to `core`, a folder, the way from StableHLO and the export."""
