"""The custom ops that Google's converters and quantizer write into language models.

Where such an op is a composite instead, its decomposition says what it means.
"""

from __future__ import annotations

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.variables import var_handle
from tflower_tflite.general.custom import Options, read_numbers, require_tensors
from tflower_tflite.general.registry import lowers
from tflower_tflite.lowerings.rotations import rotated

_DEFAULT_CACHE_LENGTH = 2048
"""That of LiteRT's kernel."""


@lowers("custom:odml.scaled_dot_product_attention")
def attention(
    query: Value, key: Value, value: Value, mask: Value | None = None, *, options: bytes
) -> Value:
    """The operands are (batch, position, head, channel). Neighbouring heads may share keys."""
    require_tensors(np.float32, query, key, value, rank=4)
    (batch, rows, heads, channels), (_, length, shared, _) = query.shape, key.shape
    fits = key.shape == (batch, length, shared, channels) and value.shape[:3] == key.shape[:3]
    if not (fits and shared and channels and heads % shared == 0):
        raise InvalidModelError(f"{query.type} cannot attend to {key.type} and {value.type}")
    given = read_numbers(options) if options else {}
    scale, cap = given.get("scale", channels**-0.5), given.get("logit_cap", 0)

    def by_head(x: Value) -> Value:
        return hlo.transpose(x, [0, 2, 1, 3])

    def grouped(x: Value) -> Value:
        """The heads that share keys are only more rows of one product."""
        return hlo.reshape(x, [batch, shared, heads // shared * rows, x.shape[-1]])

    scaled = by_head(query * scale)
    products = hlo.matmul(grouped(scaled), by_head(key), transpose_rhs=True)
    scores = hlo.reshape(products, [batch, heads, rows, length])
    if cap:
        scores = hlo.tanh(scores / cap) * cap
    if mask is not None:
        require_tensors(np.float32, mask)
        scores += hlo.broadcast_to(mask, scores.shape)
    powers = hlo.exponential(scores - hlo.reduce_max(scores, [3], keep_dims=True))
    shares = powers / hlo.reduce_sum(powers, [3], keep_dims=True)
    mixed = hlo.matmul(grouped(shares), by_head(value))
    return by_head(hlo.reshape(mixed, [batch, heads, rows, value.shape[-1]]))


def _require_entries(cache: ir.Type, positions: Value, *entries: Value) -> None:
    require_tensors(np.float32, *entries, rank=4)
    shape = (cache.shape[0], positions.size, *cache.shape[2:])
    if positions.rank != 1 or not positions.size or any(x.shape != shape for x in entries):
        found = " and ".join(str(x.type) for x in entries)
        raise InvalidModelError(f"{found} at the positions {positions.type} do not fit {cache}")


@lowers("custom:odml.update_external_kv_cache")
def update_external_cache(
    keys: Value, values: Value, positions: Value, new_keys: Value, new_values: Value
) -> list[Value]:
    """A position below the one before it starts the padding, which is not stored."""
    require_tensors(np.float32, keys, values, rank=4)
    require_tensors(np.int32, positions, rank=1)
    _require_entries(keys.type, positions, new_keys, new_values)
    if keys.shape != values.shape:
        raise InvalidModelError(f"its caches {keys.type} and {values.type} differ")
    count, length = positions.size, keys.shape[1]
    steps = hlo.iota([count], 0, np.int32)
    falls = positions < hlo.pad_axis(hlo.slice_axis(positions, 0, 0, count - 1), -1, 0, 1, 0)
    is_stored = steps < hlo.reduce_min(hlo.select(falls, steps, count), [0])
    is_inside = (positions >= 0) & (positions < length)
    hlo.check(is_inside | ~is_stored, f"a position is outside the cache of {length} entries")
    places = hlo.select(is_stored, positions, length)
    dimensions = hlo.ScatterDimensions(
        update_window_dims=[0, 2, 3],
        inserted_window_dims=[1],
        scatter_dims_to_operand_dims=[1],
        index_vector_dim=1,
    )
    pairs = (keys, new_keys), (values, new_values)
    return [hlo.scatter(cache, places, new, dimensions) for cache, new in pairs]


def declare_caches(module: ir.Module) -> None:
    """Gives each `odml.update_kv_cache` its variables, and the start of their names as `state`.

    As in LiteRT, all signatures share a layer's keys and values, and each op counts for itself
    how many positions it has dropped.
    """
    declared: dict[str, np.ndarray] = {}
    ops = [op for op in ir.walk(module) if op.get("custom_code") == "odml.update_kv_cache"]
    for number, op in enumerate(ops):
        entry = ir.type_of(op.operands[1]) if len(op.operands) == 3 else ir.NONE
        if not entry.is_ranked or len(entry.shape) != 4:
            raise InvalidModelError(f"{ir.place_of(op)} needs positions, keys and values of rank 4")
        given = {
            key: int(n) for key, n in read_numbers(op["custom_option"]).items() if 0 < n < 2**31
        }
        length = given.get("kv_cache_max", _DEFAULT_CACHE_LENGTH)
        shape = (1, length, *map(abs, entry.shape[2:]))
        ir.limits.check_shape(shape, "the cache of odml.update_kv_cache")
        state = f"kv_cache/layer{given.get('layer_index', 0)}"
        ir.set_attribute(op, "state", state)
        ir.set_attribute(op, "counter", f"{state}/dropped{number}")
        for name in ("keys", "values"):
            declared.setdefault(f"{state}/{name}", np.broadcast_to(np.float32(0), shape))
        declared[op["counter"]] = np.zeros((), np.int32)
    for name, initial in declared.items():
        module.body.block.add_op(ir.variables.declare(name, initial))


@lowers("custom:odml.update_kv_cache")
def update_cache(positions: Value, new_keys: Value, new_values: Value, *, op: ir.Op) -> list[Value]:
    """Stores from the first position on. A cache that is full drops its oldest entries."""
    if "state" not in op.attributes:
        raise ir.Declined("it has no variables for its state")
    caches = [var_handle(shared_name=f"{op['state']}/{name}", op=op) for name in ("keys", "values")]
    dropped = var_handle(shared_name=op["counter"], op=op)
    require_tensors(np.int64, positions, rank=1)
    _require_entries(caches[0].type, positions, new_keys, new_values)
    count, length = positions.size, caches[0].type.shape[1]
    if count > length:
        raise InvalidModelError(f"{count} entries do not fit a cache of {length}")
    first = hlo.reshape(hlo.slice_axis(positions, 0, 0, 1), ())
    narrow = hlo.convert(hlo.clamp(first, -1, np.iinfo(np.int32).max - length), np.int32)
    slot = narrow - dropped.read()
    shift = hlo.clamp(slot + (count - length), 0, length)
    hlo.check(
        (slot >= 0) & (slot - shift <= length - count),
        "a position is before the oldest entry of the cache, or too far after its last",
    )

    def drop_oldest() -> list[Value]:
        rows = hlo.iota([length], 0, np.int32)
        sources = hlo.select(rows + shift < length, rows + shift, rows)
        for cache in caches:
            cache.write(hlo.take(cache.read(), sources, 1))
        return []

    hlo.if_(shift > 0, drop_oldest, list)
    dropped.write(dropped.read() + shift)
    for cache, new in zip(caches, (new_keys, new_values), strict=True):
        cache.write(hlo.with_element_at(cache.read(), 1, slot - shift, new))
    return [cache.read() for cache in caches]


@lowers("custom:aeq.hadamard_rotation")
def hadamard_rotation(x: Value, *, options: bytes) -> ir.Value:
    """Rotates each run of `hadamard_size` elements.

    LiteRT ignores the option `random_binary_vector`, which the quantizer fills with ones.
    """
    require_tensors(np.float32, x)
    size = Options(options).integer("hadamard_size", 1)
    if size.bit_count() != 1 or x.shape[-1] % size:
        raise InvalidModelError(f"hadamard_size {size} is no power of two that divides {x.type}")
    return rotated(x, size, size**-0.5) if x.size else x
