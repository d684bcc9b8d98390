"""Runs a program on LiteRT one op at a time, to learn its shapes and how exact its floats are."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fuzz import tflite_models, tflite_undefined
from fuzz.kinds import InvalidProgram
from fuzz.programs import Block, Step
from fuzz.tflite_models import Value
from tflower_runtime.errors import Error
from tflower_tflite import reference
from tflower_tflite.format.flatbuffer import open_file
from tflower_tflite.format.writer import ModelWriter
from tflower_tflite.real_weights import with_real_weights

_ROUNDING = frozenset([
    "ADD_N", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CONV_2D", "COS", "CUMSUM", "DEPTHWISE_CONV_2D",
    "DIV", "ELU", "EXP", "FULLY_CONNECTED", "GELU", "HARD_SWISH", "L2_NORMALIZATION", "L2_POOL_2D",
    "LOG", "LOGISTIC", "LOG_SOFTMAX", "MEAN", "REDUCE_PROD", "RESIZE_BILINEAR", "RSQRT", "SIN",
    "SOFTMAX", "SQRT", "SUM", "TANH", "TRANSPOSE_CONV",
])  # fmt: skip
"""Their float results depend on an order or an approximation. All others must be exact."""
_JUMPING = frozenset(["CEIL", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "ROUND", "SIGN"])

_NOISE = 4e-6
"""The share of its largest value by which an op that rounds may miss, or misread an operand."""
_FEWEST_ROUNDING_WEIGHTS = 32768
"""This and the bits that inputs keep are as docs/numerics.md promises."""
_MOST_SLACK = 1e-3
_LARGEST_NUMBER = 2**20
_MOST_ELEMENTS = 1 << 18
_MOST_TRIPS = 8

Function = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


def on_litert(content: bytes) -> Function:
    """The model as a function, on the reference kernels, with real dynamic-range weights."""
    module = reference.load(with_real_weights(open_file(content)).content, "reference", threads=1)

    def call(arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            results = module(*arguments)
        except Error as error:
            raise InvalidProgram(str(error)) from None
        return list(results) if isinstance(results, tuple) else [results]

    return call


def largest(array: np.ndarray) -> float:
    return float(np.abs(array.astype(np.float64)).max(initial=0))


def builtin_function(step: Step, operands: Sequence[Value]) -> Function:
    """`step` as a function of those operands that are not constants."""
    model = ModelWriter()
    tensors = [tflite_models.declare(model, operand) for operand in operands]
    specs = [tflite_models.result_spec(step, operands)] * len(step.results)
    return on_litert(model.finish(*tflite_models.write_builtin(model, step, tensors, specs)))


def run_builtin(step: Step, operands: Sequence[Value]) -> list[Value]:
    spec = tflite_models.result_spec(step, operands)
    if reason := tflite_undefined.why_undefined(step, operands, spec):
        raise InvalidProgram(f"{step.op}: {reason}")
    inputs = [operand for operand in operands if not operand.is_constant]
    is_float, slack = spec.dtype == "float32", 0.0
    is_exact = step.op not in _ROUNDING and not any(each.slack for each in inputs)
    floats = [each.array for each in operands if each.spec.dtype == "float32"]
    if not is_exact and max(map(largest, floats), default=0) > _LARGEST_NUMBER:
        raise InvalidProgram(f"{step.op}: rounding could decide whether its result overflows")
    function = builtin_function(step, operands)
    arrays = function([each.array for each in inputs])
    size = float(np.max([largest(array) for array in arrays]))
    most = np.inf if is_float and is_exact else _LARGEST_NUMBER
    if not size <= most or max(array.size for array in arrays) > _MOST_ELEMENTS:
        raise InvalidProgram(f"{step.op}: its result is too large, or NaN")
    if is_float and any(((array != 0) & (abs(array) < 1e-15)).any() for array in arrays):
        raise InvalidProgram(f"{step.op}: LiteRT flushes what comes of such small floats to zero")
    if any(each.slack for each in inputs) and (not is_float or step.op in _JUMPING):
        raise InvalidProgram(f"{step.op}: rounding in its operands could make its result jump")
    if is_float and not is_exact:
        noise = _NOISE * (step.op in _ROUNDING) + _input_step(operands)
        slack = _sensitivity(function, inputs, arrays, noise) + _NOISE * max(size, 1)
        if not slack <= _MOST_SLACK * max(size, 0.1):
            raise InvalidProgram(f"{step.op}: too little of its result is certain")
    return [Value(array, replace(spec, shape=array.shape), slack=slack) for array in arrays]


def _input_step(operands: Sequence[Value]) -> float:
    """The share of its largest input by which a large dynamic-range layer may round each."""
    x, *others = operands
    weights = (y.array for y in others if y.is_constant and y.spec.dtype in ("int8", "uint8"))
    if all(array.size < _FEWEST_ROUNDING_WEIGHTS for array in weights):
        return 0
    has_few_rows = x.spec.dtype == "float32" and math.prod(x.array.shape[:-1]) <= 4
    return 2**-15 if has_few_rows else 2**-8


def _sensitivity(
    function: Function, inputs: Sequence[Value], results: Sequence[np.ndarray], noise: float
) -> float:
    """How far the results move when the inputs do by their slack: together, and at random."""
    random, changes = np.random.default_rng(0), [0.0]
    reaches = [each.slack + noise * largest(each.array) for each in inputs]
    scattered = [random.choice([-1, -0.7, 0.8, 1], each.array.shape) for each in inputs]
    for signs in ([np.ones(())] * len(inputs), scattered, [-each for each in scattered]):
        moved = [
            np.asarray(each.array + reach * sign, np.float32) if each.spec.dtype == "float32"
            else each.array
            for each, reach, sign in zip(inputs, reaches, signs, strict=True)
        ]  # fmt: skip
        changes += [largest(a - b) for a, b in zip(function(moved), results, strict=True)]
    return float(np.max(changes))


class Evaluation:
    """`values` holds what each name stood for last, in the call of the number `call`."""

    def __init__(self, call: int = 0) -> None:
        self.values: dict[str, Value] = {}
        self._call = call

    def block(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        self.bind(block.parameters, arguments)
        for step in block.steps:
            self.step(step)
        return [self.values[name] for name in block.results]

    def bind(self, parameters: Sequence[str], arguments: Sequence[Value]) -> None:
        for name, value in zip(parameters, arguments, strict=True):
            self.values[name] = replace(value, is_constant=False)

    def step(self, step: Step) -> None:
        operands = [self.values[name] for name in step.operands]
        if step.op in tflite_models.LEAVES:
            results = [tflite_models.leaf_value(step, self._call)]
        elif step.op == "IF":
            results = self._branch(step, *operands)
        elif step.op == "WHILE":
            results = self._loop(step.regions["body"], *operands)
        else:
            results = run_builtin(step, operands)
        if step.regions:
            self.bind(step.results, results)
        else:
            self.values.update(zip(step.results, results, strict=True))

    def _branch(self, step: Step, flag: Value, *operands: Value) -> list[Value]:
        first, second = (self.block(step.regions[key], operands) for key in ("then", "otherwise"))
        _require_same_types(first, second)
        return first if flag.array.item() else second

    def _loop(self, body: Block, count: Value, *initial: Value) -> list[Value]:
        if count.spec.dtype != "int32" or count.array.ndim or count.array > _MOST_TRIPS:
            raise InvalidProgram("a loop needs a small count")
        carried = list(initial)
        # Even a body that never runs needs its shapes.
        for index in range(max(int(count.array), 1)):
            counter = replace(count, array=np.array(index, np.int32))
            carried = self.block(body, [counter, *carried])
            _require_same_types(initial, carried)
        return carried if count.array > 0 else list(initial)


def _require_same_types(first: Sequence[Value], second: Sequence[Value]) -> None:
    if [value.spec for value in first] != [value.spec for value in second]:
        raise InvalidProgram("a region gives values of other types than it should")
