"""Prints a `loops.kernel` as the LLVM function `void(ptr *buffers, i64 begin, i64 end)`.

It runs the tasks from `begin` up to `end`. `buffers` holds `out`, then `in0`, `in1`, ...
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

from tflower_compiler import expr, ir
from tflower_compiler.cpu.llvm_builder import (
    FunctionBuilder,
    Register,
    Scope,
    integer,
    overloaded,
    vector_type,
)
from tflower_compiler.cpu.llvm_bytes import Narrowing, bytes_of_word, has_packs, interleaved
from tflower_compiler.cpu.llvm_expressions import Arithmetic, constant, element_type, library_name
from tflower_compiler.cpu.llvm_rare_calls import patched
from tflower_compiler.cpu.llvm_sizes import KernelSizes, digits_of, floor_divided, next_digits
from tflower_compiler.cpu.llvm_tables import entry_of, looked_up
from tflower_compiler.cpu.llvm_transposes import neighbours, transposed
from tflower_compiler.cpu.targets import Target
from tflower_compiler.expr import BOOL, INDEX, TRUE, Expr
from tflower_compiler.expr.sizes import any_symbolic, is_at_most, is_symbolic
from tflower_compiler.loops import angles, statements

ZEROS = "@zeros"
"""A global that an invalid load reads instead. It is as large as the widest load."""
ZEROS_BYTES = 1024
"""The widest vector that `loops.verification` allows, read with `_LARGEST_SHUFFLED_STRIDE`."""

_LARGEST_SHUFFLED_STRIDE = 4
"""Up to this stride, a vector is loaded whole with its gaps and then shuffled.

A judgement: that takes a load for each step of the stride, where a gather takes one for each lane.
"""
_LONGEST_ANALYZED_BODY = 60
"""A loop with more nodes is hidden from LLVM's strength reduction, which is slow on long bodies.

A judgement: only in a short body are the additions that it saves a share of the time.
"""
_MOST_STORES_IN_LOCKSTEP = 4
"""How many vectors' float steps take turns. Four cover the 4 cycles that such a step takes.

