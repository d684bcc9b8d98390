"""Runs compute shaders on a Vulkan device, which lives in a worker process.

TensorFlow and Mesa's drivers each bring an LLVM, and crash when they share a process. So only
the worker process imports `worker`, `calls`, `plans`, `pieces`, `workspace`, `variables`, `device`
and `c_interface`, which bring in wgpu.
"""
