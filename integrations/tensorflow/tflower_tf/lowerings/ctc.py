"""Connectionist temporal classification: its loss, its decoders, and edit distances."""

from __future__ import annotations

import functools
import math

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.activations import log_softmax
from tflower_tf.lowerings.compaction import held, occurrences, positions, run_starts
from tflower_tf.lowerings.gathering import check_indices
from tflower_tf.lowerings.pooling import first_largest
from tflower_tf.lowerings.reductions import log_add_exp
from tflower_tf.lowerings.registry import lowers
from tflower_tf.lowerings.scattering import scatter_slices
from tflower_tf.lowerings.shapes import Integers
from tflower_tf.lowerings.sparse import column, left_aligned, offsets, require_sparse

_NO_LABEL = -1


def _sizes(logits: Value, lengths: Value) -> tuple[int, ...]:
    """The numbers of steps, sequences and classes."""
    if logits.rank != 3 or not logits.size or lengths.shape != logits.shape[1:2]:
        raise InvalidModelError(f"{lengths.type} are not the lengths of the logits {logits.type}")
    hlo.check(lengths <= logits.shape[0], f"a sequence is longer than {logits.shape[0]} steps")
    return logits.shape


def _shifted(x: Value, steps: int, filler: hlo.Operand) -> Value:
    """Moves the elements of each row to later places, or to earlier ones for negative `steps`."""
    return hlo.pad_axis(x, filler, -1, steps, -steps)


def _at(x: Value, position: Value) -> Value:
    return hlo.reshape(hlo.element_at(x, 0, position), x.shape[1:])


def _decoded(labels: Value, is_kept: Value, merges_repeats: bool) -> list[Value]:
    """The rows of `labels` as a sparse matrix."""
    if merges_repeats:
        is_kept &= hlo.not_equal(labels, _shifted(labels, 1, _NO_LABEL))
    rows = hlo.reshape(hlo.iota(labels.shape, 0, np.int32), [labels.size])
    flat = (hlo.reshape(x, [x.size]) for x in (hlo.convert(labels, np.int64), is_kept))
    return left_aligned(labels.shape[:1], rows, *flat)


@lowers("tf.CTCGreedyDecoder")
def greedy_decoder(
    logits: Value, lengths: Value, *, merge_repeated: bool = False, blank_index: int = -1
) -> list[Value]:
    blank = hlo.normalize_axis(blank_index, _sizes(logits, lengths)[2])
    rows = hlo.move_axis(logits, 0, 1)
    best, labels = first_largest(rows, hlo.iota(rows.shape, 2, np.int32), [2])
    is_inside = hlo.iota(labels.shape, 1, np.int32) < hlo.expand_dims(lengths, 1)
    cost = hlo.reduce_sum(hlo.select(is_inside, -best, 0), [1], keep_dims=True)
    return [*_decoded(labels, is_inside & hlo.not_equal(labels, blank), merge_repeated), cost]


def _without_forgotten(
    stays: Value, grows: Value, parents: Value, has_parent: Value, lasts: Value
) -> Value:
    """`grows`, less the extensions that TensorFlow's search does not get to.

    It extends the prefixes in order. If one has already been pushed out of the beam when its
    parent would grow into it, it is forgotten, and is not extended in its turn. That leaves room
    for others, so the answer is found by iterating.
    """
    batch, width, labels = grows.shape
    turns = hlo.expand_dims(parents * labels + lasts, 2)
    own = hlo.expand_dims(stays, 2)
    rivals = hlo.reduce_sum(hlo.convert(hlo.expand_dims(stays, 1) > own, np.int32), [2])
    is_at_risk = has_parent & (parents < positions(width))

    def remaining(is_forgotten: Value) -> Value:
        return hlo.select(hlo.expand_dims(is_forgotten, 2), -np.inf, grows)

    def revise(_: Value, is_forgotten: Value) -> list[Value]:
        scores = hlo.reshape(remaining(is_forgotten), [batch, 1, width * labels])
        is_better = (scores > own) & (positions(width * labels) < turns)
        is_out = rivals + hlo.reduce_sum(hlo.convert(is_better, np.int32), [2]) >= width
        revised = is_at_risk & is_out & ~hlo.take_in_rows(is_forgotten, parents)
        return [hlo.reduce_any(revised ^ is_forgotten), revised]

    initial = [hlo.constant(True), hlo.full_like(has_parent, False)]
    return remaining(hlo.while_loop(initial, lambda changed, _: changed, revise)[1])


