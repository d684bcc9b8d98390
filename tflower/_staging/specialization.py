"""Specialises a function of the `tf` or `tfl` level for the input shapes that it meets.

Where all of its ops convert, the function is one executable. Otherwise it runs in stages.
"""

from __future__ import annotations

import functools
import logging
import weakref
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from tflower._staging.context import BackendConversion, StagingContext
from tflower._staging.counting import keeping_counts, with_counts
from tflower._staging.covering import cover
from tflower._staging.custom_ops import custom_steps
from tflower._staging.generalizing import Generalizer
from tflower._staging.lasting_failures import lasting, without_lowering
from tflower._staging.plans import Planner
from tflower._staging.ready import Ready
from tflower._staging.recent import Recent, Weights
from tflower._staging.spans import Spans, example_of, is_open
from tflower._staging.staged_execution import Runner
from tflower._staging.stages import Code
from tflower_compiler import core, frontend, ir, pipeline
from tflower_compiler.expr import sizes
from tflower_compiler.host import is_string
from tflower_compiler.ir import reclaiming
from tflower_compiler.loops.layouts import domain_of
from tflower_runtime.elements import Shapes
from tflower_runtime.errors import MODEL_ERRORS, InputError, InvalidModelError
from tflower_runtime.executable import Executable, General, Guessing, State, is_generated
from tflower_runtime.inputs import allows, describe
from tflower_runtime.layout import Layout
from tflower_runtime.locks import compiling
from tflower_runtime.saved_code import Versions

_LOG = logging.getLogger("tflower")

_ACCESSES = (ir.variables.LOAD, ir.variables.STORE)


class _Legalized(NamedTuple):
    function: ir.Function | None
    """If all of it converts."""
    failures: Sequence[ir.Failure] = ()
    """Those that no stage can overcome."""
    is_dynamic: bool = False
    """Whether it takes counts or stages, whatever the shapes."""


class _Compiler:
    """Compiles converted functions, and equal ones only once while a stage holds the code."""

    def __init__(
        self,
        module: ir.Module,
        backend: pipeline.Backend,
        observe: pipeline.Observer = pipeline.unobserved,
    ) -> None:
        self._module, self._backend, self._observe = module, backend, observe
        self._code: weakref.WeakValueDictionary[Hashable, Code] = weakref.WeakValueDictionary()

    def executable(self, function: ir.Function) -> Executable:
        ir.set_public(function, True)
        variables = [op.clone() for op in ir.declarations(self._module)]
        module = ir.make_module([*variables, function])
        is_tosa = any(op.name.startswith("tosa.") for op in ir.walk(module))
        self._observe("tosa" if is_tosa else "stablehlo", module)
        return self._backend.compile(module, self._observe)

    def code(self, function: ir.Function) -> Code:
        content = ir.structure_of(function.body.block)
        code = self._code.get(content)
        if code is None:
            executable = self.executable(function)
            code = self._code[content] = Code(executable, function, _weights(function, executable))
        return code


def _constants(root: ir.Function | ir.Module) -> dict[int, np.ndarray]:
    return {id(array): array for op in ir.walk(root) if (array := op.constant) is not None}


def _constant_bytes(function: ir.Function, apart_from: ir.Module | None = None) -> int:
    shared = {} if apart_from is None else _constants(apart_from)
    return sum(array.nbytes for key, array in _constants(function).items() if key not in shared)


def _weights(function: ir.Function, executable: Executable) -> Weights:
    """Generated code shares the weights of its module. Any other has constants of its own."""
    if is_generated(executable):
        return executable.held_bytes
    return {id(executable): _constant_bytes(function)}


def _has_strings(function: ir.Function) -> bool:
    return any(map(is_string, ir.argument_types(function) + ir.result_types(function)))


def _must_take_turns(context: StagingContext, body: ir.Block) -> bool:
    """For a function in stages, whose ops are lowered only when a call reaches them."""
    steps = filter(None, map(context.host.step, context.planner.reachable_ops([body])))
    has_variables = bool(ir.variables.initial_values(context.module))
    return has_variables or any(step.must_take_turns for step in steps)


def _context(graph: frontend.Graph, model: frontend.Model, compiler: _Compiler) -> StagingContext:
    host = model.host | custom_steps()
    return StagingContext(
        graph.module, model.rules, host, Planner(graph.module, host), compiler.code
    )


def _context_for_any_backend(graph: frontend.Graph, model: frontend.Model) -> StagingContext:
    return _context(graph, model, _Compiler(graph.module, pipeline.InterpreterBackend()))


def _body(graph: frontend.Graph) -> ir.Block:
    return ir.functions(graph.module)[graph.function].body.block


