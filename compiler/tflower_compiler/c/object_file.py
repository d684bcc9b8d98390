"""Makes one relocatable object of programs, their constants, the thread pool and C functions."""

from __future__ import annotations

import ctypes
import errno
import hashlib
import string
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

import llvmlite.binding as llvm
import numpy as np

from tflower_compiler.c.capacities import Span
from tflower_compiler.c.fitting import REFUSALS, fit_body
from tflower_compiler.c.processor_check import BASELINES, check_text
from tflower_compiler.c.versions import Version, gather_weights
from tflower_compiler.cpu.targets import Target
from tflower_runtime import entropy, journal, native
from tflower_runtime.errors import InputError, UnsupportedError
from tflower_runtime.layout import with_sizes
from tflower_runtime.support import journal_text, thread_pool_text
from tflower_runtime.thread_pool import pool_bytes

_PUBLIC = "public."
"""How `interface.ll` marks the functions that the header declares."""
_RESERVED = "__"
"""LLVM calls the functions of `halves.ll` by their exact names."""

_POINTER_BYTES = 8
_ALIGNMENT = 128
"""A multiple of `native.ALIGNMENT` that also keeps the pool's lines apart."""
_MOST_CONSTANT_BYTES = 2000 * 2**20
"""Code reaches its data by offsets of 32 bits, with a sign."""


