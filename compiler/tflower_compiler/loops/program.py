"""Lowers a `core` function to a program of the `loops` level.

The module holds a `loops.kernel` for each distinct kernel (see `statements`), and the function:

| op | meaning |
|---|---|
| `loops.constant` | a buffer that holds `value` |
| `loops.scratch` | the buffer at byte `offset` of the arena, which has `arena_bytes` in all |
| `loops.output` | the caller's buffer for the result `number` |
| `loops.dispatch` | runs `kernel` on its operands: `out`, then `in0`, `in1`, ... |
| | One that `skims` takes only a few elements of them |
| `loops.keep` | notes in a variable's journal the runs of `length` bytes at some offsets, or all |
| `loops.check` | fails the call with `message` unless its operand's first byte is set |
| `loops.measure` | as in `core`. It then places the buffers that depend on it (`late_sizes`) |
| `loops.reserve` | as in `core` |
| `loops.if`, `loops.while` | as in `core`, but carrying nothing |

A buffer is just bytes: each kernel loads from it whatever type it needs.

With symbolic sizes, the function's last input is the table of its layout (`layouts`), which is also
the last operand of a kernel that is `sized`. A scratch buffer then lies `after` some earlier ones.

A variable that is updated in place is returned as its own new value, and a `loops.keep` comes
before each dispatch that writes to it. A dispatch marked `unless_same` copies an input to an output
for which the caller may pass that input's own buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tflower_compiler import expr, ir
from tflower_compiler.core import tensors
from tflower_compiler.core.kernels import MAP, SCATTER, Kernel, domain_of, input_name, inputs_of
from tflower_compiler.core.routines import ROUTINES
from tflower_compiler.core.state import state_names
from tflower_compiler.expr.sizes import is_at_most, minimum, same, typical
from tflower_compiler.loops import statements
from tflower_compiler.loops.arena import Lifetime, plan_arena, stacking
from tflower_compiler.loops.count_order import CountOrder
from tflower_compiler.loops.overwrites import overwritten_runs
from tflower_compiler.loops.storage import Storage, StoragePlan, in_place_plan
from tflower_runtime.errors import UnsupportedError

KERNEL = "loops.kernel"
CONSTANT = "loops.constant"
SCRATCH = "loops.scratch"
OUTPUT = "loops.output"
DISPATCH = "loops.dispatch"
KEEP = "loops.keep"
CHECK = "loops.check"
MEASURE = "loops.measure"
RESERVE = "loops.reserve"
IF = "loops.if"
WHILE = "loops.while"
CALL = "loops.call"
"""Stands in `core` for the tensor that a finished `kernel` of the module makes of its operands."""

_FEW_ELEMENTS = 256
"""A kernel with no more takes about as long as a loop's poll for signals. A judgement."""

KernelBuilder = Callable[[Kernel], dict[str, Any]]
"""Emits a kernel's statements for some target, and returns further attributes for it."""


def is_program(function: ir.Function) -> bool:
    return "arena_bytes" in function.attributes


def kernels_of(module: ir.Module) -> dict[str, ir.Op]:
    return {op["sym_name"]: op for op in ir.declarations(module) if op.name == KERNEL}


def variables_in_place(function: ir.Function) -> dict[str, ir.SSAValue]:
    """The variables that a program updates in place, with their buffers."""
    block, (read, written) = function.body.block, state_names(function)
    taken = dict(zip(reversed(read), reversed(block.args)))
    returned = dict(zip(reversed(written), reversed(ir.terminator(block).operands)))
    return {name: returned[name] for name in written if returned[name] is taken.get(name)}


def table_position(function: ir.Function) -> int:
    """Which argument of a program with symbolic sizes is its table."""
    return len(function.body.block.args) - len(state_names(function)[0]) - 1


def scratch_buffers(function: ir.Function) -> list[ir.Op]:
    return [op for op in ir.body_ops(function.body.block) if op.name == SCRATCH]


def lower_to_loops(module: ir.Module, build_kernel: KernelBuilder, alignment: int) -> ir.Module:
    kernels: dict[Kernel, ir.Op] = {}
    with ir.Builder().active():
        programs = [
            _Program(function, in_place_plan(function), kernels, build_kernel).build(alignment)
            for function in ir.functions(module).values()
        ]
    declared = [op.clone() for op in ir.declarations(module)]
    return ir.make_module([*declared, *kernels.values(), *programs])


