"""Read and update a table of any dtype, as the rows of its matrix."""

import math
from typing import Any

from nki_samples._frameworks import apply
from nki_samples._host.arrays import (
    arange,
    copy,
    dtype_for,
    dtype_name,
    full,
    is_jax,
    is_tensor,
    namespace,
)
from nki_samples._operators.indexing.elementwise import WEIGH, cast
from nki_samples._operators.indexing.layout import Layout
from nki_samples._operators.indexing.rows import GATHER, SCATTER, SCATTER_IN_PLACE, scattered


def read(table: Any, layout: Layout, rows: Any, fill_value: float) -> Any:
    """The values that `rows` name, and `fill_value` for an inactive lane."""
    matrix = layout.table(table)
    if table.dtype.itemsize < 8:
        picked = apply(GATHER, matrix, rows, float(fill_value))
    else:
        picked = apply(GATHER, _as_words(matrix), rows, 0.0)
        if fill_value != 0 or math.copysign(1, fill_value) < 0:
            # A gather fills both words alike, so the inactive lanes are set afterwards.
            active = (rows >= 0) & (rows < matrix.shape[0])
            lanes = namespace(rows).where(active, -1, arange(rows, rows.shape[0]))
            fills = _as_words(full(matrix, (rows.shape[0], matrix.shape[1]), fill_value))
            picked = scattered(apply, picked, lanes, fills, "set", unique=True)
    return layout.restore(_from_words(picked, table), layout.lanes, layout.values_shape)


def updated(
    table: Any,
    layout: Layout,
    rows: Any,
    values: Any,
    op: str,
    *,
    unique: bool = False,
    include_self: bool = True,
) -> Any:
    """A new table. `op` may also be "mean"."""
    matrix, values = _as_words(layout.table(table)), _as_words(layout.values(values))
    if op == "mean":
        matrix = _means(matrix, rows, values, include_self)
    else:
        matrix = apply(SCATTER, matrix, rows, values, op, unique, True, include_self)
    return layout.restore(_from_words(matrix, table), layout.length, table.shape)


def update(
    table: Any, layout: Layout, rows: Any, values: Any, op: str, unique: bool = False
) -> None:
    matrix, values = _as_words(layout.table(table)), _as_words(layout.values(values))
    if dtype_name(matrix) == "int32":  # The rows may be a view of it.
        rows = copy(rows)
    apply(SCATTER_IN_PLACE, matrix, rows, values, op, unique)


def _means(matrix: Any, rows: Any, values: Any, include_self: bool) -> Any:
    wide = cast(apply, matrix, "float32")
    sums = apply(SCATTER, wide, rows, values, "add", False, True, include_self)
    own = full(matrix, (matrix.shape[0], 1), int(include_self), "float32")
    counts = scattered(apply, own, rows, full(matrix, (rows.shape[0], 1), 1, "float32"), "add")
    weights = namespace(sums).broadcast_to(1 / counts.clip(1), sums.shape)
    return apply(WEIGH, sums, weights, dtype_name(matrix))


def _as_words(matrix: Any) -> Any:
    """Kernels move an element of 8 bytes as two int32."""
    return _viewed(matrix, "int32") if matrix.dtype.itemsize == 8 else matrix


def _from_words(matrix: Any, table: Any) -> Any:
    return _viewed(matrix, dtype_name(table)) if table.dtype.itemsize == 8 else matrix


def _viewed(matrix: Any, dtype: str) -> Any:
    """The same bits, with twice or half the columns."""
    if "int" not in dtype_name(matrix):
        matrix = _without_derivative(matrix)
    height, width = matrix.shape
    columns = 2 * width if dtype == "int32" else width // 2
    if 0 in (height, width):  # torch refuses the strides of some empty views.
        return full(matrix, (height, columns), 0, dtype)
    if is_jax(matrix) and dtype == "complex64":  # Its view computes, which spoils an infinity.
        import jax

        parts = matrix.view("float32")
        return jax.lax.complex(parts[:, ::2], parts[:, 1::2])
    flat = matrix.reshape(height * width)
    flat = copy(flat) if height * width == 1 else flat  # One element may have any stride.
    return flat.view(dtype_for(matrix, dtype)).reshape(height, columns)


def _without_derivative(matrix: Any) -> Any:
    """A view of the bits would drop a derivative silently."""

    def refuse(*_: Any) -> Any:
        raise TypeError(
            f"table must be float32, bfloat16 or float16 for a gradient, got {dtype_name(matrix)}"
        )

    if is_jax(matrix):
        import jax

        identity = jax.custom_jvp(lambda array: array)
        identity.defjvp(refuse)
        return identity(matrix)
    if is_tensor(matrix):
        import torch

        has_tangent = torch.autograd.forward_ad.unpack_dual(matrix).tangent is not None
        if has_tangent or (matrix.requires_grad and torch.is_grad_enabled()):
            refuse()
    return matrix
