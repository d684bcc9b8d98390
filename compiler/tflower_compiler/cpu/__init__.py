"""The `cpu` backend: targets, weight packing, schedules and LLVM IR."""
