"""Rewrites of a module that has just been read, for idioms that span several operators."""

from __future__ import annotations

from tflower_compiler import ir
from tflower_tf.lowerings.random_ops import declare_counters
from tflower_tf.lowerings.splices import find_splices
from tflower_tflite.format.reader import RANDOM_OPS
from tflower_tflite.general.odml import declare_caches
from tflower_tflite.general.streams import declare_histories
from tflower_tflite.rewrites import flex, outlining, resources, scatters, tensor_lists


def rewrite(module: ir.Module) -> None:
    flex.decode_flex_ops(module)
    resources.declare_resources(module)
    tensor_lists.update_in_place(module)
    find_splices(module)
    scatters.find_blends(module)
    outlining.outline_list_carriers(module)
    declare_counters(module)
    declare_counters(module, RANDOM_OPS)
    declare_histories(module)
    declare_caches(module)
