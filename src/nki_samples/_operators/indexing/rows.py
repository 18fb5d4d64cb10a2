"""Updates and reads of a matrix's rows. Gather and scatter are each other's gradient.

`table` is (R, width) and `values` is (K, width). `rows` is int32 of shape (K,), and out of range
for an inactive lane.
"""

import math
from typing import Any

from nki_samples._host.arrays import arange, dtype_name, full, namespace
from nki_samples._operators.base import Apply, Array, Call, Operator, Spec, fold, launchers
from nki_samples._operators.indexing.elementwise import EQUAL, WEIGH, cast

_EXTREMES = ("max", "min")
_NEUTRAL = {"add": 0, "max": -math.inf, "min": math.inf}


class Scatter(Operator):
    """Without `include_self`, a row that a lane names loses its old value.

    Saved programs pass `round_once`, which every sum does.
    """

    name = "scatter"

    def run(
        self,
        table: Array,
        rows: Array,
        values: Array,
        op: str,
        unique: bool,
        round_once: bool = False,
        include_self: bool = True,
    ) -> Array:
        scatter = launchers("indexing.run").scatter
        if not include_self:
            neutral = full(table, values.shape, _NEUTRAL[op])
            table = scatter(table, rows, neutral, "set", unique)
        return scatter(table, rows, values, op, unique)

    def results(self, table: Array, *_: Any) -> Spec:
        return Spec(table.shape, table.dtype)

    def saves(self, table: Array, rows: Array, values: Array, op: str, *_: Any) -> tuple[str, ...]:
        return (*self.arrays, "results") if op in _EXTREMES else ("rows",)

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        rows, grads = call.rows, {"table": grad}
        if call.op in _EXTREMES:
            # PyTorch counts an old value among the ties even where it passes that no gradient.
            old_share, lane_share = _shares(apply, call, True)
            picked = apply(GATHER, grad, rows, 0.0)
            if "table" in call.needs:
                kept = apply(WEIGH, picked, old_share * call.include_self, dtype_name(grad))
                grads["table"] = scattered(apply, grad, rows, kept, "set", call.unique)
            if "values" in call.needs:
                grads["values"] = apply(WEIGH, picked, lane_share, dtype_name(call.values))
            return grads
        if call.op == "set" and not call.unique and "values" in call.needs:
            rows = _winners(apply, rows, grad.shape[0])
        if (call.op == "set" or not call.include_self) and "table" in call.needs:
            zeros = full(grad, call.values.shape, 0)
            grads["table"] = scattered(apply, grad, rows, zeros, "set", call.unique)
        if "values" in call.needs:
            grads["values"] = cast(apply, apply(GATHER, grad, rows, 0.0), dtype_name(call.values))
        return grads

    def tangent(self, apply: Apply, call: Call, tangents: dict[str, Array]) -> Array:
        table, values, op = tangents["table"], tangents["values"], call.op
        if op in _EXTREMES:
            old_share, lane_share = _shares(apply, call, call.include_self)
            kept = apply(WEIGH, apply(GATHER, table, call.rows, 0.0), old_share, dtype_name(table))
            table = scattered(apply, table, call.rows, kept, "set", call.unique)
            values, op = apply(WEIGH, values, lane_share, dtype_name(table)), "add"
        return apply(self, *call.replaced(table=table, values=values, op=op))

    def batch(self, apply: Apply, size: int, call: Call) -> Array:
        table, values = fold(call.table, size), fold(call.values, size)
        rows = _stacked_rows(call, size)
        return apply(self, *call.replaced(table=table, rows=rows, values=values))


class ScatterInPlace(Operator):
    name = "scatter_"
    mutates = ("table",)

    def run(self, table: Array, rows: Array, values: Array, op: str, unique: bool) -> None:
        launchers("indexing.run").scatter_(table, rows, values, op, unique)

    def results(self, *_: Any) -> None:
        return None