def host_steps(graph: frontend.Graph, model: frontend.Model) -> list[ir.Op]:
    """The ops of `graph` that run on the host, whatever the backend."""
    context = _context_for_any_backend(graph, model)
    custom = custom_steps()
    ops = context.planner.reachable_ops([_body(graph)])
    return [op for op in ops if context.is_host_step(op) or custom.step(op)]


def converted_with_counts(
    graph: frontend.Graph, model: frontend.Model, function: ir.Function, types: Sequence[ir.Type]
) -> ir.Function:
    """`with_counts` for an export, which guesses no more than it must."""
    context = _context_for_any_backend(graph, model)
    return with_counts(replace(context, may_guess=False), function, types)


def result_shapes(
    graph: frontend.Graph, model: frontend.Model, shapes: Shapes
) -> list[ir.Shape | None]:
    """For inputs of `shapes`, without making code. None for a shape that only a call tells."""
    context = _context_for_any_backend(graph, model)
    rules = replace(model.rules, keeps_weights=True)
    conversion = BackendConversion(replace(context, rules=rules, may_guess=False))
    types = [ir.Type(shape, port.type.dtype) for shape, port in zip(shapes, graph.inputs)]
    try:
        function = conversion.run(ir.functions(graph.module)[graph.function], types)
    except (InputError, *MODEL_ERRORS):
        return [None] * len(graph.outputs)
    return [type_.shape if type_.is_static else None for type_ in ir.result_types(function)]


def _resized(ports: Sequence[frontend.Port], types: Sequence[ir.Type]) -> str:
    """Names the inputs that have other sizes than they declare."""
    return "; ".join(
        f"the input {port.name!r} must be {describe(port.type)}, but got {describe(type_)}"
        for port, type_ in zip(ports, types, strict=True)
        if not allows(port.type, type_.shape)
    )


