"""Compiles `core` to WGSL compute shaders for a Vulkan device."""