class Gather(Operator):
    name = "gather"
    saved = ("rows",)
    shared = "table"

    def run(self, table: Array, rows: Array, fill_value: float) -> Array:
        return launchers("indexing.run").gather(table, rows, fill_value)

    def results(self, table: Array, rows: Array, *_: Any) -> Spec:
        return Spec((rows.shape[0], table.shape[1]), table.dtype)

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        return {"table": sum_rows(apply, call.table, call.rows, grad)}

    def tangent(self, apply: Apply, call: Call, tangents: dict[str, Array]) -> Array:
        return apply(self, *call.replaced(table=tangents["table"], fill_value=0.0))

    def batch(self, apply: Apply, size: int, call: Call) -> Array:
        tables = call.table.shape[0]
        rows = fold(call.rows, size) if tables == 1 else _stacked_rows(call, size)
        return apply(self, *call.replaced(table=fold(call.table, tables), rows=rows))


class Embedding(Gather):
    """Its gradient skips `padding_row`, which is -1 where there is none."""

    name = "embedding"

    def run(  # type: ignore[override]
        self,
        table: Array,
        rows: Array,
        padding_row: int,
        by_frequency: bool,
        fill_value: float = 0.0,
    ) -> Array:
        return super().run(table, rows, fill_value)

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        rows = namespace(grad).where(call.rows == call.padding_row, -1, call.rows)
        return {"table": sum_rows(apply, call.table, rows, grad, call.by_frequency)}

    def batch(self, apply: Apply, size: int, call: Call) -> Array:
        # Each call counts its own frequencies, and each table has its own padding row.
        if call.by_frequency or call.table.shape[0] > 1:
            return None
        return super().batch(apply, size, call)


SCATTER, SCATTER_IN_PLACE, GATHER, EMBEDDING = Scatter(), ScatterInPlace(), Gather(), Embedding()
OPERATORS = (SCATTER, SCATTER_IN_PLACE, GATHER, EMBEDDING)


def scattered(
    apply: Apply, table: Array, rows: Array, values: Array, op: str, unique: bool = False
) -> Array:
    return apply(SCATTER, table, rows, values, op, unique, True, True)


def sum_rows(
    apply: Apply, table: Spec, rows: Array, terms: Array, by_frequency: bool = False
) -> Array:
    """The gradient of a gather from `table`: the float32 sum of each row's terms, or their mean."""
    if dtype_name(table) not in ("float32", "bfloat16", "float16"):
        raise TypeError(
            f"table must be float32, bfloat16 or float16 for a gradient, got {dtype_name(table)}"
        )
    if by_frequency:
        ones = full(terms, (rows.shape[0], 1), 1, "float32")
        counts = sum_rows(apply, Spec((table.shape[0], 1), "float32"), rows, ones)
        weights = namespace(terms).broadcast_to(1 / apply(GATHER, counts, rows, 1.0), terms.shape)
        terms = apply(WEIGH, terms, weights, "float32")
    return scattered(apply, full(terms, table.shape, 0, dtype_name(table)), rows, terms, "add")


def _shares(apply: Apply, call: Call, with_old: bool) -> tuple[Array, Array]:
    """For each element of each lane, the parts of an extreme that the old value and the lane have.

    Equal ones have equal parts. A NaN equals nothing, so there nobody has any, as in JAX.
    """
    rows = call.rows
    extreme = apply(GATHER, call.results[0], rows, 0.0)
    old_ties = apply(EQUAL, apply(GATHER, call.table, rows, 0.0), extreme) * with_old
    lane_ties = apply(EQUAL, call.values, extreme)
    counts = sum_rows(apply, Spec(call.table.shape, "float32"), rows, lane_ties)
    ties = namespace(rows).clip(apply(GATHER, counts, rows, 0.0) + old_ties, 1.0)
    return old_ties / ties, lane_ties / ties


def _winners(apply: Apply, rows: Array, row_count: int) -> Array:
    """`rows`, with -1 for each lane that a later one overwrites."""
    lanes = arange(rows, rows.shape[0])
    last = scattered(apply, full(rows, (row_count, 1), 0), rows, lanes[:, None], "set")
    return namespace(rows).where(apply(GATHER, last, rows, -1.0)[:, 0] == lanes, rows, -1)


def _stacked_rows(call: Call, size: int) -> Array:
    """The rows of `size` calls, in their tables laid one under another."""
    rows, length = call.rows, call.table.shape[1]
    starts = arange(rows, size)[:, None] * length
    return fold(namespace(rows).where((rows >= 0) & (rows < length), rows + starts, -1), size)
