"""StableHLO: `hlo` builds it, `to_core` says what it means, and `canonicalize` tidies it."""
