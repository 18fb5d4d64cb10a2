"""Scatter and gather along the first axis, one lane at a time.

Floats become float64. Integers stay int32, whose sums wrap.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nki_samples._reference import float64

_OPS: dict[str, Any] = dict(add=np.add, set=lambda _, new: new, max=np.maximum, min=np.minimum)


def scatter(
    table: ArrayLike, indices: ArrayLike, values: ArrayLike, op: str = "add"
) -> NDArray[Any]:
    """A new table, with `op` applied for each index within [0, rows), in order."""
    result = _widened(table)
    rows = np.ravel(indices).tolist()
    updates = _widened(values).reshape(len(rows), *result.shape[1:])
    with np.errstate(invalid="ignore"):
        for row, update in zip(rows, updates, strict=True):
            if 0 <= row < len(result):
                result[row] = _OPS[op](result[row], update)
    return result


def gather(table: ArrayLike, indices: ArrayLike, fill_value: float = 0) -> NDArray[Any]:
    """A row for each index, in order: `fill_value` where it is outside [0, rows)."""
    source = _widened(table)
    rows = np.ravel(indices).tolist()
    result = np.full((len(rows), *source.shape[1:]), fill_value, source.dtype)
    for lane, row in enumerate(rows):
        if 0 <= row < len(source):
            result[lane] = source[row]
    return result


def scatter_reduce(
    table: ArrayLike, index: ArrayLike, src: ArrayLike, reduce: str, include_self: bool = True
) -> NDArray[Any]:
    """For matrices, with an index that broadcasts to one for each element of `src`."""
    result, terms = _widened(table), _widened(src)
    reduction: Any = getattr(np, reduce)
    for (row, column), old in np.ndenumerate(result):
        named = terms[np.broadcast_to(index, terms.shape)[:, column] == row, column]
        if named.size:
            result[row, column] = reduction([*named, *[old] * include_self])
    return result


def _widened(array: ArrayLike) -> NDArray[Any]:
    return np.array(array) if np.asarray(array).dtype == np.int32 else float64(array)