When this came in, GELU after a matrix product took a third less time.
"""
_NOT_IN_LOCKSTEP = frozenset(["load", *angles.FUNCTIONS])
_COMPUTING = (statements.SET, statements.STORE)


def task_count(kernel: ir.Op) -> int:
    [tasks] = ir.body_ops(kernel.blocks[0])
    return math.prod(formula.expression.extent for formula in tasks["variables"])


def kernel_text(kernel: ir.Op, name: str, target: Target, declarations: set[str]) -> str:
    emitter = KernelEmitter(kernel, target, declarations)
    emitter.emit_block(kernel.blocks[0])
    body = "\n".join([*emitter.sizes.lines, *emitter.builder.scopes[0].lines])
    header = f"define internal void @{name}(ptr %buffers, i64 %begin, i64 %end)"
    return f"{header} #0 {{\nentry:\n{body}\nret void\n}}"


def _lanes(node: Expr) -> int:
    lane = node.lane
    return 1 if lane is None else lane.extent


def _fixed_stride(index: Expr, lane: Expr) -> int | None:
    stride = expr.stride_along(index, lane)
    return None if is_symbolic(stride) else stride


def _memory_element(scalar: expr.Scalar) -> str:
    return "i8" if scalar is BOOL else element_type(scalar)


def _is_long(loop: ir.Op) -> bool:
    nodes: set[Expr] = set()
    for op in ir.walk(loop):
        nodes.update(expr.walk(*statements.expressions_of(op)))
        if len(nodes) > _LONGEST_ANALYZED_BODY:
            return True
    return False


def _groups(ops: Iterable[ir.Op]) -> list[list[ir.Op]]:
    """Each statement alone, except for neighbouring stores that cannot see each other."""
    groups: list[list[ir.Op]] = []
    for op in ops:
        if groups and _may_join(groups[-1], op):
            groups[-1].append(op)
        else:
            groups.append([op])
    return groups


def _may_join(group: list[ir.Op], op: ir.Op) -> bool:
    if not op.name == group[0].name == statements.STORE or len(group) == _MOST_STORES_IN_LOCKSTEP:
        return False
    read = {load.data for load in expr.loads_in(*statements.expressions_in(op))}
    return read.isdisjoint(store["buffer"] for store in group)


class KernelEmitter:
    """Prints statements with its `builder`."""

    def __init__(self, kernel: ir.Op, target: Target, declarations: set[str]) -> None:
        self.builder = builder = FunctionBuilder(declarations)
        self._target, self._arithmetic = target, Arithmetic(builder, target)
        self._locals: dict[Expr, Register] = {}
        self._volatile: dict[Expr, Register] = {}
        self._constants: dict[tuple[Expr, int], Register] = {}
        self._squares: dict[Expr, Sequence[Expr]] = {}
        self._buffers = {}
        for slot, name in enumerate(statements.buffer_names(kernel["inputs"])):
            address = builder.pure("ptr", f"getelementptr ptr, ptr %buffers, i64 {slot}")
            self._buffers[name] = builder.pure("ptr", f"load ptr, {address}")
        self.sizes = KernelSizes(builder, kernel["inputs"])
        nodes = expr.walk(*statements.expressions_in(kernel))
        self._changing: set[Expr] = set()
        """What depends on locals or on stores, whose value holds only within one statement."""
        for node in nodes:
            is_written = node.op == "load" and node.data in statements.WRITTEN
            if node.op == "local" or is_written or not self._changing.isdisjoint(node.args):
                self._changing.add(node)
        if size := statements.tile_bytes(kernel):
            self._buffers[statements.TILE] = self._tile(size)
        indices = (node for node in nodes if node.type is INDEX)
        is_narrow = all(expr.I32.low <= node.low and node.high <= expr.I32.high for node in indices)
        self._vector_index = "i32" if is_narrow else "i64"

    def _tile(self, size: int) -> Register:
        return self.builder.pinned("ptr", f"alloca i8, i64 {size}, align 64")

    def _alignment(self, buffer: str, type_: expr.Scalar) -> int:
        """What the code may assume of an element of `buffer`."""
        return type_.size

    def emit_block(self, block: ir.Block) -> None:
        ops = ir.body_ops(block)
        roots = (
            root for op in ops if op.name in _COMPUTING for root in statements.expressions_of(op)
        )
        squares = neighbours(expr.loads_in(*roots))
        for group in _groups(ops):
            self._volatile.clear()
            self._squares = squares
            match (op := group[0]).name:
                case statements.SET:
                    local = op["local"].expression
                    self._locals[local] = self._operand(op["value"].expression, _lanes(local))
                case statements.STORE:
                    self._stores(group)
                case statements.PREFETCH:
                    self._prefetch(op["load"].expression)
                case statements.WHEN:
                    condition = self._value(op["condition"].expression)
                    self._guarded(condition, functools.partial(self.emit_block, op.blocks[0]))
                case statements.FOR:
                    self._for(op)
                case statements.TASKS if variables := [item.expression for item in op["variables"]]:
                    self._loop(op, Register("i64", "%begin"), Register("i64", "%end"), variables)
                case _:
                    self.emit_block(op.blocks[0])

    def _guarded(self, condition: Register, emit: Callable[[], None]) -> None:
        """Runs what `emit` writes only if `condition` holds. No load moves out of it."""
        builder, before = self.builder, dict(self._locals)
        inside, after, outer = builder.name("then"), builder.name("after"), builder.scopes[-1]
        builder.scopes.append(Scope(inside, floor=builder.level + 1))
        emit()
        scope, skipping = builder.scopes.pop(), outer.label
        outer.lines.append(f"br {condition}, label %{inside}, label %{after}")
        outer.lines += [f"{inside}:", *scope.lines, f"br label %{after}"]
        builder.start_block(after)
        changed, self._locals = self._locals, before
        for local, old in list(before.items()):
            if (new := changed[local]) is not old:
                edges = f"[{old.name}, %{skipping}], [{new.name}, %{scope.label}]"
                self._locals[local] = builder.pinned(old.type, f"phi {old.type} {edges}")

    def _size(self, size: int, lanes: int = 1) -> Register:
        return self._operand(expr.const(size), lanes)

    def _for(self, op: ir.Op) -> None:
        builder, variable = self.builder, op["variable"].expression
        end = self._size(variable.extent)
        if limit := op.get("limit"):
            end = builder.intrinsic("smin", end, self._value(limit.expression))
        begin = integer(0, end.type)
        if is_at_most(1, variable.extent):
            return self._loop(op, begin, end, [variable])
        runs = builder.binary("icmp sgt", end, 0)
        self._guarded(runs, lambda: self._loop(op, begin, end, [variable]))

    def _loop(self, op: ir.Op, begin: Register, end: Register, variables: list[Expr]) -> None:
        """A loop that runs at least once. Its counter's digits are `variables`."""
        builder, before = self.builder, dict(self._locals)
        head, after = builder.name("loop"), builder.name("after")
        scope = Scope(head, builder.scopes[-1].floor)
        builder.scopes.append(scope)
        assigned = (
            inner["local"].expression for inner in ir.walk(op) if inner.name == statements.SET
        )
        carried = [local for local in dict.fromkeys(assigned) if local in before]
        phis = {key: Register(before[key].type, builder.name(), builder.level) for key in carried}
        self._locals |= phis
        counter = rest = Register(end.type, builder.name(), builder.level)
        if not carried and _is_long(op):
            # This hides the counter from loop strength reduction, which is slow on long bodies.
            rest = builder.intrinsic("expect", counter, counter)
        extents = [self._size(variable.extent) for variable in variables[1:]]
        # Dividing by a symbolic size is slow, so such digits are counted one by one.
        is_counted = any_symbolic(variable.extent for variable in variables[1:])
        if is_counted:
            digits = [Register("i64", builder.name(), builder.level) for _ in variables]
        else:
            digits = digits_of(builder, rest, extents)
        scope.known.update(zip(variables, digits, strict=True))
        self.emit_block(op.blocks[0])
        edges: list[tuple[Register, Register, Register]] = []
        if is_counted:
            firsts = digits_of(builder, begin, extents)
            edges += zip(digits, firsts, next_digits(builder, digits, extents), strict=True)
        following = builder.pinned(end.type, f"add nuw nsw {counter}, 1")
        is_done = builder.pinned("i1", f"icmp eq {following}, {end.name}")
        if until := op.get("until"):
            self._volatile.clear()
            is_done = builder.binary("or", is_done, self._value(until.expression))
        builder.line(f"br {is_done}, label %{after}, label %{head}")
        builder.scopes.pop()
        outer = builder.scopes[-1]
        edges += [(counter, begin, following)]
        edges += [(phis[local], before[local], self._locals[local]) for local in carried]
        outer.lines += [f"br label %{head}", f"{head}:"]
        outer.lines += [
            f"{phi.name} = phi {phi.type} [{first.name}, %{outer.label}], "
            f"[{last.name}, %{scope.label}]"
            for phi, first, last in edges
        ]
        outer.lines += scope.lines
        builder.start_block(after)
        results = {local: self._locals[local]._replace(level=builder.level) for local in carried}
        self._locals = before | results

    def _operand(self, node: Expr, lanes: int) -> Register:
        """Most are asked for again and again, and so are remembered as `_value` does."""
        if node.lane is not None and node.lane.high + 1 == lanes:
            return self._value(node)
        key = node, lanes
        found = self._constants.get(key) or self.builder.recall(key)
        if found is None:
            found = self._widened(node, lanes)
            if node.op == "const":
                self._constants[key] = found
            elif node not in self._changing:
                self.builder.scopes[found.level].known[key] = found
        return found

    def _widened(self, node: Expr, lanes: int) -> Register:
        value = self._value(node)
        if node.type is INDEX and lanes > 1 and value.lanes == 1:
            if node.is_const:
                return integer(node.data, vector_type(self._vector_index, lanes))
            value = self.builder.convert("trunc", value, self._vector_index)
        return self.builder.splat(value, lanes)

    def _value(self, node: Expr) -> Register:
        if node.op == "const":
            return constant(node.data, node.type)
        found = self._volatile.get(node) or self.builder.recall(node)
        if found is not None:
            return found
        return self._remember(node, self._compute(node))

    def _remember(self, node: Expr, value: Register) -> Register:
        if node in self._changing:
            self._volatile[node] = value
        else:
            self.builder.scopes[value.level].known[node] = value
        return value

    def _compute(self, node: Expr) -> Register:
        builder, lanes = self.builder, _lanes(node)
        match node.op:
            case "local":
                return self._locals[node]
            case "lane":
                steps = ", ".join(f"{self._vector_index} {lane}" for lane in range(lanes))
                return Register(vector_type(self._vector_index, lanes), f"<{steps}>")
            case "load" if node in self._squares:
                return self._load_square(self._squares[node])[node]
            case "load" if (number := entry_of(node, self._target)) is not None:
                return self._look_up(node, number)
            case "load":
                return self._load(node)
            case "affine" if not node.args:
                return self.sizes.value(node.data[0])
            case "affine":
                terms, offset = expr.terms_of(node)
                total = self._sum(terms, lanes)
                return builder.binary("add", total, self._size(offset, lanes)) if offset else total
            case "reduce":
                return self._arithmetic.reduce_lanes(
                    node.data, node.type, self._value(node.args[0])
                )
            case "add" if any(arg.op in expr.PACKED_DOTS for arg in node.args):
                start, dot = node.args[:: 1 if node.args[1].op in expr.PACKED_DOTS else -1]
                left, right, first = (self._operand(x, lanes) for x in (*dot.args, start))
                return self._arithmetic.dot(dot.op, left, right, first)
            case "or" if lanes > 1 and len(parts := bytes_of_word(node)) > 1:
                return interleaved(builder, [self._operand(part, lanes) for part in parts])
            case "select" if (call := node.args[1]).op in angles.FUNCTIONS:
                is_rare, x, usual = (
                    self._operand(arg, lanes) for arg in (node.args[0], *call.args, node.args[2])
                )
                return patched(builder, usual, is_rare, library_name(call.op, call.type), x)
        args = [self._operand(arg, lanes) for arg in node.args]
        source = node.args[0].type
        match node.op:
            case "floordiv" | "mod":
                return self._divide(node, args[0])
            case "select":
                return builder.select(*args)
            case "bitcast":
                return builder.convert(
                    "bitcast", args[0], vector_type(element_type(node.type), lanes)
                )
            case "cast" if node.type is INDEX and lanes > 1:
                type_ = vector_type(self._vector_index, lanes)
                return self._arithmetic.resize_integer(args[0], type_, source.is_signed)
            case "cast":
                return self._arithmetic.cast(args[0], source, node.type)
        return self._arithmetic.apply(node.op, source, args)

    def _sum(self, terms: dict[Expr, int], lanes: int) -> Register:
        """Adds the terms of outer loops first, so that their sum can leave the inner ones."""
        builder, parts = self.builder, []
        for atom, factor in terms.items():
            value = self._operand(atom, lanes)
            is_alone = factor == 1
            parts.append(
                value if is_alone else builder.binary("mul", value, self._size(factor, lanes))
            )
        total, *others = sorted(parts, key=lambda part: part.level)
        for part in others:
            total = builder.binary("add", total, part)
        return total

    def _divide(self, node: Expr, index: Register) -> Register:
        """Rounds down, by way of a number that is never negative."""
        builder, divisor = self.builder, node.data
        if node.is_sized:
            by, is_natural = self._size(divisor, index.lanes), node.args[0].low >= 0
            if is_natural and not is_symbolic(divisor):
                return builder.binary("urem" if node.op == "mod" else "udiv", index, by)
            if is_symbolic(divisor):
                quotient = self.sizes.quotient(index, divisor, is_natural)
            else:
                quotient = floor_divided(builder, index, by)
            rest = builder.binary("sub", index, builder.binary("mul", quotient, by))
            return rest if node.op == "mod" else quotient
        borrowed = max(-(node.args[0].low // divisor), 0)
        if borrowed:
            index = builder.binary("add", index, borrowed * divisor)
        if node.op == "mod":
            return builder.binary("urem", index, divisor)
        quotient = builder.binary("udiv", index, divisor)
        return builder.binary("sub", quotient, borrowed) if borrowed else quotient

    def _address(self, buffer: str, element: str, index: Expr, lane: Expr | None) -> Register:
        """Where the first lane lies; or a vector of addresses if the stride is not fixed."""
        builder, pointer = self.builder, self._buffers[buffer]
        terms, offset = expr.terms_of(index)
        is_strided = lane is None or _fixed_stride(index, lane) is not None
        scalars = {atom: factor for atom, factor in terms.items() if atom.lane is None}

        def advance(base: Register, step: Register) -> Register:
            text = f"getelementptr {element}, {base}, {step}"
            return builder.pure(vector_type("ptr", step.lanes), text, base, step)

        def level(atom: Expr) -> int:
            return self._value(atom).level

        # Unrolled accesses mostly differ only in their offsets.
        key = buffer, element, *scalars.items()
        is_lasting = self._changing.isdisjoint(scalars)
        if is_lasting and (known := builder.recall(key)):
            pointer = known
        else:
            for _, atoms in itertools.groupby(sorted(scalars, key=level), level):
                pointer = advance(pointer, self._sum({atom: scalars[atom] for atom in atoms}, 1))
            if is_lasting:
                builder.scopes[pointer.level].known[key] = pointer
        if offset:
            pointer = advance(pointer, self._size(offset))
        if is_strided:
            return pointer
        vectors = {atom: factor for atom, factor in terms.items() if atom not in scalars}
        return advance(pointer, self._sum(vectors, _lanes(index)))

    def _addresses(self, first: Register, element: str, stride: int | None, lanes: int) -> Register:
        if stride is None:
            return first
        steps = ", ".join(f"i64 {lane * stride}" for lane in range(lanes))
        text = f"getelementptr {element}, {first}, <{lanes} x i64> <{steps}>"
        return self.builder.pure(vector_type("ptr", lanes), text, first)

    def _load_square(self, loads: Sequence[Expr]) -> dict[Expr, Register]:
        first, lane = loads[0], loads[0].lane
        assert lane is not None
        starts = (expr.substitute(first.args[0], {lane: expr.const(n)}) for n in range(lane.extent))
        runs = [expr.load(first.data, first.type, at + expr.lane(len(loads))) for at in starts]
        columns = transposed(self.builder, [self._load(run) for run in runs])
        return {load: self._remember(load, x) for load, x in zip(loads, columns, strict=True)}

    def _look_up(self, load: Expr, number: Expr) -> Register:
        first = load.args[0] - expr.cast(number, INDEX) + number.low
        table = self._address(load.data, "i8", first, None)
        indices = self._value(expr.cast(number, expr.U8) - number.low)
        return looked_up(self.builder, self._target, table, indices)

    def _load(self, node: Expr) -> Register:
        builder, (index, valid), lanes = self.builder, node.args, _lanes(node)
        element, lane = _memory_element(node.type), node.lane
        stride = 0 if lane is None else _fixed_stride(index, lane)
        pointer = self._address(node.data, element, index, lane)
        alignment = self._alignment(node.data, node.type)

        def read(type_: str, text: str, *operands: Register) -> Register:
            if node.data in statements.WRITTEN:
                return builder.pinned(type_, text)
            return builder.pure(type_, text, *operands)

        if valid.lane is None and stride is not None and abs(stride) <= _LARGEST_SHUFFLED_STRIDE:
            span = abs(stride) * (lanes - 1) + 1
            if stride < 0:
                text = f"getelementptr {element}, {pointer}, i64 {1 - span}"
                pointer = builder.pure("ptr", text, pointer)
            if valid is not TRUE:
                pointer = builder.select(self._value(valid), pointer, Register("ptr", ZEROS))
            type_ = vector_type(element, span)
            value = read(type_, f"load {type_}, {pointer}, align {alignment}", pointer)
            if stride not in (0, 1):
                value = builder.shuffle(value, range(span)[::stride])
        else:
            type_, name = vector_type(element, lanes), "masked.load"
            if stride != 1:
                pointer, name = self._addresses(pointer, element, stride, lanes), "masked.gather"
            operands = [pointer, self._operand(valid, lanes), Register(type_, "zeroinitializer")]
            text = builder.call_text(overloaded(name, type_, pointer.type), type_, operands)
            value = read(type_, _aligned(text, pointer, alignment), *operands)
        return builder.binary("icmp ne", value, 0) if node.type is BOOL else value

    def _prefetch(self, load: Expr) -> None:
        pointer = self._address(load.data, _memory_element(load.type), load.args[0], None)
        reads, into_level2, data = (integer(option, "i32") for option in (0, 2, 1))
        operands = [pointer, reads, into_level2, data]
        self.builder.line(self.builder.call_text("llvm.prefetch.p0", "void", operands))

    def _stores(self, group: list[ir.Op]) -> None:
        """Emits neighbouring stores, whose float steps take turns.

        An activation is a chain of steps that each wait for the last, and is longer than a
        processor looks ahead. Chains that take turns fill each other's waits.
        """
        chains = [expr.walk(op["value"].expression) for op in group]
        for node in itertools.chain(*itertools.zip_longest(*chains)):
            if node is not None and node.type.is_float and node.op not in _NOT_IN_LOCKSTEP:
                self._value(node)
        self._narrow_together([op["value"].expression for op in group])
        for op in group:
            parts = (op[name].expression for name in ("position", "value", "valid"))
            self._store(op["buffer"], *parts)

    def _narrow_together(self, values: Sequence[Expr]) -> None:
        alike: dict[tuple[Narrowing, int], dict[Expr, Expr]] = {}
        for value in values:
            if has_packs(self._target, _lanes(value)) and (found := Narrowing.of(value)):
                alike.setdefault((found[0], _lanes(value)), {})[value] = found[1]
        for (narrowing, _), words in alike.items():
            for start in range(0, len(words) - 1, narrowing.vectors):
                part = list(words)[start : start + narrowing.vectors]
                results = narrowing.apply(self.builder, [self._value(words[x]) for x in part])
                self._volatile.update(zip(part, results, strict=True))

    def _store(self, buffer: str, position: Expr, node: Expr, valid: Expr) -> None:
        builder, lane, size = self.builder, position.lane, self._alignment(buffer, node.type)
        element, lanes = _memory_element(node.type), max(map(_lanes, (position, node, valid)))
        value = builder.convert("zext", self._operand(node, lanes), vector_type(element, lanes))
        stride = int(lanes == 1) if lane is None else _fixed_stride(position, lane)
        pointer = self._address(buffer, element, position, lane)
        if stride == 1 and valid is TRUE:
            builder.line(f"store {value}, {pointer}, align {size}")
            return
        name = "masked.store"
        if stride != 1:
            pointer, name = self._addresses(pointer, element, stride, lanes), "masked.scatter"
        mask = self._operand(valid, lanes)
        if lanes == 1:
            value, mask = (builder.convert("bitcast", x, f"<1 x {x.type}>") for x in (value, mask))
        operands = [value, pointer, mask]
        text = builder.call_text(overloaded(name, value.type, pointer.type), "void", operands)
        builder.line(_aligned(text, pointer, size))


def _aligned(call: str, pointer: Register, alignment: int) -> str:
    return call.replace(f"{pointer},", f"{pointer.type} align {alignment} {pointer.name},")
