"""`tflower devices`: lists the vulkan backend's devices, and the backends of other packages."""

from __future__ import annotations

from argparse import Namespace

import tflower
from tflower_compiler import pipeline
from tflower_runtime.vulkan.client import NO_DEVICE, current_worker
from tflower_tools import reports


def main(options: Namespace) -> int:
    if not options.json and (outside := pipeline.outside_backends()):
        reports.print_table([("backend", "entry point"), *outside.items()])
        print()
    adapters = current_worker().adapters
    if not adapters:
        raise tflower.UnsupportedError(NO_DEVICE)
    if options.json:
        reports.print_json([a._asdict() | {"features": sorted(a.features)} for a in adapters])
        return reports.SUCCESS
    rows = [(a.number, a.name, a.kind, a.driver, " ".join(sorted(a.features))) for a in adapters]
    reports.print_table([("device", "name", "kind", "driver", "features"), *rows])
    return reports.SUCCESS
