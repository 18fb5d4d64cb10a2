"""`embedding_bag`: weighted sums, or maxima, over bags of a table's rows.

`rows` is int32, and `weights` has its shape in float32. Bag b holds the lanes from `bounds[b]` to
`bounds[b + 1]`, counted as if those were flat; if they have two axes, it is their row b. A lane of
weight zero is inactive, as each outside all bags must be. Row -1 takes no gradient, and its weight
must be zero or NaN.
"""

from math import prod
from typing import Any

from nki_samples._host.arrays import arange, astype, dtype_name, full, namespace
from nki_samples._operators.base import Apply, Array, Call, Operator, Spec, fold, launchers
from nki_samples._operators.indexing.elementwise import EQUAL, WEIGH
from nki_samples._operators.indexing.rows import GATHER, scattered, sum_rows
from nki_samples._operators.sample.bounds import holders
from nki_samples._operators.shapes import check_size, size_problem


class EmbeddingBag(Operator):
    """`op` is "add", or "max" for weights of one. A bag with no active lane gives zeros."""

    name = "embedding_bag"
    saved = ("table", "rows", "weights", "bounds")
    shared = "table"

    def run(
        self,
        table: Array,
        rows: Array,
        weights: Array,
        bounds: Array,
        op: str,
        by_frequency: bool,
        dtype: str,
    ) -> Array:
        return launchers("sample.bag_run").reduce_bags(table, rows, weights, bounds, op, dtype)

    def results(self, table: Array, rows: Array, weights: Array, bounds: Array, *rest: Any) -> Spec:
        return Spec((bounds.shape[0] - 1, table.shape[1]), rest[-1])

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        rows, bags, grads = call.rows.flatten(), _lane_bags(call), {}
        if "table" in call.needs:
            if call.op == "max":
                picked = apply(GATHER, grad, bags, 0.0)
                terms = apply(WEIGH, picked, _first_maxima(apply, call, bags), dtype_name(grad))
            else:
                terms = _weighted_rows(apply, grad, bags, call.weights)
            grads["table"] = sum_rows(apply, call.table, rows, terms, call.by_frequency)
        if "weights" in call.needs:
            dots = apply(ROW_DOTS, call.table, rows, apply(GATHER, grad, bags, 0.0))
            grads["weights"] = dots.reshape(call.weights.shape)
        return grads

    def tangent(self, apply: Apply, call: Call, tangents: dict[str, Array]) -> Array:
        if call.op == "add":
            return super().tangent(apply, call, tangents)
        bags = _lane_bags(call)
        picked = apply(GATHER, tangents["table"], call.rows.flatten(), 0.0)
        terms = apply(WEIGH, picked, _first_maxima(apply, call, bags), call.dtype)
        return sum_rows(apply, self.results(*call.arguments.values()), bags, terms)

    def batch(self, apply: Apply, size: int, call: Call) -> Array:
        """Calls that share a table, and count no frequencies, join their bags."""
        tables, _, width = call.table.shape
        bags, lanes = call.bounds.shape[1] - 1, prod(call.rows.shape[1:])
        too_large = size_problem("", (size, bags + lanes, width), 4)  # for the gradient's terms
        if tables > 1 or call.by_frequency or too_large:
            return None
        rows, weights = fold(call.rows, size), fold(call.weights, size)
        starts = fold(call.bounds[:, :-1] + arange(rows, size)[:, None] * lanes, size)
        bounds = namespace(rows).concat([starts, full(starts, (1,), size * lanes)])
        return apply(self, call.table[0], rows, weights, bounds, call.op, False, call.dtype)


class RowDots(Operator):
    """`table[rows[k]] @ vectors[k]` for each lane k, in float32. Row -1 gives any number."""

    name = "row_dots"
    saved = ("table", "rows", "vectors")

    def run(self, table: Array, rows: Array, vectors: Array) -> Array:
        return launchers("sample.bag_run").row_dots(table, rows, vectors)

    def results(self, table: Array, rows: Array, vectors: Array) -> Spec:
        return Spec(rows.shape, "float32")

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        grads, rows = {}, call.rows
        if "table" in call.needs:
            terms = _weighted_rows(apply, call.vectors, arange(rows, rows.shape[0]), grad)
            grads["table"] = sum_rows(apply, call.table, rows, terms)
        if "vectors" in call.needs:
            dtype = dtype_name(call.vectors)
            grads["vectors"] = _weighted_rows(apply, call.table, rows, grad, dtype)
        return grads


EMBEDDING_BAG, ROW_DOTS = EmbeddingBag(), RowDots()
OPERATORS = (EMBEDDING_BAG, ROW_DOTS)


def _lane_bags(call: Call) -> Array:
    """With -1 for a lane that takes no gradient. A derivative has a float32 row for each lane."""
    rows = call.rows.flatten()
    terms = rows.shape[0], call.table.shape[1]
    check_size("the gradient's terms", terms, 4, "; split the bags")
    return namespace(rows).where(rows < 0, -1, holders(call.bounds, rows.shape[0]))


def _weighted_rows(
    apply: Apply, table: Array, rows: Array, weights: Array, dtype: str = "float32"
) -> Array:
    """Each lane as a bag of its own."""
    bounds, weights = arange(rows, rows.shape[0] + 1), weights.flatten()[:, None]
    return apply(EMBEDDING_BAG, table, rows[:, None], weights, bounds, "add", False, dtype)


def _first_maxima(apply: Apply, call: Call, bags: Array) -> Array:
    """For each element of each lane, 1 if it is the first in its bag to equal the maximum."""
    maxima = apply(EMBEDDING_BAG, *call.arguments.values())
    picked = apply(GATHER, call.table, call.rows.flatten(), 0.0)
    ties = apply(EQUAL, picked, apply(GATHER, maxima, bags, 0.0))
    to_end = astype(call.bounds[bags + 1] - arange(bags, bags.shape[0]), "float32")
    ranks = apply(WEIGH, namespace(ties).broadcast_to(to_end[:, None], ties.shape), ties, "float32")
    # No rank is a half, so no lane wins where none ties, as with a NaN.
    best = scattered(apply, full(ties, maxima.shape, 0.5), bags, ranks, "max")
    return apply(EQUAL, ranks, apply(GATHER, best, bags, 0.5))
