"""Shaders read compressed weights as they are stored, and agree with NumPy on their real values."""

import dataclasses

import numpy as np
import pytest

from tflower_compiler import core, expr
from tflower_compiler.core import tensors
from tflower_compiler.ir.weights import Packed, Weight

RANDOM = np.random.default_rng(0)


@dataclasses.dataclass
class Matrix:
    """`(codes - zero) * scale`, with a zero and a scale for each `block` of a row."""

    shape: tuple[int, int]
    element: str
    block: int
    has_zeros: bool = False

    def __post_init__(self):
        self.bits = int(self.element[1:])
        low = 0 if self.element[0] == "u" else -8
        dtype = {"f": np.float16, "i": np.int8, "u": np.uint8}[self.element[0]]
        self.codes = (RANDOM.integers(low, low + 16, self.shape) << (self.bits == 8) * 4).astype(
            dtype
        )
        blocks = self.shape[0], self.shape[1] // self.block
        # With powers of two, sums are exact in any order.
        self.scales = np.float16(2.0 ** RANDOM.integers(-2, 1, blocks))
        self.zeros = RANDOM.integers(0, 5, blocks, np.int8) * self.has_zeros
        scales, zeros = (np.float32(x).repeat(self.block, 1) for x in (self.scales, self.zeros))
        self.real = (self.codes - zeros) * scales

    def tensor(self):
        codes = core.constant(self.codes)
        if self.bits == 4:
            low, high = (self.codes.view(np.uint8) & 15).reshape(-1, 2).T
            make = Packed(self.element, (Weight.of(low | high << 4),), 4, self.element[0] == "i")
            codes = tensors.literal(Weight.derived(codes.type, make))

        def element(row, column):
            code, zero, scale = (
                expr.cast(x, expr.F32)
                for x in (
                    codes[row, column],
                    core.constant(self.zeros)[row, column // self.block],
                    core.constant(self.scales)[row, column // self.block],
                )
            )
            return (code - zero) * scale

        return core.compute(self.shape, element)

    def check(self, run, function, x, expected):
        executable = run.backend.compile(run.module(lambda x: function(x, self.tensor()), [x]))
        np.testing.assert_array_equal(executable.run([x], {})[0], expected)
        assert sum(executable.held_bytes.values()) < 1.4 * self.codes.size * self.bits / 8


def dense(x, weights):
    def element(row, column):
        return expr.reduce(expr.CONTRACT, [x.shape[1]], lambda k: x[row, k] * weights[column, k])

    return core.compute([x.shape[0], weights.shape[0]], element)


@pytest.mark.parametrize(
    ("rows", "matrix"),
    [
        (1, Matrix((160, 256), "i4", 32)),
        (67, Matrix((128, 256), "u4", 64, has_zeros=True)),
        (2, Matrix((101, 330), "i4", 330)),
        (9, Matrix((112, 300), "i8", 300)),
        (1, Matrix((110, 301), "u8", 301, has_zeros=True)),
        (5, Matrix((128, 256), "f16", 256)),
    ],
    ids=lambda value: getattr(value, "element", None),
)
def test_product(run, rows, matrix):
    # So few invocations make a GPU pass the tallest product through workgroup memory.
    run.restrict(
        processor=dataclasses.replace(run.backend.device.target.processor, invocations=256)
    )
    x = np.float32(RANDOM.integers(-3, 4, (rows, matrix.shape[1])))
    matrix.check(run, dense, x, x @ matrix.real.T)


def test_convolution(run):
    def convolve(x, matrix):
        weights = core.view(matrix, [176, 3, 64])

        def element(i, column):
            return expr.reduce(
                expr.CONTRACT, [3, 64], lambda k, c: x[i + k, c] * weights[column, k, c]
            )

        return core.compute([10, 176], element)

    matrix, x = Matrix((176, 192), "i4", 32), np.float32(RANDOM.integers(-3, 4, (12, 64)))
    matrix.check(run, convolve, x, np.hstack([x[:-2], x[1:-1], x[2:]]) @ matrix.real.T)


@pytest.mark.parametrize(("element", "block"), [("i4", 32), ("i8", 96), ("f16", 96)])
def test_table_in_several_bindings(run, element, block):
    def look_up(rows, table):
        return core.compute([4, 96], lambda i, j: table[core.clamped_index(rows[i], 399), j])

    run.restrict(binding_bytes=1 << 14)
    matrix, rows = Matrix((400, 96), element, block), np.int32([0, 341, 170, 399])
    matrix.check(run, look_up, rows, matrix.real[rows])
