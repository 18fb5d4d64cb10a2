"""Indices as callers give them, and the int32 rows that the kernels take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nki_samples import SENTINEL
from nki_samples._host.arrays import arange, astype, copy, dtype_name, is_jax, is_tensor, namespace
from nki_samples._operators.base import Array, Spec, Stackable
from nki_samples._operators.indexing.layout import Layout

# The largest value of each index dtype, which marks padding as `SENTINEL` does.
LARGEST = {"int64": 2**63 - 1, "int32": SENTINEL, "uint32": 2**32 - 1}


class CheckRange(Stackable):
    """`IndexError` for the first stray, or a copy of `indices`, whose users then come after it."""

    name = "check_range"
    reads_elements = True

    def run(self, name: str, indices: Array, length: int, padded: bool) -> Array:
        outside = strays(indices, length, padded)
        if outside.any():
            rule = f"be in [0, {length})" + (" or a sentinel" if padded else "")
            first = astype(indices, "int64").flatten()[outside.flatten()][0]
            raise IndexError(f"{name} must {rule}, got {int(first)}")
        return copy(indices)

    def results(self, name: str, indices: Array, *_: Any) -> Spec:
        return Spec(indices.shape, indices.dtype)


CHECK_RANGE = CheckRange()


def beside(table: Any, indices: Any) -> Any:
    """`indices` as an array that an operator takes beside `table`, and on its device."""
    if not is_tensor(table):
        # NumPy's stay on the host until they are rows, since JAX narrows int64 unchecked.
        return indices if is_jax(indices) else np.asarray(indices)
    if not is_tensor(indices):
        import torch

        indices = torch.from_numpy(indices.copy())  # which may be read-only or reversed
    return indices if indices.device == table.device else indices.to(table.device)


def strays(indices: Any, length: int, padded: bool) -> Any:
    """Whether each index is outside [0, length), and may not be padding."""
    comparable = _comparable(indices)
    outside = (comparable < 0) | (comparable >= length)
    if padded:
        largest = -1 if dtype_name(indices) == "uint32" else LARGEST[dtype_name(indices)]
        outside &= (comparable != SENTINEL) & (comparable != largest)
    return outside


def wrapped(indices: Any, length: int) -> Any:
    """`indices`, with those from `-length` to -1 counted from the end."""
    if dtype_name(indices) == "uint32":
        return indices
    from_end = (indices < 0) & (indices >= -length)
    return namespace(indices).where(from_end, indices + length, indices)


def narrowed(indices: Any, length: int) -> Any:
    """`indices` in int32, where those outside [0, length) are still outside."""
    if dtype_name(indices) == "int32":
        return indices
    return astype(_comparable(indices).clip(-1, length), "int32")


def to_rows(indices: Sequence[Any], layout: Layout) -> Any:
    """Each lane's row of the layout's matrix. One with any index out of range gets no such row."""
    batch, blocks, length = layout.batch, layout.blocks, layout.length
    if len(indices) == 1 and batch * blocks == 1:  # The kernels test the range themselves.
        rows = narrowed(indices[0], length)
        return rows if rows.ndim == 1 else rows.reshape(layout.lanes)
    rows, outside = astype(indices[0], "int32"), strays(indices[0], layout.lengths[0], False)
    for index, axis_length in zip(indices[1:], layout.lengths[1:], strict=True):
        rows = rows * axis_length + astype(index, "int32")
        outside = outside | strays(index, axis_length, False)
    rows, outside = rows.reshape(batch, 1, layout.lanes), outside.reshape(batch, 1, layout.lanes)
    if batch * blocks != 1:
        rows = rows + arange(rows, batch * blocks).reshape(batch, blocks, 1) * length
    return namespace(rows).where(outside, -1, rows).reshape(batch * blocks * layout.lanes)


def _comparable(indices: Any) -> Any:
    """torch cannot compare uint32, whose upper half is negative in int32: still out of range."""
    return astype(indices, "int32") if dtype_name(indices) == "uint32" else indices