@dataclass(frozen=True)
class _Staged:
    """An `Executable` for inputs of any shape."""

    runner: Runner
    block: ir.Block
    takes_turns: bool

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        return self.runner.call(self.block, inputs, self._own(state))

    def run_reusing(
        self, inputs: Sequence[np.ndarray], state: State, donated: Container[int]
    ) -> list[np.ndarray]:
        return self.runner.call(self.block, inputs, self._own(state), donated)

    def run_without_guesses(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        return self.runner.call_without_guesses(self.block, inputs, self._own(state))

    def _own(self, state: State) -> State:
        """A call that runs beside others reads the tables as they were when it started."""
        return state if self.takes_turns else dict(state)


@dataclass(frozen=True, eq=False)
class _Specialized:
    """`whole` is the function as one executable, if it can be that."""

    ready: Ready
    whole: Executable | None = None


@dataclass(frozen=True, eq=False)
class _General:
    """The whole function with symbolic sizes, as it was compiled for the shapes `hints`."""

    hints: Shapes
    ready: Ready
    whole: General

    @classmethod
    def of(cls, shapes: Shapes, specialized: _Specialized) -> _General:
        hints = tuple(tuple(map(sizes.hint, shape)) for shape in shapes)
        return cls(hints, specialized.ready, cast(General, specialized.whole))

    def for_shapes(self, shapes: Shapes) -> Ready | None:
        fitted = self.whole.for_shapes(shapes)
        if fitted is None:
            return None
        way, has_state = self.ready
        return Ready(replace(way, likely=fitted) if type(way) is Guessing else fitted, has_state)


class Specializer:
    """Makes code for the input shapes that the graph allows: for one set of them, or for many."""

    def __init__(
        self,
        graph: frontend.Graph,
        model: frontend.Model,
        backend: pipeline.Backend,
        observe: pipeline.Observer,
        saved: Versions = (),
    ) -> None:
        """`saved` is the graph's code from a file, which its module runs without asking here."""
        self._function = ir.functions(graph.module)[graph.function]
        self._ports = graph.inputs
        self._dtypes = [port.type.dtype for port in graph.inputs]
        self._is_static = all(port.type.is_static for port in graph.inputs)
        self._compiler = _Compiler(graph.module, backend, observe)
        self._context = _context(graph, model, self._compiler)
        self._for_all_shapes: Ready | None = None
        """Set once it is clear that the function needs stages."""
        self._checked: dict[Shapes, _Legalized] = {}
        """What was last converted only to check it, which is mostly compiled next."""
        self._refusal: Exception | None = None
        """The first that `prepare` met. It is raised if the ranges come to one shape at most."""
        self._kept: Recent[_Specialized] = Recent()
        self._general: tuple[_General, ...] = ()
        """It is replaced and never changed, since calls take no lock."""
        self._may_generalize = pipeline.takes_symbols(backend)
        self._takes_counts = pipeline.takes_counts(backend)
        self._saved = [
            code.program.signature.layout or domain_of(shapes)
            for shapes, code in saved
            if code.processor.is_here
        ]
        declared = [port.type for port in graph.inputs]
        self._generalizer = Generalizer(declared, self._compile_general, self._is_general_for)
        for shapes, _ in saved:
            self._generalizer.note(shapes)

    def failures(self, types: Sequence[ir.Type]) -> list[ir.Failure]:
        """The ops that cannot run on inputs of `types`, as far as that can be known yet."""
        if all(type_.is_static for type_ in types):
            shapes = tuple(type_.shape for type_ in types)
            self._checked = {shapes: self._legalize(*shapes)}
            return [*self._checked[shapes].failures]
        return without_lowering(self._context, [self._function.body.block])

    def native_result_shapes(self, shapes: Shapes) -> Shapes | None:
        """Those of the machine code that there is for `shapes`, if it is sure of them."""
        ready = self._known(shapes)
        return getattr(ready and ready.executable, "result_shapes", None)

    def ready(self, shapes: Shapes) -> Ready:
        """The code for inputs of `shapes`, which may take no others. Compiles it if need be."""
        if known := self._known(shapes):
            return known
        with compiling():
            ready = self._known(shapes) or self._generalize(shapes) or self._for_all_shapes
            if not (ready or self._generalizer.skips_fixed or self._is_static):
                self._checked = {shapes: self._checked.get(shapes) or self._legalize(*shapes)}
                if self._checked[shapes].is_dynamic and self._may_count:
                    self._generalizer.skips_fixed = True
                    ready = self._generalize(shapes)
            return ready or self._compile(*shapes).ready

    def prepare(self, spans: Spans) -> Shapes | None:
        """Compiles ahead of calls. Gives shapes within `spans` that it left out, if any."""
        if not is_open(spans):
            if not self._for_all_shapes:
                self.add_fixed(cast(Shapes, spans))
            return None
        if not self._may_generalize:
            return tuple(map(example_of, spans))
        self._context.variation.is_seen = True
        layouts = [*self._saved, *(one.whole.layout for one in self._general)]
        missed = cover(self, spans, layouts)
        refusal, self._refusal, self._checked = self._refusal, None, {}
        if refusal and not layouts and not self._general and len(self.compiled()) <= 1:
            raise refusal
        return missed

    def add_fixed(self, shapes: Shapes) -> None:
        if not self._kept.get(shapes):
            self._generalizer.note(shapes)
            self._compile(*shapes)

    def add_general(self, shapes: Shapes) -> Layout | None:
        if (general := self._compile_general(shapes)) is None:
            return None
        self._generalizer.note(general.hints)
        return general.whole.layout

    def is_whole(self, shapes: Shapes) -> bool | None:
        try:
            self._checked = {shapes: self._legalize(*shapes)}
            function, failures, is_dynamic = self._checked[shapes]
            if failures:
                raise ir.unsupported_error(failures)
        except (InputError, *MODEL_ERRORS) as error:
            self._refusal = self._refusal or error
            return None
        return bool(function) or (not self._for_all_shapes if is_dynamic else None)

    def compiled(self) -> list[tuple[Shapes, Executable]]:
        """Each version that needs no stages, with the shapes that it was compiled for."""
        fixed = [(shapes, one.whole) for shapes, one in self._kept.items() if one.whole]
        return [*fixed, *((one.hints, one.whole) for one in self._general)]

    @functools.cached_property
    def _staged(self) -> _Staged:
        """It is first asked for under the compiler's lock, which planning needs."""
        context = replace(self._context, takes_symbols=self._may_generalize)
        body = self._function.body.block
        interpreter = _Compiler(ir.make_module([]), pipeline.InterpreterBackend())

        def moving(function: ir.Function) -> Code:
            """The interpreter starts at once, but knows no symbols."""
            return (self._compiler if ir.scope_of(function) else interpreter).code(function)

        mover = Runner(replace(context, compile=moving))
        return _Staged(Runner(context, mover), body, _must_take_turns(context, body))

    def _in_stages(self) -> Ready:
        return Ready(self._staged, self._staged.takes_turns)

    def _known(self, shapes: Shapes) -> Ready | None:
        if kept := self._kept.get(shapes):
            return kept.ready
        for general in self._general:
            if ready := general.for_shapes(shapes):
                return ready
        return self._for_all_shapes

    def _is_general_for(self, shapes: Shapes) -> bool:
        return any(one.whole.layout.fit(shapes) for one in self._general)

    def _generalize(self, shapes: Shapes) -> Ready | None:
        candidates = self._generalizer.candidates(shapes) if self._may_generalize else ()
        return next(filter(None, (general.for_shapes(shapes) for general in candidates)), None)

    def _compile_general(self, shapes: Shapes) -> _General | None:
        """None if anything goes wrong: the code for one shape then runs, or says what is amiss."""
        try:
            specialized = self._on_symbols(list(map(ir.Type, shapes, self._dtypes)))
        except Exception:
            name = self._function.sym_name
            _LOG.debug("%s gets no code for the shapes %s", name, shapes, exc_info=True)
            return None
        if specialized is None:
            return None
        self._general += (_General.of(shapes, specialized),)
        return self._general[-1]

    def _on_symbols(self, types: Sequence[ir.Type]) -> _Specialized | None:
        if not self._generalizer.skips_fixed:
            conversion = BackendConversion(self._context)
            function = conversion.run(self._function, types)
            if not (left := self._left(conversion, types)):
                specialized = None if _has_strings(function) else self._specialized(function)
                garbage = _constant_bytes(function, self._context.module)
                del function, conversion
                reclaiming.note_garbage(garbage)
                return specialized
            if any(lasting(self._context, failure) for failure in left):
                raise ir.unsupported_error(conversion.failures)
        # Code for one shape may unroll what counts or stages can do for all.
        self._context.variation.is_seen = True
        return self._counting(types)

    def _left(self, conversion: ir.Conversion, types: Sequence[ir.Type]) -> list[ir.Failure]:
        """An op that gave only its declared shape is gone, but resizing may have changed that."""
        is_resized = bool(conversion.failures and _resized(self._ports, types))
        return [failure for failure in conversion.failures if failure.remains or is_resized]

    def _blame_resizing(self, shapes: Shapes, misfit: InvalidModelError) -> None:
        if resized := _resized(self._ports, list(map(ir.Type, shapes, self._dtypes))):
            raise InputError(f"{resized}. The model does not resize so: {misfit}") from None

    def _legalize(self, *shapes: ir.Shape) -> _Legalized:
        types = list(map(ir.Type, shapes, self._dtypes))
        conversion = BackendConversion(self._context)
        try:
            function = conversion.run(self._function, types)
        except InvalidModelError as error:
            self._generalizer.forget(shapes)
            if not conversion.failures:
                self._blame_resizing(shapes, error)
            if self._is_static and not conversion.failures:
                raise
            # The fault may lie in a branch that no call takes. Stages tell, and blame the call.
            return _Legalized(None)
        left = self._left(conversion, types)
        if not left and not _has_strings(function):
            return _Legalized(function)
        failures = [part for failure in left for part in lasting(self._context, failure)]
        self._for_all_shapes = None if failures or self._may_count else self._in_stages()
        return _Legalized(None, failures, is_dynamic=not failures)

    @functools.cached_property
    def _may_count(self) -> bool:
        ops = self._context.planner.reachable_ops([self._function.body.block])
        is_on_host = _has_strings(self._function) or any(map(self._context.is_host_step, ops))
        return self._takes_counts and not is_on_host

    def _counting(self, types: Sequence[ir.Type]) -> _Specialized | None:
        """One executable that finds its sizes in the data. Failing that, stages take all shapes."""
        try:
            if self._may_count and not self._for_all_shapes:
                with keeping_counts():
                    return self._specialized(with_counts(self._context, self._function, types))
        except Exception:
            _LOG.debug("%s runs in stages", self._function.sym_name, exc_info=True)
        self._for_all_shapes = self._in_stages()
        return None

    def _compile(self, *shapes: ir.Shape) -> _Specialized:
        checked = self._checked.pop(shapes, None)
        function, failures, is_dynamic = checked or self._legalize(*shapes)
        if failures:
            self._generalizer.forget(shapes)
            raise ir.unsupported_error(failures)
        if function is None:
            counting = is_dynamic and self._counting(list(map(ir.Type, shapes, self._dtypes)))
            if counting and (ready := _General.of(shapes, counting).for_shapes(shapes)):
                specialized = _Specialized(ready, counting.whole)
            else:
                specialized = _Specialized(self._in_stages())
            self._kept.put(shapes, specialized)
            return specialized
        try:
            specialized, is_first = self._specialized(function), not self._kept.items()
        except InvalidModelError as error:
            self._generalizer.forget(shapes)
            self._blame_resizing(shapes, error)
            raise
        self._kept.put(shapes, specialized, _weights(function, cast(Executable, specialized.whole)))
        # The source's constants go only with the module, so they count once.
        size = _constant_bytes(function, self._context.module)
        reclaiming.note_held(_constant_bytes(function) - size if is_first else 0)
        del function
        reclaiming.note_garbage(size)
        return specialized

    def _specialized(self, function: ir.Function) -> _Specialized:
        has_state = any(op.name in _ACCESSES for op in ir.walk(function))
        checks = (op for op in ir.walk(function) if op.name == core.CHECK)
        guesses = ir.counts_of(function) or any(op.get("is_guess") for op in checks)
        whole = self._compiler.executable(function)
        if not guesses:
            return _Specialized(Ready(whole, has_state), whole)
        guessing = Guessing(whole, self._staged.run_without_guesses)
        return _Specialized(Ready(guessing, self._staged.takes_turns), whole)
