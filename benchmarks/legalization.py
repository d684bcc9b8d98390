"""How the time of --xla-legalize-tf grows with the graph.

Usage: tools/python -m benchmarks.legalization [OPS...]
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable

import numpy as np

from tflower_compiler import ir
from tflower_tf.legalize import legalize_tf

WIDTH = 8


def op(name: str, *operands: ir.Value) -> ir.Value:
    return ir.emit(f"tf.{name}", operands, ir.Type(None, operands[0].dtype))


def constant(array: np.ndarray) -> ir.Value:
    return ir.emit("tf.Const", [], ir.Type.of(array), value=array)


def layers(x: ir.Value, count: int) -> ir.Value:
    """Dense layers, of five ops each."""
    generator = np.random.default_rng(0)
    for _ in range(count // 5):
        weights = constant(generator.random((WIDTH, WIDTH), np.float32))
        bias = constant(generator.random(WIDTH, np.float32))
        x = op("Relu", op("BiasAdd", op("MatMul", x, weights), bias))
    return x


def unlocking_chain(x: ir.Value, count: int) -> ir.Value:
    """Each op needs as a constant the axis that the one before it computes.

    Each sums a constant of its own, since the result of an equal op would only be looked up.
    """
    axis = constant(np.array(0, np.int32))
    for number in range(count // 2):
        axis = op("Sum", constant(np.int32([number, -number])), axis)
    return op("Sum", x, axis)


def seconds_to_legalize(graph: Callable[[ir.Value, int], ir.Value], count: int) -> float:
    with ir.Builder().active():
        arguments = [ir.Type([2, WIDTH], np.float32)]
        block = ir.build_block(arguments, lambda x: [graph(x, count)], "func.return")
    module = ir.make_module([ir.make_function("main", block)])
    start = time.process_time()
    legalize_tf(module)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", type=int, default=[2_000, 20_000])
    counts = parser.parse_args().ops
    print(f"{'graph':<16} {'ops':>8} {'CPU seconds':>12} {'µs per op':>10}")
    for graph, count in itertools.product([layers, unlocking_chain], counts):
        seconds = seconds_to_legalize(graph, count)
        print(f"{graph.__name__:<16} {count:>8} {seconds:>12.2f} {seconds / count * 1e6:>10.0f}")


if __name__ == "__main__":
    main()
