"""Finds what a module does with its variables and tables, and copies their contents into it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Protocol

import numpy as np

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError, UnsupportedError
from tflower_tf.lowerings.handles import RESOURCE, VARIABLE_HANDLE

READERS = {
    "tf.DisableCopyOnRead",
    "tf.ReadVariableOp",
    "tf.ResourceGather",
    "tf.ResourceGatherNd",
    "tf.VarIsInitializedOp",
    "tf.VariableShape",
}
_FORWARDERS = {"tf.Identity", "tf.IdentityN", "tf.StopGradient"}
_TABLE_TYPES = [
    (np.dtype(key), np.dtype(value))
    for key in (object, np.int64, np.int32)
    for value in (np.int64, object, np.float32, np.int32, np.float64, bool)
]


class Resources(Protocol):
    """The state of a source. A variable is read once, and keeps the value that it had then."""

    def variable(self, name: str) -> np.ndarray: ...

    def table(self, name: str, keys: np.dtype, values: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Its keys and their values."""

    def restore(self) -> None:
        """Puts the contents that were read back into the source."""


class ResourceUses:
    """The variables of a freshly imported module. Its tables get their contents at once."""

    def __init__(self, module: ir.Module, resources: Resources) -> None:
        self._module = module
        self._flow = HandleFlow(module)
        self._mutable: list[str] | None = None
        self.variables: dict[str, np.ndarray] = {}
        self.written: set[str] = set()
        for op in list(ir.walk(module)):
            if op.name == VARIABLE_HANDLE:
                self._add_variable(op, resources)
            elif op.name == "tf.HashTableV2":
                self._fill_table(op, resources)

    def module_with_variables(self, written: Collection[str]) -> ir.Module:
        """Declares the variables that are `written`, and makes the others constants."""
        mutable = [name for name in self.variables if name in written]
        if mutable == self._mutable:
            return self._module
        if self._mutable is not None:
            self._module = self._module.clone()
        self._mutable = mutable
        for op in ir.walk(self._module):
            if op.name == VARIABLE_HANDLE and op["shared_name"] in written:
                op.attributes.pop("frozen", None)
            elif op.name == VARIABLE_HANDLE:
                ir.set_attribute(op, "frozen", self.variables[op["shared_name"]])
        declared = {op["sym_name"] for op in ir.declarations(self._module)}
        first_function = next(iter(ir.functions(self._module).values()))
        for name in mutable:
            if name not in declared:
                declaration = ir.variables.declare(name, self.variables[name])
                self._module.body.block.insert_op_before(declaration, first_function)
        return self._module

    def _add_variable(self, op: ir.Op, resources: Resources) -> None:
        name = op["shared_name"]
        self.variables[name] = resources.variable(name)
        if any(user.name not in READERS for user in self._flow.users(op)):
            self.written.add(name)

    def _fill_table(self, op: ir.Op, resources: Resources) -> None:
        dtypes = (op.get("key_dtype"), op.get("value_dtype"))
        for user in self._flow.users(op):
            if user.name == "tf.LookupTableExportV2":
                dtypes = (user.types[0].dtype, user.types[1].dtype)
            elif user.name.startswith("tf.LookupTable") and len(user.operands) == 3:
                dtypes = (ir.type_of(user.operands[1]).dtype, ir.type_of(user.operands[2]).dtype)
        # TensorFlow exports a table only to those who name its types, and some ops do not tell.
        candidates = _TABLE_TYPES if dtypes[0] is None else [dtypes]
        for candidate in candidates:
            try:
                keys, values = resources.table(op["shared_name"], *candidate)
            except InvalidModelError:
                if candidate is candidates[-1]:
                    raise
            else:
                if keys.ndim > 1:
                    # It exports its buckets, without telling which of them are in use.
                    raise UnsupportedError("a DenseHashTable is not supported")
                ir.set_attribute(op, "table_keys", keys)
                ir.set_attribute(op, "table_values", values)
                return


class HandleFlow:
    """Follows the handles of a module's variables and tables."""

    def __init__(self, module: ir.Module) -> None:
        self._functions = ir.functions(module)
        self._callers: dict[str, list[ir.Op]] = defaultdict(list)
        for op in ir.walk(module):
            for callee in ir.symbols_in(op.attribute_values):
                self._callers[callee].append(op)

    def callers(self, op: ir.Op) -> list[ir.Op]:
        """The ops that run the function in which `op` stands."""
        function = op.parent_op()
        assert isinstance(function, ir.Function)
        return self._callers[function.sym_name]

    def users(self, handle: ir.Op) -> Iterator[ir.Op]:
        """The ops that a handle reaches, through calls and control flow."""
        seen: set[ir.SSAValue] = {handle.results[0]}
        pending = list(seen)
        while pending:
            for use in pending.pop().uses:
                user = use.operation
                assert isinstance(user, ir.Op)
                aliases = self._aliases(user, use.index)
                if aliases is None:
                    yield user
                for alias in aliases or ():
                    if alias not in seen and alias.type == RESOURCE:
                        seen.add(alias)
                        pending.append(alias)

    def _aliases(self, op: ir.Op, position: int) -> list[ir.SSAValue] | None:
        """The values that an operand is passed on as, or None if `op` is its consumer."""
        if op.name in _FORWARDERS:
            return [op.results[position]]
        if op.name == "func.return":
            callers = self.callers(op)
            return [call.results[position] for call in callers if position < len(call.results)]
        callees = [self._functions[name] for name in ir.symbols_in(op.attribute_values)]
        if not callees:
            return None
        # A function's arguments are the last operands: a predicate or an index comes before them.
        from_end = position - len(op.operands)
        blocks = [callee.body.block for callee in callees]
        return [block.args[from_end] for block in blocks if len(block.args) >= -from_end]