def _advance_beam(scores: Value, prefixes: Value, on_blank: Value, on_label: Value) -> list[Value]:
    """One step of the search. Each prefix has the log-probabilities of its two kinds of ending."""
    batch, width, _ = prefixes.shape
    blank = scores.shape[1] - 1
    totals, places = log_add_exp(on_blank, on_label), hlo.iota(prefixes.shape, 2, np.int32)
    lengths = hlo.reduce_sum(hlo.convert(prefixes >= 0, np.int32), [2], keep_dims=True)
    is_last = hlo.equal(places, lengths - 1)
    lasts = hlo.reduce_max(hlo.select(is_last, prefixes, _NO_LABEL), [2])
    stems = hlo.expand_dims(hlo.select(is_last, _NO_LABEL, prefixes), 2)
    is_alive = totals > -np.inf
    is_child = hlo.reduce_all(hlo.equal(stems, hlo.expand_dims(prefixes, 1)), [3])
    is_child &= hlo.expand_dims(is_alive & (lasts >= 0), 2) & hlo.expand_dims(is_alive, 1)
    has_parent = hlo.reduce_any(is_child, [2])
    parents = hlo.reduce_max(hlo.select(is_child, positions(width), 0), [2])

    # A label that repeats the last one starts a new letter only after a blank.
    is_repeat = hlo.equal(hlo.expand_dims(lasts, 2), positions(blank))
    grows = hlo.select(is_repeat, hlo.expand_dims(on_blank, 2), hlo.expand_dims(totals, 2))
    grows += hlo.expand_dims(hlo.slice_axis(scores, 1, 0, blank), 1)
    flat, origins = hlo.reshape(grows, [batch, width * blank]), parents * blank + lasts
    joining = hlo.select(has_parent, hlo.take_in_rows(flat, origins), -np.inf)
    on_label = log_add_exp(on_label + hlo.take_in_rows(scores, lasts), joining)
    on_blank = totals + hlo.slice_axis(scores, 1, blank, blank + 1)
    stays = log_add_exp(on_blank, on_label)
    joined = hlo.stack(
        [hlo.iota(origins.shape, 0, np.int32), hlo.select(has_parent, origins, -1)], 2
    )
    flat = scatter_slices(flat, joined, hlo.full_like(stays, -np.inf), "set")
    grows = _without_forgotten(stays, hlo.reshape(flat, grows.shape), parents, has_parent, lasts)

    best, chosen = chlo.top_k(hlo.concatenate([stays, hlo.reshape(grows, flat.shape)], 1), width)
    is_new = chosen >= width
    sources = hlo.select(is_new, (chosen - width) / blank, chosen)
    added = hlo.expand_dims(hlo.select(is_new, hlo.remainder(chosen - width, blank), _NO_LABEL), 2)
    prefixes, lengths = (hlo.take(x, sources, 1, batch_rank=1) for x in (prefixes, lengths))
    return [
        hlo.select(hlo.equal(places, lengths), added, prefixes),
        hlo.select(is_new, -np.inf, hlo.take_in_rows(on_blank, sources)),
        hlo.select(is_new, best, hlo.take_in_rows(on_label, sources)),
    ]


