"""The levels from StableHLO and TOSA down to native code, and the passes between them."""
