"""Random programs give the same results in planned memory as where each value has its own."""

from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tflower_compiler import core, expr, ir
from tflower_compiler.core import interpreter
from tflower_compiler.core.kernels import input_name
from tflower_compiler.loops import program, storage

SIZE = 6
INPUTS = [np.arange(SIZE, dtype=np.int32) * factor + 1 for factor in (3, 10)]

# A number picks one of the tensors in scope, counting back from the newest.
PICK = st.integers(0, 7)
PICKS = st.lists(PICK, min_size=3, max_size=3)
PLAIN = st.tuples(st.sampled_from(["map", "scatter", "scatter", "view", "constant"]), PICK, PICK)


def blocks(depth):
    """Statements, and the picks of the tensors to yield."""
    statement = PLAIN
    if depth:
        inner, width = blocks(depth - 1), st.integers(1, 3)
        statement |= st.tuples(st.just("if"), PICK, width, inner, inner)
        statement |= st.tuples(st.just("while"), PICKS, width, st.integers(0, 3), inner, inner)
    return st.tuples(st.lists(statement, max_size=3 + depth), PICKS)


def emit_block(block, outer, width=3):
    statements, picks = block
    scope = list(outer)
    for statement in statements:
        scope += emit_statement(statement, scope)
    return [picked(scope, pick) for pick in picks[:width]]


def picked(scope, pick):
    return scope[~(pick % len(scope))]


def emit_statement(statement, scope):
    match statement:
        case ("map", a, b):
            x, y = picked(scope, a), picked(scope, b)
            return [core.compute([SIZE], lambda i: x[SIZE - 1 - i] * 3 + y[i] + len(scope))]
        case ("scatter", a, b):
            y = picked(scope, b)
            update = lambda i: core.Update([2 * i + b % 2], y[SIZE - 1 - i] + 1)  # noqa: E731
            return [core.scatter(picked(scope, a), [SIZE // 2], update, combine="add")]
        case ("view", a, _):
            halves = core.view(picked(scope, a), [2, SIZE // 2])
            return [core.Tensor(ir.emit(core.tensors.VIEW, [halves], scope[0].type).ssa)]
        case ("constant", a, b):
            return [core.constant(np.arange(SIZE) * (a % 2) + b, np.int32)]
        case ("if", a, width, first, second):
            return core.branch(
                core.compute([], lambda: (picked(scope, a)[1] & 2).eq(0)),
                lambda: emit_block(first, scope, width),
                lambda: emit_block(second, scope, width),
            )
        case ("while", picks, width, count, test, body):

            def condition(counter, *carried):
                [x] = emit_block(test, [*scope, *carried], 1)
                return core.compute([], lambda: counter[()] < expr.minimum(x[0] & 7, 1) + count)

            def step(counter, *carried):
                following = core.compute([], lambda: counter[()] + 1)
                return [following, *emit_block(body, [*scope, *carried], width)]

            initial = [picked(scope, pick) for pick in picks[:width]]
            return core.loop([core.constant(0, np.int32), *initial], condition, step)[1:]


class Machine:
    """Runs a program's kernels with NumPy, in an arena that starts out full of rubbish."""

    def __init__(self, module):
        self.kernels, self.stored_bytes = [], 0
        lowered = program.lower_to_loops(module, self.note_kernel, 4)
        [function] = ir.functions(lowered).values()
        self.arena = np.full(ir.attributes_of(function)["arena_bytes"], 0xA5, np.uint8)
        self.names, self.block = list(program.kernels_of(lowered)), function.body.block
        self.buffers = dict(zip(self.block.args, map(self.read_only, INPUTS), strict=True))
        for variable in program.variables_in_place(function).values():
            self.buffers[variable] = self.buffers[variable].copy()

    def note_kernel(self, kernel):
        self.kernels.append(kernel)
        return {}

    def read_only(self, array):
        return np.frombuffer(array.tobytes(), np.uint8)

    def run(self, block):
        for op in ir.body_ops(block):
            operands = [self.buffers[operand] for operand in op.operands]
            if op.name == program.KEEP:
                continue
            if op.name == program.DISPATCH:
                self.dispatch(self.kernels[self.names.index(op["kernel"])], *operands)
                if op.get("unless_same"):
                    # The caller may have passed one buffer for both.
                    del self.buffers[op.operands[1]]
            elif op.name == program.IF:
                self.run(op.blocks[0 if operands[0][0] else 1])
            elif op.name == program.WHILE:
                while self.run(op.blocks[0])[0][0]:
                    self.run(op.blocks[1])
            elif op.name == program.CONSTANT:
                self.buffers[op.results[0]] = self.read_only(op["value"])
            elif op.name == program.SCRATCH:
                self.buffers[op.results[0]] = self.arena[op["offset"] :][: op.types[0].nbytes]
            else:
                self.buffers[op.results[0]] = np.full(op.types[0].nbytes, 0x5A, np.uint8)
        return [self.buffers[operand] for operand in ir.terminator(block).operands]

    def dispatch(self, kernel, out, *inputs):
        assert not any(np.shares_memory(out, each) for each in inputs)
        named = {input_name(number): each for number, each in enumerate(inputs)}
        loads = expr.loads_in(*kernel.expressions)
        sources = {load.data: named[load.data].view(load.type.dtype) for load in loads}
        self.stored_bytes += kernel.size * kernel.value.type.size
        out = out.view(kernel.value.type.dtype)
        out[:] = interpreter.run_kernel(kernel, sources, out)


def run_planned(main, in_place):
    """The second input is a variable, which may be `in_place`. The last result is its new value."""

    def body(*arguments):
        return emit_block(main, [core.Tensor(argument.ssa) for argument in arguments])

    with ir.Builder().active():
        block = ir.build_block(list(map(ir.Type.of, INPUTS)), body, "func.return")
    function = ir.make_function("main", block, {"state_inputs": ["v"], "state_outputs": ["v"]})
    with mock.patch.object(storage, "SMALLEST_VARIABLE_IN_PLACE", 0 if in_place else 2**31):
        machine = Machine(ir.make_module([function]))
    results = [buffer.view(np.int32) for buffer in machine.run(machine.block)]
    np.testing.assert_array_equal(results, interpreter.run_block(block, INPUTS, {}))
    return machine


@settings(max_examples=250, deadline=None, derandomize=True, database=None)
@given(blocks(depth=2), st.booleans())
def test_no_tensor_is_overwritten_while_it_is_needed(main, in_place):
    run_planned(main, in_place)


def test_a_branch_in_a_loop_does_not_copy_what_it_updates():
    def stored_bytes(count):
        # Both sides are the same, so that it does not matter which one runs.
        update = [("scatter", 0, 2)], [0, 0, 0]
        step = [("if", 0, 1, update, update)], [0, 0, 0]
        loop = "while", [0, 0, 0], 1, count, ([], [1, 1, 1]), step
        return run_planned(([loop], [0, 0, 0]), in_place=False).stored_bytes

    half, counter_and_its_copy, conditions = SIZE // 2 * 4, 8, 2
    assert stored_bytes(3) - stored_bytes(2) == half + counter_and_its_copy + conditions
