"""Indices and axes as callers pass them."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nki_samples._host.arrays import astype, dtype_name, is_jax, is_tensor
from nki_samples._operators.indexing.indices import LARGEST
from nki_samples._operators.indexing.layout import Layout
from nki_samples._operators.shapes import check_size, size_problem
from nki_samples.functional._arguments import check_array, is_array, plain, shown
from nki_samples.functional._elements import kind

_INDEX_DTYPES = tuple(LARGEST)


def as_indices(name: str, indices: Any, table: Any) -> Any:
    """An integer array or tensor, also from a list or a number. Nothing large is copied."""
    from_list = isinstance(indices, (list, tuple, range, int, np.integer))
    if from_list:
        indices = _from_list(name, indices, table)
    advice = "" if from_list else None  # A list has no cast.
    if is_array(indices) and dtype_name(indices) == "bool":
        advice = _mask_advice(name, indices, from_list)
    check_array(name, indices, _INDEX_DTYPES, advice)
    foreign = is_tensor(indices) and not is_tensor(table) or is_jax(indices) and not is_jax(table)
    if foreign and is_array(table):  # If it is none, the table is what the caller refuses.
        framework = kind(table).split()[1]
        raise TypeError(
            f"{name} must be {kind(table)} beside {framework} data, got {kind(indices)}"
        )
    return indices


def lane_indices(indices: Any, table: Any, one_value: bool = False) -> tuple[Any, ...]:
    """An array for each axis that is named. A tuple of integers alone is a list, as in `take`.

    With `one_value` for all lanes, no shape would show that slices were not what was meant.
    """
    if isinstance(indices, tuple) and not all([is_integer(index) for index in indices]):
        return tuple([as_indices("indices", index, table) for index in indices])
    if one_value and isinstance(indices, (tuple, list)):
        if is_array(table) and 1 < len(indices) <= table.ndim:
            if isinstance(indices, tuple) or (is_array(indices[0]) and indices[0].ndim > 0):
                raise TypeError(
                    "indices must be a tuple of arrays to name several axes, as ([0], [1]), or an "
                    f"array or a list of integers to name slices, got {shown(indices)}"
                )
    return (as_indices("indices", indices, table),)


def broadcast_shape(indices: Sequence[Any]) -> tuple[int, ...]:
    """NumPy's function would fix a size that a compiler has left open."""
    shapes = [tuple(index.shape) for index in indices]
    rank = max([len(shape) for shape in shapes])
    common = [*[1] * (rank - len(shapes[0])), *shapes[0]]
    for shape in shapes[1:]:
        for axis in range(-len(shape), 0):
            if shape[axis] != common[axis] and shape[axis] != 1:
                if common[axis] != 1:
                    raise ValueError(f"indices must broadcast together, got shapes {shapes}")
                common[axis] = shape[axis]
    return tuple(common)


def check_rows(name: str, shape: Sequence[int], layout: Layout) -> None:
    """The kernels number rows, and read their numbers, in 32 bits. `shape` is the indices'."""
    check_size(name, (layout.blocks, *shape), 4)
    rows = layout.batch * layout.blocks * layout.length
    if size_problem("", (rows,), 2):  # as 2**31 elements of two bytes would be
        raise ValueError(f"table must have fewer than 2**31 slices for {name} to name, got {rows}")


def as_axis(dim: Any, rank: int) -> int:
    axis = plain(dim)
    if isinstance(axis, bool) or not isinstance(axis, int):
        raise TypeError(f"dim must be an integer, got {shown(dim)}")
    if not -rank <= axis < rank:
        raise IndexError(f"dim must be in [{-rank}, {rank - 1}], got {axis}")
    return axis % rank


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer))


def _from_list(name: str, indices: Any, table: Any) -> Any:
    try:
        array = sys.modules["torch"].tensor(indices) if is_tensor(table) else np.array(indices)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(
            f"{name} must be integers in lists of equal length, got {shown(indices)}"
        ) from None
    # An empty list is taken for floats.
    return astype(array, "int64") if 0 in array.shape else array


def _mask_advice(name: str, mask: Any, from_list: bool) -> str:
    """A cast would turn a mask into the indices 0 and 1."""
    flatten = "" if mask.ndim == 1 else ", once it and the axes that it covers are flattened"
    in_torch = is_tensor(mask) and not from_list
    positions = f"{name}.nonzero()[:, 0]" if in_torch else f"np.nonzero({name})[0]"
    return f"; a mask{flatten} gives its indices with {positions}"
