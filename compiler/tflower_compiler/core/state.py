"""Turns loads and stores of variables into arguments and results.

Below this pass a function is pure. It takes the variables of its `state_inputs` attribute after
its own arguments, and returns new values for those of `state_outputs` after its own results. The
runtime keeps them, and so can commit them only once a call has succeeded.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler import ir
from tflower_compiler.core.tensors import WHILE
from tflower_compiler.ir import variables
from tflower_runtime.errors import InvalidModelError

LOOPS = (WHILE, "stablehlo.while", "tosa.while_loop")


def state_names(function: ir.Function) -> tuple[list[str], list[str]]:
    """The variables that `function` takes, and those that it returns."""
    attributes = ir.attributes_of(function)
    return attributes.get("state_inputs", []), attributes.get("state_outputs", [])


def verify_state(module: ir.Module, function: ir.Function) -> None:
    """The variables that `function` names must be its last arguments and results."""
    declared = _declared_types(module)
    signature = ir.argument_types(function), ir.result_types(function)
    for names, types in zip(state_names(function), signature, strict=True):
        is_listed = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if not is_listed or [*map(declared.get, names)] != types[len(types) - len(names) :]:
            raise InvalidModelError(f"the variables {names} do not end the types {types}")


def _declared_types(module: ir.Module) -> dict[str, ir.Type]:
    ops = (op for op in ir.declarations(module) if op.name == variables.DECLARE)
    return {op["sym_name"]: op["type"] for op in ops}


@ir.register_pass("core-thread-state")
def thread_state(module: ir.Module) -> ir.Module:
    """Pass variables in and out of functions, and through their control flow."""
    types = _declared_types(module)
    for function in ir.functions(module).values():
        block = function.body.block
        used = _accessed(block, (variables.LOAD, variables.STORE))
        if not used:
            continue
        if any(state_names(function)):
            raise InvalidModelError("a function that takes its variables cannot also load them")
        if missing := [name for name in used if name not in types]:
            raise InvalidModelError(f"the variable {missing[0]!r} is not defined")
        written = _accessed(block, (variables.STORE,))
        current = {name: ir.add_argument(block, types[name]) for name in used}
        _thread(block, dict(current), written)
        ir.set_attribute(function, "state_inputs", used)
        ir.set_attribute(function, "state_outputs", written)
    return module


def access_variables_once(module: ir.Module) -> None:
    """Loads them first and stores them last.

    IREE and Arm's reference model both get a store inside a loop wrong.
    """
    for function in ir.functions(thread_state(module)).values():
        _load_and_store(function)
        function.attributes.pop("state_inputs", None)
        function.attributes.pop("state_outputs", None)


def _load_and_store(function: ir.Function) -> None:
    loaded, stored = state_names(function)
    block = function.body.block
    end, arguments = ir.terminator(block), block.args[len(block.args) - len(loaded) :]
    with ir.Builder().active() as loads:
        for name, argument in zip(loaded, arguments, strict=True):
            argument.replace_all_uses_with(variables.load(name, ir.type_of(argument)).ssa)
            block.erase_arg(argument)
    count = len(end.operands) - len(stored)
    with ir.Builder().active() as stores:
        for name, value in zip(stored, end.operands[count:], strict=True):
            variables.store(name, ir.Value(value))
    end.operands = end.operands[:count]
    Rewriter.inline_block(loads.block, InsertPoint.at_start(block))
    Rewriter.inline_block(stores.block, InsertPoint.before(end))


def _accessed(root: ir.Block | ir.Op, accesses: Sequence[str]) -> list[str]:
    return sorted({str(op["global"]) for op in ir.walk(root) if op.name in accesses})


def _thread(block: ir.Block, current: dict[str, ir.SSAValue], yielded: Sequence[str]) -> None:
    for op in ir.body_ops(block):
        if op.name in (variables.LOAD, variables.STORE):
            counts = len(op.results), len(op.operands)
            if counts != ((1, 0) if op.name == variables.LOAD else (0, 1)):
                raise InvalidModelError(f"{ir.place_of(op)} must move one value")
            name, value = str(op["global"]), (*op.results, *op.operands)[0]
            if value.type != current[name].type:
                raise InvalidModelError(f"{name!r} is a {current[name].type}, not a {value.type}")
            if op.name == variables.LOAD:
                value.replace_all_uses_with(current[name])
            else:
                current[name] = value
            block.erase_op(op)
        elif op.regions:
            _thread_control_flow(op, current)
    end = ir.terminator(block)
    end.operands = [*end.operands, *(current[name] for name in yielded)]


def _thread_control_flow(op: ir.Op, current: dict[str, ir.SSAValue]) -> None:
    written = _accessed(op, (variables.STORE,))
    before = [current[name] for name in written]
    is_loop = op.name in LOOPS
    if is_loop and _accessed(op.blocks[0], (variables.STORE,)):
        raise InvalidModelError("the condition of a loop writes to a variable")
    for number, block in enumerate(op.blocks):
        inner = dict(current)
        if is_loop:
            inner |= {n: ir.add_argument(block, current[n].type) for n in written}
        _thread(block, inner, [] if is_loop and number == 0 else written)
    operands = [*op.operands, *(before if is_loop else [])]
    types = [*op.types, *map(ir.type_of, before)]
    blocks = [region.detach_block(0) for region in op.regions]
    wider = ir.make_op(op.name, operands, types, op.attribute_values, blocks, op.node)
    ir.replace_op(op, wider)
    current.update(zip(written, wider.results[len(op.results) :], strict=True))
