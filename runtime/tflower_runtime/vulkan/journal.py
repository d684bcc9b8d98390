"""The shaders and sizes of a journal, which lets a device take back its writes to a variable.

A journal counts its entries in its first word. An entry is the number of a word in one binding of
the variable, and what that word held. Every invocation adds one, even if it stands for no write,
so the worker knows where each dispatch's entries lie without reading anything back.
"""

from __future__ import annotations

from collections.abc import Callable

from tflower_runtime.vulkan.program import BUFFER_UNIT, WORD_BYTES, Binding, Dispatch, Keep

_THREADS = 64
_ENTRY_BYTES = 2 * WORD_BYTES
_SIZE_DIVISOR = 8
"""A journal has this fraction of its variable's size. A judgement: a device commits all of it."""
_MOST_ENTRIES = _THREADS * 65535
"""As many as one row of workgroups covers on any device."""

_START = """struct Journal {{ used: {counter}, entries: array<vec2<u32>> }}
@compute @workgroup_size({threads})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {{"""

# The offsets are int64, and the low word of the -1 that stands for no write is 2**32 - 1.
_KEEP = """@group(0) @binding(0) var<storage, read_write> journal: Journal;
@group(0) @binding(1) var<storage, read> words: array<u32>;
@group(0) @binding(2) var<storage, read> offsets: array<vec2<u32>>;
{start}
  if id.x >= {entries} {{ return; }}
  let word = offsets[id.x / {span}].x / 4u + id.x % {span} - {first}u;
  let slot = atomicAdd(&journal.used, 1u);
  if slot < {capacity}u {{ journal.entries[slot] = vec2(word, words[min(word, {last}u)]); }}
}}"""
_COUNTS = "@group(0) @binding(3) var<storage, read> counts: vec2<u32>;\n"

_UNDO = """@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(0) @binding(1) var<storage, read> journal: Journal;
@group(0) @binding(2) var<storage, read> bounds: vec2<u32>;
{start}
  if bounds.x + id.x >= bounds.y {{ return; }}
  let entry = journal.entries[bounds.x + id.x];
  if entry.x < arrayLength(&words) {{ words[entry.x] = entry.y; }}
}}"""


def capacity(size: int) -> int:
    """The entries in the journal of a variable of `size` bytes."""
    return min(size // _SIZE_DIVISOR // _ENTRY_BYTES, _MOST_ENTRIES)


def buffer_bytes(size: int) -> int:
    return (capacity(size) * _ENTRY_BYTES // BUFFER_UNIT + 2) * BUFFER_UNIT


def keeping(
    log: int,
    parts: list[Binding],
    offsets: Binding,
    runs: int,
    length: int,
    table: Callable[[list[int]], Binding] | None = None,
) -> list[Keep]:
    """Notes in the buffer `log` so many `runs` of `length` bytes of the variable in `parts`.

    Where those two differ from call to call, `table` says where a shader finds such numbers.
    """
    size = sum(part.size for part in parts)
    # A run of narrow elements may start in the middle of a word.
    span = -(-(length + WORD_BYTES - 1) // WORD_BYTES)
    entries = runs * span
    if entries * len(parts) > capacity(size):
        return [Keep(parts[0].buffer)]
    counts = [table([entries, span])] if table else []

    def dispatch(part: Binding) -> Dispatch:
        shader = _COUNTS * len(counts) + _KEEP.format(
            start=_START.format(counter="atomic<u32>", threads=_THREADS),
            entries="counts.x" if counts else f"{entries}u",
            span="counts.y" if counts else f"{span}u",
            first=part.offset // WORD_BYTES,
            last=part.size // WORD_BYTES - 1,
            capacity=capacity(size),
        )
        bindings = Binding(log, 0, buffer_bytes(size)), part, offsets, *counts
        return Dispatch(shader, bindings, 1, (-(-entries // _THREADS), 1))

    return [Keep(part.buffer, dispatch(part), entries) for part in parts]


def undoing(keep: Keep, target: int, log: int, bounds: Binding) -> Dispatch:
    """Puts what `keep` noted into `target`. `bounds` holds its first entry and its end."""
    assert keep.dispatch is not None
    entries, part, *_ = keep.dispatch.bindings
    bindings = part._replace(buffer=target), entries._replace(buffer=log), bounds
    shader = _UNDO.format(start=_START.format(counter="u32", threads=_THREADS))
    return Dispatch(shader, bindings, 1, keep.dispatch.workgroups)
