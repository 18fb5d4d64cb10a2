"""Launch the weighted gather on bags, which may be empty.

Each lane of the kernel takes one number of rows. So bags of unequal or great length are cut into
pieces of that many, and a scatter combines the pieces of a bag. No shape depends on `bounds`.
"""

from math import inf, isqrt, nan
from typing import Any

from nki_samples._host.arrays import arange, astype, contiguous, full, namespace
from nki_samples._kernels.intervals import even_limit
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.sample.bags import ONE_ROW, dot_rows, reduce_rows
from nki_samples._kernels.sample.weighted import CHANNELS, MOST_WINDOWS, step_instructions
from nki_samples._operators.indexing.run import scatter
from nki_samples._operators.sample.bounds import bag_sizes, holders, running_totals
from nki_samples._operators.sample.launches import even_slices, joined, most_lanes
from nki_samples._runtime.launch import launch
from nki_samples._runtime.nki import nl

_MAX_TERMS = 8192  # of one piece, on chip at once


def reduce_bags(table: Any, rows: Any, weights: Any, bounds: Any, op: str, dtype: str) -> Any:
    shape, xp = (bounds.shape[0] - 1, table.shape[1]), namespace(rows)
    if 0 in (*shape, *rows.shape):
        return full(table, shape, 0, dtype)
    if table.shape[0] == 0:  # Every index is out of range.
        return full(table, shape, nan, dtype)
    longest = min(MOST_WINDOWS, _MAX_TERMS // min(shape[1], CHANNELS))
    if rows.ndim == 2 and rows.shape[1] <= longest:
        return _reduce_pieces(table, rows, weights, op, dtype)

    if rows.ndim == 2:
        size = even_limit(rows.shape[1], longest)
        count = shape[0] * ceil_div(rows.shape[1], size)
    else:  # Each piece adds a row to the scatter, and each bag may waste nearly a piece's gathers.
        size = min(longest, max(2, isqrt(4 * rows.shape[0] // shape[0])))
        count = (rows.shape[0] + shape[0] * (size - 1)) // size
    firsts = running_totals((bounds[1:] - bounds[:-1] + size - 1) // size)  # each bag's first piece
    bags = holders(firsts, count).clip(0, shape[0] - 1)  # Spare pieces lie past the last bag's end.
    starts = bounds[bags] + (arange(rows, count) - firsts[bags]) * size
    lanes = starts[:, None] + arange(rows, size)
    inside = lanes < bounds[bags + 1][:, None]
    lanes = xp.where(inside, lanes, 0)
    own_rows, own_weights = rows.reshape(-1)[lanes], xp.where(inside, weights.reshape(-1)[lanes], 0)
    pieces = _reduce_pieces(table, own_rows, own_weights, op, "float32" if op == "add" else dtype)

    initial = full(table, shape, 0, dtype)
    if op == "max":
        initial = xp.where(bag_sizes(weights != 0, bounds)[:, None] > 0, -inf, initial)
    bags = xp.where(xp.any(own_weights != 0, axis=1), bags, -1)
    return scatter(initial, bags, pieces, op, False)


def row_dots(table: Any, rows: Any, vectors: Any) -> Any:
    if 0 in (*table.shape, *rows.shape):
        return full(table, rows.shape, 0, "float32")
    return _launch(dot_rows, table, rows[:, None], vectors).reshape(-1)


def _reduce_pieces(table: Any, rows: Any, weights: Any, op: str, dtype: str) -> Any:
    if op == "max":  # The kernel takes an inactive row for zeros, so it repeats an active one.
        xp, active = namespace(rows), weights != 0
        rows = xp.where(active, rows, xp.max(xp.where(active, rows, 0), axis=1, keepdims=True))
        weights = xp.where(
            active, weights, astype(xp.any(active, axis=1, keepdims=True), "float32")
        )
    return _launch(reduce_rows, table, rows, weights, op, getattr(nl, dtype))


def _launch(kernel: Any, table: Any, rows: Any, others: Any, *constants: Any) -> Any:
    """`others` has a row for each of `rows`."""
    table, rows = contiguous(table), rows.clip(0, table.shape[0] - 1)
    lanes = most_lanes(step_instructions(rows.shape[1], ONE_ROW, table.shape[1]))
    results = []
    for part in even_slices(rows.shape[0], lanes):
        arrays = contiguous(rows[part]), contiguous(others[part])
        results.append(launch(kernel, table, *arrays, *constants))
    return joined(results)