class _Layout:
    """Gives each of a series of parts an aligned offset."""

    def __init__(self) -> None:
        self.bytes = 0

    def add(self, size: int) -> int:
        offset = self.bytes
        self.bytes += -(-size // _ALIGNMENT) * _ALIGNMENT
        return offset


def status_messages(versions: Sequence[Version], spans: Sequence[Span]) -> list[str]:
    """Those of the statuses from 1 on. Each version's checks have numbers of their own."""
    checks = [message for version in versions for message in version.signature.messages]
    if not _has_ranges(spans):
        return checks
    unknown = ["?"] * max(len(version.layout.table) for version in versions)
    return [*REFUSALS, *(with_sizes(message, unknown) for message in checks)]


def object_code(
    name: str,
    versions: Sequence[Version],
    spans: Sequence[Span],
    arena_bytes: int,
    state: Mapping[str, np.ndarray],
    initial: Mapping[str, np.ndarray],
    target: Target,
) -> bytearray:
    """`spans` has the sizes of each input, and `arena_bytes` must do for all of them.

    A new model has the variables of `state`. A reset gives those that it writes their `initial`.
    """
    signatures = [version.signature for version in versions]
    if len({(*sorted(one.state_outputs), "", *sorted(one.in_place)) for one in signatures}) > 1:
        raise UnsupportedError("it updates its variables in other ways at some sizes of the ranges")
    signature, (weights, tables) = signatures[0], gather_weights(versions)
    written = sorted(signature.state_outputs, key=signature.in_place.__contains__)
    read = dict.fromkeys(variable for one in signatures for variable in one.state_inputs)
    unchanging = [variable for variable in read if variable not in written]
    # Constants would triple in size as text, so they go where LLVM has put a marker instead.
    marker = hashlib.sha256("".join(one.program.text for one in versions).encode()).hexdigest()
    constants = _Layout()
    constants.add(max(weights.nbytes, len(marker)))
    offsets = {variable: constants.add(state[variable].nbytes) for variable in unchanging}
    first_state = constants.bytes
    offsets |= {variable: constants.add(state[variable].nbytes) for variable in written}
    state_bytes = constants.bytes - first_state
    contents = [(offset, state[variable]) for variable, offset in offsets.items()]
    initial_state = first_state
    if any(state[variable].tobytes() != initial[variable].tobytes() for variable in written):
        initial_state = constants.add(state_bytes)
        contents += [(offsets[variable] + state_bytes, initial[variable]) for variable in written]
    if constants.bytes > _MOST_CONSTANT_BYTES:
        raise UnsupportedError(
            f"its weights take {constants.bytes >> 20:,} MiB, "
            f"and an object file holds {_MOST_CONSTANT_BYTES >> 20:,} MiB at most"
        )
    in_state = {variable: offsets[variable] - first_state for variable in written}
    second_room = _Layout()
    second_room.add(min((in_state[name] for name in signature.in_place), default=state_bytes))
    journals = {v: second_room.add(journal.capacity(state[v].nbytes)) for v in signature.in_place}
    buffers = [_buffers(one, len(spans), offsets, in_state, journals) for one in signatures]
    streams = entropy.variables({variable: initial[variable] for variable in written})
    interface = string.Template(_source("interface.ll")).substitute(
        _model_layout(state_bytes, second_room.bytes, arena_bytes),
        marker=marker,
        marker_bytes=len(marker),
        rest_bytes=constants.bytes - len(marker),
        alignment=_ALIGNMENT,
        declare_versions="\n".join(
            f"declare i32 @{_entry(n)}(ptr, ptr)" for n in range(len(tables))
        ),
        success=native.SUCCESS,
        not_supported=errno.ENOTSUP,
        baseline=BASELINES[target.architecture],
        processor_check=check_text(target),
        first_state=first_state,
        initial_state=initial_state,
        draw_entropy=_draw_entropy(in_state[variable] for variable in streams),
        undo=journal.UNDO,
        start_journals="\n".join(_start_journal(at, in_state[v]) for v, at in journals.items()),
        buffer_count=max(map(len, buffers)),
        call_version=_call_version(signatures, buffers, tables, len(REFUSALS) * _has_ranges(spans)),
    )
    texts = [thread_pool_text(target.triple), _source("halves.ll")]
    texts.append(f"{interface}\n{_running(versions, spans)}")
    if journals:
        texts.append(journal_text())
    code = bytearray(_compile(name, [one.program.text for one in versions], texts, target))
    block = np.frombuffer(code, np.uint8, constants.bytes, code.index(marker.encode()))
    block[: weights.nbytes] = weights
    for offset, value in contents:
        block[offset : offset + value.nbytes] = value.ravel().view(np.uint8)
    return code


def _source(file: str) -> str:
    return resources.files(__package__).joinpath(file).read_text()


def _has_ranges(spans: Sequence[Span]) -> bool:
    return any(isinstance(size, range) for span in spans for size in span)


def _entry(version: int) -> str:
    return f"version{version}"


def _running(versions: Sequence[Version], spans: Sequence[Span]) -> str:
    """The header's functions that run the model."""
    if not _has_ranges(spans):
        return _source("fixed.ll")
    table_size = max(len(version.layout.table) for version in versions)
    template = string.Template(_source("sized.ll"))
    return template.substitute(fit=fit_body(versions, spans), table_size=table_size)


def _model_layout(state_bytes: int, second_bytes: int, arena_bytes: int) -> dict[str, object]:
    """Where the parts of a model lie, and the instructions that point its first part at them."""
    model = _Layout()
    current_at = ctypes.sizeof(native.Context)
    attempt_at, threads_at, born_at = (current_at + n * _POINTER_BYTES for n in (1, 2, 3))
    model.add(born_at + _POINTER_BYTES)
    first_room, second_room = model.add(state_bytes), model.add(second_bytes)
    links = {
        "arena": (native.Context.arena.offset, "%model", model.add(arena_bytes)),
        "pool": (native.Context.pool.offset, "%model", model.bytes),
    }
    return {
        "link_parts": "\n".join(
            f"%{part} = getelementptr i8, ptr {base}, i64 {offset}\n"
            f"%{part}_at = getelementptr i8, ptr %model, i64 {field}\n"
            f"store ptr %{part}, ptr %{part}_at"
            for part, (field, base, offset) in links.items()
        ),
        "weights_at": native.Context.weights.offset,
        "current_at": current_at,
        "attempt_at": attempt_at,
        "threads_at": threads_at,
        "born_at": born_at,
        "first_room": first_room,
        "second_room": second_room,
        "state_bytes": state_bytes,
        "pool": model.bytes,
        "shared_bytes": pool_bytes(0),
        "thread_bytes": pool_bytes(1) - pool_bytes(0),
    }


def _draw_entropy(offsets: Iterable[int]) -> str:
    """Fills the variables at `offsets` in `%current`, and returns whether that worked."""
    lines, status = [], "0"
    for at in offsets:
        lines += [
            f"%stream{at} = getelementptr i8, ptr %current, i64 {at}",
            f"%drawn{at} = call i32 @getentropy(ptr %stream{at}, i64 {entropy.ZEROS.nbytes})",
            f"%status{at} = or i32 {status}, %drawn{at}",
        ]
        status = f"%status{at}"
    return "\n".join([*lines, f"%has_worked = icmp eq i32 {status}, 0", "ret i1 %has_worked"])


def _start_journal(at: int, variable: int) -> str:
    """Goes back to `%mark` of the journal `at` an offset in the second room, and empties it."""
    return (
        f"%journal{at} = getelementptr i8, ptr %second, i64 {at}\n"
        f"%variable{at} = getelementptr i8, ptr %first, i64 {variable}\n"
        f"call void @{journal.UNDO}(ptr %journal{at}, ptr %variable{at}, i64 %mark)\n"
        f"store i64 0, ptr %journal{at}"
    )


def _buffers(
    signature: native.Signature,
    inputs: int,
    offsets: Mapping[str, int],
    in_state: Mapping[str, int],
    journals: Mapping[str, int],
) -> list[tuple[str, int]]:
    """For each buffer of the calling convention, a pointer of `interface.ll` and an offset."""
    read = {name: ("@constants", offset) for name, offset in offsets.items()}
    read |= {
        name: ("%first" if name in journals else "%current", in_state[name]) for name in in_state
    }
    written = {name: ("%next", offset) for name, offset in in_state.items()}
    written |= {name: ("%second", offset) for name, offset in journals.items()}
    outputs = len(signature.results) - len(in_state)
    return [
        *(("%inputs", number * _POINTER_BYTES) for number in range(inputs)),
        *([("%table", 0)] if signature.layout else []),
        *(read[name] for name in signature.state_inputs),
        *(("%outputs", number * _POINTER_BYTES) for number in range(outputs)),
        *(written[name] for name in signature.state_outputs),
    ]


def _call_version(
    signatures: Sequence[native.Signature],
    buffers: Sequence[Sequence[tuple[str, int]]],
    tables: Sequence[int],
    earlier_statuses: int,
) -> str:
    """Calls the program of `%version` with its buffers and weights, and gives the `%status`."""
    numbers = range(len(signatures))
    cases = " ".join(f"i32 {number}, label %call{number}" for number in numbers[1:])
    lines = [f"switch i32 %version, label %call0 [{cases}]"]
    for n, signature in enumerate(signatures):
        lines += [
            f"call{n}:",
            f"%weights{n} = getelementptr i8, ptr @constants, i64 {tables[n]}",
            f"store ptr %weights{n}, ptr %weights_at",
            *(_gather(n, slot, *place) for slot, place in enumerate(buffers[n])),
            f"%own{n} = call i32 @{_entry(n)}(ptr %model, ptr %buffers)",
            f"%is_check{n} = icmp sgt i32 %own{n}, {native.SUCCESS}",
            f"%check{n} = add i32 %own{n}, {earlier_statuses}",
            f"%status{n} = select i1 %is_check{n}, i32 %check{n}, i32 %own{n}",
            "br label %called",
        ]
        earlier_statuses += len(signature.messages)
    statuses = ", ".join(f"[%status{number}, %call{number}]" for number in numbers)
    return "\n".join([*lines, "called:", f"%status = phi i32 {statuses}"])


def _gather(version: int, slot: int, base: str, offset: int) -> str:
    """The caller's two lists hold pointers to their buffers. The others hold the buffers."""
    tag = f"{version}.{slot}"
    buffer = f"%place{tag}"
    lines = [f"{buffer} = getelementptr i8, ptr {base}, i64 {offset}"]
    if base in ("%inputs", "%outputs"):
        lines.append(f"%given{tag} = load ptr, ptr {buffer}")
        buffer = f"%given{tag}"
    lines.append(f"%slot{tag} = getelementptr ptr, ptr %buffers, i64 {slot}")
    return "\n".join([*lines, f"store ptr {buffer}, ptr %slot{tag}"])


def _compile(name: str, programs: Sequence[str], others: Sequence[str], target: Target) -> bytes:
    def parsed(number: int, context: llvm.ContextRef) -> llvm.ModuleRef:
        program = llvm.parse_assembly(programs[number], context)
        program.get_function(native.ENTRY).name = _entry(number)
        return program

    with llvm.create_context() as context, parsed(0, context) as module:
        for number in range(1, len(programs)):
            module.link_in(parsed(number, context))
        for text in others:
            module.link_in(llvm.parse_assembly(text, context))
        module.name = name
        name_symbols(module, name)
        module.verify()
        code: bytes = target.machine().emit_object(module)
    return code


def name_symbols(module: llvm.ModuleRef, name: str) -> None:
    """Hides all but the header's functions, so that any number of objects link together."""
    defined = [function for function in module.functions if not function.is_declaration]
    public = [function for function in defined if function.name.startswith(_PUBLIC)]
    for function in defined:
        if not function.name.startswith(_PUBLIC):
            function.linkage = "internal"
            if not function.name.startswith(_RESERVED):
                function.name = f"{name}.{function.name}"
    for function in public:
        function.name = wanted = f"{name}_{function.name.removeprefix(_PUBLIC)}"
        if function.name != wanted:
            raise InputError(f"the name {name!r} will not do: the C library has a {wanted}")