@lowers("tf.CTCBeamSearchDecoder")
def beam_search_decoder(
    logits: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> list[Value]:
    """The blank is the last class."""
    steps, batch, classes = _sizes(logits, lengths)
    if not 0 < top_paths <= beam_width or classes < 2:
        raise InvalidModelError(f"a beam of {beam_width} on {logits.type} has no {top_paths} paths")
    scores = log_softmax(logits)

    def step(time: Value, *beam: Value) -> list[Value]:
        return [
            hlo.select(hlo.broadcast_in_dim(time < lengths, old.shape, [0]), new, old)
            for old, new in zip(beam, _advance_beam(_at(scores, time), *beam), strict=True)
        ]

    never = hlo.full([batch, beam_width], -np.inf, logits.dtype)
    prefixes = hlo.full([batch, beam_width, steps], _NO_LABEL, np.int32)
    initial = [prefixes, hlo.select(positions(beam_width) > 0, never, 0), never]
    prefixes, *endings = hlo.for_loop(steps, initial, step)
    prefixes, totals = held(prefixes), held(hlo.slice_axis(log_add_exp(*endings), 1, 0, top_paths))
    hlo.check(totals > -np.inf, f"the beam has fewer than {top_paths} paths")
    paths = (hlo.take(prefixes, number, 1) for number in range(top_paths))
    decoded = [_decoded(path, path >= 0, merge_repeated) for path in paths]
    return [*(part for parts in zip(*decoded) for part in parts), totals]


def _padded_rows(count: int, rows: Value, values: Value) -> tuple[Value, Value]:
    """A matrix with the values of each of the sorted `rows` at its left, and their numbers."""
    rows = check_indices(hlo.convert(rows, np.int32), count)
    lengths = held(occurrences(rows, count))
    longest = ir.require_size(hlo.maximum(hlo.reduce_max(lengths), 1), "the longest sequence")
    cells = hlo.stack([rows, positions(rows.size) - run_starts(rows)], 1)
    return scatter_slices(
        hlo.full([count, longest], 0, values.dtype), cells, values, "set"
    ), lengths


@lowers("tf.CTCLoss")
def loss(
    logits: Value,
    indices: Value,
    labels: Value,
    lengths: Value,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> list[Value]:
    """Graves's forward and backward sums, over states that are blanks and labels in turn."""
    steps, batch, classes = _sizes(logits, lengths)
    require_sparse(indices, (batch, steps), labels)
    rows, blank = column(indices, 0), classes - 1
    fits = occurrences(rows, batch) <= lengths
    hlo.check(lengths >= 0, "a sequence has a negative length")
    hlo.check((labels >= 0) & (labels <= blank), f"a label is not in [0, {blank}]")
    if not ignore_longer_outputs_than_inputs:
        hlo.check(fits, "a sequence has more labels than steps")
    labels, counts = _padded_rows(batch, rows, labels)
    is_used = (hlo.iota(labels.shape, 1, np.int32) < hlo.expand_dims(counts, 1)) & (labels < blank)
    if preprocess_collapse_repeated:
        is_used &= hlo.not_equal(labels, _shifted(labels, 1, _NO_LABEL))
    numbers = hlo.cumulative("add", hlo.convert(is_used, np.int32), 1)
    cells = [hlo.iota(labels.shape, 0, np.int32), hlo.select(is_used, 2 * numbers - 1, -1)]
    blanks = hlo.full([batch, 2 * labels.shape[1] + 1], blank, np.int32)
    states = scatter_slices(blanks, hlo.stack(cells, 2), labels, "set")
    last = 2 * hlo.slice_axis(numbers, 1, labels.shape[1] - 1, labels.shape[1])

    may_stay = hlo.equal(states, blank) | hlo.constant(ctc_merge_repeated)
    may_skip = states < blank
    if ctc_merge_repeated:
        may_skip &= hlo.not_equal(states, _shifted(states, 2, _NO_LABEL))
    scores = log_softmax(logits)
    emitted = hlo.move_axis(hlo.take(hlo.move_axis(scores, 1, 0), states, 2, batch_rank=1), 1, 0)
    ends, places = hlo.expand_dims(lengths, 1) - 1, hlo.iota(states.shape, 1, np.int32)
    certain = hlo.full(states.shape, 0, logits.dtype)

    def spread(x: Value, direction: int) -> Value:
        """Sums over the states one step earlier, or later for the `direction` -1."""
        skips = may_skip if direction > 0 else _shifted(may_skip, -2, False)
        near, far = (_shifted(x, distance * direction, -np.inf) for distance in (1, 2))
        terms = hlo.select(may_stay, x, -np.inf), near, hlo.select(skips, far, -np.inf)
        return functools.reduce(log_add_exp, terms)

    def step(time: Value, ahead: Value, behind: Value, shares: Value) -> list[Value]:
        back = steps - 1 - time
        ahead += _at(emitted, time)
        is_final = (places >= last - 1) & (places <= last)
        behind = hlo.select(back < ends, behind, hlo.select(is_final, certain, -np.inf))
        for at, part in ((time, ahead), (back, behind)):
            shares = hlo.with_element_at(shares, 0, at, hlo.element_at(shares, 0, at) + part)
        return [spread(ahead, 1), spread(behind + _at(emitted, back), -1), shares]

    initial = [hlo.select(places < 2, certain, -np.inf), certain, hlo.full_like(emitted, 0)]
    *_, shares = hlo.for_loop(steps, initial, step)
    first_states = hlo.slice_(shares, [0, 0, 0], [1, batch, 2])
    total = log_add_exp(*(hlo.slice_axis(first_states, 2, n, n + 1) for n in range(2)))
    weights = hlo.select(total > -np.inf, hlo.exponential(shares - total), 0)
    is_class = hlo.convert(hlo.equal(hlo.expand_dims(states, 2), positions(classes)), logits.dtype)
    expected = hlo.move_axis(hlo.matmul(hlo.move_axis(weights, 1, 0), is_class), 1, 0)
    is_counted = fits & (lengths > 0)
    is_inside = is_counted & (hlo.iota([steps, batch], 0, np.int32) < lengths)
    return [
        hlo.select(is_counted, -hlo.reshape(total, [batch]), 0),
        hlo.select(hlo.expand_dims(is_inside, 2), hlo.exponential(scores) - expected, 0),
    ]


@lowers("tf.EditDistance")
def edit_distance(
    guess_indices: Value,
    guess_values: Value,
    guess_shape: Integers,
    truth_indices: Value,
    truth_values: Value,
    truth_shape: Integers,
    *,
    normalize: bool = True,
) -> Value:
    """Levenshtein's distance between the sequences along the last axis of two sparse tensors."""
    require_sparse(guess_indices, guess_shape, guess_values)
    require_sparse(truth_indices, truth_shape, truth_values)
    if len(guess_shape) != len(truth_shape) or len(truth_shape) < 2:
        raise InvalidModelError(f"{guess_shape} and {truth_shape} are not batches of sequences")
    shape = tuple(map(max, guess_shape[:-1], truth_shape[:-1]))
    (guesses, guessed), (truths, lengths) = (
        _padded_rows(math.prod(shape), offsets(hlo.slice_axis(at, 1, 0, len(shape)), shape), values)
        for at, values in ((guess_indices, guess_values), (truth_indices, truth_values))
    )
    places = hlo.iota([truths.shape[0], truths.shape[1] + 1], 1, np.int32)

    def step(number: Value, costs: Value) -> list[Value]:
        differs = hlo.convert(hlo.not_equal(truths, hlo.element_at(guesses, 1, number)), np.int32)
        replaced = hlo.pad_axis(hlo.pad_axis(costs, 0, 1, 0, -1) + differs, number + 1, 1, 1, 0)
        inserted = hlo.cumulative("minimum", hlo.minimum(costs + 1, replaced) - places, 1) + places
        return [hlo.select(hlo.expand_dims(number < guessed, 1), inserted, costs)]

    [costs] = hlo.for_loop(guesses.shape[1], [places], step)
    distances = hlo.convert(hlo.take_in_rows(costs, lengths), np.float32)
    if normalize:
        distances = hlo.select(distances > 0, distances / hlo.convert(lengths, np.float32), 0)
    return hlo.reshape(distances, shape)
