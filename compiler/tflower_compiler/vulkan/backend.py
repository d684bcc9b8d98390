"""A Vulkan device that functions are compiled for."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_compiler.ir.weights import Weight, page_out_sources
from tflower_compiler.vulkan import passes
from tflower_compiler.vulkan.codegen import device_program
from tflower_compiler.vulkan.targets import Target
from tflower_runtime.vulkan.arrays import DeviceValue
from tflower_runtime.vulkan.client import OutOfDeviceMemory, choose_adapter, current_worker
from tflower_runtime.vulkan.executable import ModuleMemory, VulkanExecutable


class Device:
    """Compiles for one adapter. Its functions share their weights and working memory.

    `target` starts as all that it allows, and may be replaced by less.
    """

    optimize = staticmethod(passes.optimize)

    def __init__(self, name: int | str | None = None) -> None:
        self._adapter = choose_adapter(current_worker().adapters, name)
        self.target = Target.of(self._adapter)
        self._memory: ModuleMemory | None = None

    def schedule(self, module: ir.Module) -> ir.Module:
        return passes.schedule(module, self.target)

    def load(self, module: ir.Module, function: ir.Function) -> VulkanExecutable:
        program, signature, weights = device_program(module, function, self.target)
        # A forked child has another worker, and so has a process whose worker died.
        if self._memory is None or self._memory.worker is not current_worker():
            self._memory = ModuleMemory(current_worker(), self._adapter.number)
        memory = self._memory
        added: dict[str, DeviceValue] = {}
        try:
            values = {buffer: _on_device(x, memory, added) for buffer, x in weights.items()}
            executable = VulkanExecutable(memory, program, signature, values)
        except OutOfDeviceMemory:
            # The traceback would hold them for as long as the user holds the error.
            memory.worker.free(added.values())
            raise
        memory.weights.update(added)
        return executable


def _on_device(weight: Weight, memory: ModuleMemory, added: dict[str, DeviceValue]) -> DeviceValue:
    """Each weight has one buffer in a program."""
    if (value := memory.weights.get(weight.name)) is None:
        value = added[weight.name] = memory.upload(weight.contents())
        page_out_sources(weight)
    return value