def _skims(kernel: Kernel, buffers: Sequence[ir.Value]) -> bool:
    """Whether a kernel takes a few elements of large buffers, whose sizes then tell nothing."""
    if not is_at_most(kernel.size, _FEW_ELEMENTS) or any(x.nesting for x in kernel.expressions):
        return False
    return any(typical(buffer.size) > _FEW_ELEMENTS**2 for buffer in buffers)


def _copy_kernel(size: int) -> Kernel:
    unit = expr.U8 if size % 4 else expr.U32
    extents = [size // unit.size]
    return Kernel.dense(extents, expr.load(input_name(0), unit, *domain_of(extents)))


class _Program:
    def __init__(
        self,
        function: ir.Function,
        plan: StoragePlan,
        kernels: dict[Kernel, ir.Op],
        build_kernel: KernelBuilder,
    ) -> None:
        self._function, self._kernels, self._build_kernel = function, kernels, build_kernel
        self._plan = plan
        self._results = len(plan.outputs) - len(state_names(function)[1])
        self._variables = {plan.outputs[n] for n in plan.updated if n >= self._results}
        """Those that are updated in place."""
        self._step = 0
        self._buffers: dict[Storage, ir.Value] = {}
        self._declarations: list[ir.Op] = []
        self._table: ir.Value | None = None
        self._counts = CountOrder()

    def build(self, alignment: int) -> ir.Function:
        source, scope = self._function.body.block, ir.scope_of(self._function)
        types = ir.argument_types(self._function)
        inputs = len(types) - len(state_names(self._function)[0])
        if scope is not None:
            types.insert(inputs, ir.Type([len(scope.symbols)], expr.I64.dtype))

        def body(*arguments: ir.Value) -> list[ir.Value]:
            given = list(arguments)
            if scope is not None:
                self._table = given.pop(inputs)
            self._buffers.update(zip(map(self._plan.storage, source.args), given, strict=True))
            for number, output in enumerate(self._plan.outputs):
                if output not in self._variables:
                    self._add_output(number, output)
            self._lower(source)
            return [self._buffers[output] for output in self._plan.outputs]

        block = ir.build_block(types, body, "func.return")
        scratch = {
            storage: op
            for storage, buffer in self._buffers.items()
            if (op := buffer.producer) and op.name == SCRATCH
        }
        lifetimes = [Lifetime(typical(s.type.nbytes), s.first, s.last) for s in scratch]
        offsets, total = plan_arena(lifetimes, alignment)
        ops = list(scratch.values())
        if scope is None:
            for op, offset in zip(ops, offsets, strict=True):
                ir.set_attribute(op, "offset", offset)
        else:
            levels = [self._counts.level([op.types[0].nbytes]) for op in ops]
            stack = stacking(lifetimes, list(zip(levels, offsets, strict=True)))
            for number, after in stack:
                ir.set_attribute(ops[number], "after", after)
            others = [op for op in self._declarations if op.name != SCRATCH]
            self._declarations = [*others, *(ops[number] for number, _ in stack)]
        assert block.first_op is not None
        block.insert_ops_before(self._declarations, block.first_op)
        attributes = ir.attributes_of(self._function) | {"arena_bytes": total}
        return ir.make_function(self._function.sym_name, block, attributes)

    def _add_output(self, number: int, output: Storage) -> None:
        buffer = ir.emit(OUTPUT, [], output.type, number=number)
        if number in self._plan.updated:
            copy = _copy_kernel(output.type.nbytes)
            self._emit_dispatch(copy, [buffer, self._buffers[output]], unless_same=True)
        self._buffers[output] = buffer

    def _buffer(self, place: Storage | ir.SSAValue) -> ir.Value:
        storage = self._storage(place)
        if storage not in self._buffers:
            if storage.source is None:
                op = ir.make_op(SCRATCH, [], [storage.type])
            else:
                op = ir.make_op(
                    CONSTANT, [], [storage.type], {"value": tensors.Tensor(storage.source).literal}
                )
            self._declarations.append(op)
            self._buffers[storage] = ir.Value(op.results[0])
        return self._buffers[storage]

    def _storage(self, place: Storage | ir.SSAValue) -> Storage:
        return place.resolved() if isinstance(place, Storage) else self._plan.storage(place)

    def _dispatch(self, kernel: Kernel, places: Sequence[Storage | ir.SSAValue]) -> None:
        buffers = [self._buffer(place) for place in places]
        if self._storage(places[0]) in self._variables:
            self._keep(kernel, *buffers)
        self._emit_dispatch(kernel, buffers)

    def _call(self, op: ir.Op) -> None:
        buffers = [self._buffer(place) for place in (*op.results, *op.operands)]
        if self._storage(op.results[0]) in self._variables:
            ir.emit_many(KEEP, buffers[:1], [], {})
        self._counts.require(None, (buffer.shape for buffer in buffers))
        table = [self._table] if op.get("sized") and self._table is not None else []
        ir.emit_many(DISPATCH, [*buffers, *table], [], {"kernel": op["kernel"]})

    def _keep(self, kernel: Kernel, variable: ir.Value, *inputs: ir.Value) -> None:
        runs = overwritten_runs(kernel, variable.type.nbytes)
        if runs is None:
            ir.emit_many(KEEP, [variable], [], {})
            return
        type_ = ir.Type([runs.offsets.size], expr.I64.dtype)
        offsets = self._buffer(Storage(type_, self._step, self._step, None))
        named = {input_name(number): buffer for number, buffer in enumerate(inputs)}
        sources = runs.offsets.sources
        finder = runs.offsets.reading({name: input_name(n) for n, name in enumerate(sources)})
        self._emit_dispatch(finder, [offsets, *map(named.__getitem__, sources)])
        ir.emit_many(KEEP, [variable, offsets], [], {"length": runs.length})

    def _emit_dispatch(self, kernel: Kernel, buffers: Sequence[ir.Value], **marks: bool) -> None:
        is_sized = kernel.is_sized
        self._counts.require(kernel, (buffer.shape for buffer in buffers))
        if kernel not in self._kernels:
            inputs = len(buffers) - 1 + is_sized
            attributes = {"sym_name": f"kernel{len(self._kernels)}", "inputs": inputs}
            attributes |= {"sized": True} if is_sized else {}
            body = statements.block_of(lambda: attributes.update(self._build_kernel(kernel)))
            self._kernels[kernel] = ir.make_op(KERNEL, attributes=attributes, blocks=[body])
        name = ir.Symbol(self._kernels[kernel]["sym_name"])
        table = [self._table] if is_sized and self._table is not None else []
        if _skims(kernel, buffers):
            marks["skims"] = True
        ir.emit_many(DISPATCH, [*buffers, *table], [], {"kernel": name, **marks})

    def _copy(self, source: Storage, destination: Storage) -> None:
        size = destination.type.nbytes
        array = None if source.source is None else ir.Value(source.source).constant
        if size and array is not None and ir.is_splat(array) and array.dtype.kind != "c":
            filler = expr.const(array.flat[0], expr.scalar_of(array.dtype))
            self._dispatch(Kernel.dense([array.size], filler), [destination])
        elif size:
            self._dispatch(_copy_kernel(size), [destination, source])

    def _resize(self, op: ir.Op) -> None:
        source, [result] = ir.type_of(op.operands[0]), op.types
        if not same(size := minimum(source.size, result.size) * source.dtype.itemsize, 0):
            self._dispatch(_copy_kernel(size), [*op.results, *op.operands])

    def _lower(self, block: ir.Block) -> None:
        for op in [*ir.body_ops(block), ir.terminator(block)]:
            ir.current_builder().node, self._step = op.node, self._plan.step_of(op)
            for source, destination in self._plan.copies.get(op, ()):
                self._copy(source, destination)
            if op.name in (MAP, SCATTER):
                self._dispatch(Kernel.of(op), [op.results[0], *inputs_of(op).values()])
            elif op.name == CALL:
                self._call(op)
            elif op.name in ROUTINES:
                raise UnsupportedError(f"only the cpu backend has {op.name}")
            elif op.name == tensors.CHECK:
                ir.emit_many(CHECK, [self._buffer(op.operands[0])], [], op.attribute_values)
            elif op.name == tensors.MEASURE:
                ir.emit_many(MEASURE, [self._buffer(op.operands[0])], [], op.attribute_values)
                self._counts.add(op["size"])
            elif op.name == tensors.RESERVE:
                self._counts.require(None, [(op["size"],)])
                ir.emit_many(RESERVE, [], [], op.attribute_values)
            elif op.name == tensors.RESIZE:
                self._resize(op)
            elif op.name == tensors.IF:
                blocks = [self._region(inner) for inner in op.blocks]
                ir.emit_many(IF, [self._buffer(op.operands[0])], [], {}, blocks)
            elif op.name == tensors.WHILE:
                condition, step = op.blocks
                blocks = [self._region(condition, yields=True), self._region(step)]
                ir.emit_many(WHILE, [], [], {}, blocks)

    def _region(self, block: ir.Block, yields: bool = False) -> ir.Block:
        def body() -> list[ir.Value]:
            with self._counts.region():
                self._lower(block)
            return [self._buffer(value) for value in ir.terminator(block).operands if yields]

        return ir.build_block([], body, statements.YIELD)
