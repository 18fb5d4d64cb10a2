"""Reads and updates with an index for each element, as torch's `gather` and `scatter` have.

The index and the positions along the other axes together name an element. Along an axis where the
index only repeats itself, they name a whole row instead.
"""

import sys
from collections.abc import Sequence
from math import prod
from typing import Any

from nki_samples._host.arrays import arange, contiguous, is_jax, is_tensor, namespace
from nki_samples._operators.indexing.indices import beside, to_rows, wrapped
from nki_samples._operators.indexing.layout import NARROW, along
from nki_samples._operators.shapes import check_size
from nki_samples.functional import _rows
from nki_samples.functional._arguments import Array, check_array, check_dense, flag, is_array, shown
from nki_samples.functional._elements import check_table, check_values, filled
from nki_samples.functional._indices import as_axis, as_indices, check_rows
from nki_samples.functional._range import checked, spoiled, stray_fill

OPS = {"sum": "add", "mean": "mean", "amax": "max", "amin": "min"}


def take_along_dim(input: Array, indices: Any, dim: int | None = None) -> Array:
    """`torch.take_along_dim`: an index for each element of the result.

    `input` and `indices` broadcast along the other axes, and a negative index counts from the end
    of `dim`. Without `dim`, both are flattened. An index out of range raises `IndexError`.
    """
    check_table("input", input, moves_bits=True)
    indices = as_indices("indices", indices, input)
    if dim is None:
        check_size("input", input.shape, input.dtype.itemsize)
        check_size("indices", indices.shape, 4)
        return _take("indices", input.reshape(prod(input.shape)), 0, indices.flatten())
    axis = _check_rank("indices", indices, input, dim)
    if input.ndim == 0 or indices.ndim == 0:
        return take_along(input, axis, indices)
    shape = list(indices.shape)
    for other, length in enumerate(input.shape):
        if other != axis and 1 not in (length, shape[other]) and length != shape[other]:
            raise ValueError(
                f"indices must broadcast with input's shape {tuple(input.shape)} but along dim, "
                f"got shape {tuple(indices.shape)}"
            )
        if other != axis and shape[other] == 1:
            shape[other] = length
    return _take("indices", input, axis, indices, shape)


def scatter_reduce(
    input: Array, dim: int, index: Any, src: Array, reduce: str, include_self: bool = True
) -> Array:
    """`torch.scatter_reduce`: a new array, with each element of `src` reduced into its place.

    `reduce` is `"sum"`, `"mean"`, `"amax"` or `"amin"`. Sums are kept in float32 and rounded once.
    An index out of range raises `IndexError`.
    """
    if not isinstance(reduce, str) or reduce not in OPS:
        raise ValueError(f"reduce must be 'sum', 'mean', 'amax' or 'amin', got {shown(reduce)}")
    check_dense("src", src)
    return put_along(input, dim, index, src, OPS[reduce], flag("include_self", include_self))


def take_along(input: Any, dim: Any, index: Any) -> Any:
    """`torch.gather`."""
    check_table("input", input, moves_bits=True)
    index, axis = _check_index(input, dim, index)
    return _take("index", _vector(input), axis, _vector(index)).reshape(index.shape)


def put_along(
    input: Any,
    dim: Any,
    index: Any,
    src: Any,
    op: str,
    include_self: bool = True,
    mode: str = "nan",
    in_place: bool = False,
) -> Any:
    """`torch.scatter` with one of `scatter`'s ops or "mean". `src` may be a number.

    With `in_place`, a contiguous input that needs no gradient is updated and returned, where that
    is the quicker way.
    """
    if op in ("set", "add"):
        check_table("input", input, moves_bits=op == "set")
    else:
        check_array("input", input)
    index, axis = _check_index(input, dim, index)
    table, index = _vector(input), _vector(index)
    values = _part_named(src, input, index.shape)
    places = _Places("index", table, axis, index)
    ordered, values = places.ordered(table), places.ordered(values)
    in_place = in_place and ordered is table and include_self and op != "mean"
    rows = places.rows(mode, in_place)
    if in_place:
        _rows.update(table, places.layout, rows, values, op)
        return input
    ordered = _rows.updated(ordered, places.layout, rows, values, op, include_self=include_self)
    result = spoiled(places.restored(ordered), [places.index], [table.shape[axis]], mode)
    return result.reshape(input.shape)


def _take(name: str, input: Any, dim: int, index: Any, broadcast: Sequence[int] = ()) -> Any:
    places = _Places(name, input, dim, index, broadcast)
    fill_value = stray_fill(places.index, input)
    picked = _rows.read(places.ordered(input), places.layout, places.rows(), fill_value)
    return places.restored(picked)


class _Places:
    """The places in `table` that an index names, as rows of a matrix.

    With a shape to `broadcast` the index to, as in `take_along_dim`, negative indices wrap too.
    """

    def __init__(
        self, name: str, table: Any, dim: int, index: Any, broadcast: Sequence[int] = ()
    ) -> None:
        self.name, self.table, self.dim = name, table, dim
        shape = broadcast or index.shape
        check_size("input", table.shape, table.dtype.itemsize)
        check_size(f"the elements of {name}", shape, table.dtype.itemsize)
        index = _collapsed(index, dim)
        in_row = _row_axes(table.shape, dim, index.shape, shape)
        self.named = [axis for axis in range(table.ndim) if axis not in in_row]
        self.order = [*self.named, *in_row]

        lanes = [shape[axis] for axis in self.named]
        self.layout = along([table.shape[axis] for axis in self.order], 0, lanes, axes=len(lanes))
        check_rows(name, lanes, self.layout)
        index = beside(table, index).reshape([index.shape[axis] for axis in self.named])
        self.index = wrapped(index, table.shape[dim]) if broadcast else index

    def rows(self, mode: str = "nan", in_place: bool = False) -> Any:
        length = self.table.shape[self.dim]
        index = checked(self.name, self.index, length, self.table, mode, in_place)
        indices = []
        for place, axis in enumerate(self.named):
            count, later = self.layout.values_shape[place], len(self.named) - place - 1
            positions = arange(index, count).reshape(count, *[1] * later)
            # An axis of 1 may be broadcast.
            indices.append(index if axis == self.dim else positions * (self.table.shape[axis] != 1))
        return to_rows(indices, self.layout)

    def ordered(self, array: Any) -> Any:
        return _permuted(array, self.order)

    def restored(self, array: Any) -> Any:
        return contiguous(_permuted(array, [self.order.index(axis) for axis in range(array.ndim)]))


def _row_axes(
    table: Sequence[int], dim: int, index: Sequence[int], values: Sequence[int]
) -> list[int]:
    """Given these shapes, the last axes along which one index names all of the table.

    Where that makes a short row, other such axes are moved behind to lengthen it.
    """
    others = [axis for axis in range(len(table)) if axis != dim]
    whole = [axis for axis in others if index[axis] == 1 and values[axis] == table[axis]]
    last = [axis for axis in whole if all(later in whole for later in range(axis, len(table)))]
    return last if prod([table[axis] for axis in last]) >= NARROW else whole


def _permuted(array: Any, order: list[int]) -> Any:
    return array if order == sorted(order) else namespace(array).permute_dims(array, tuple(order))


def _collapsed(index: Any, dim: int) -> Any:
    """`index` with one place along each other axis where it is expanded. JAX has no strides."""
    if is_jax(index):
        return index
    strides = index.stride() if is_tensor(index) else index.strides
    expanded = [axis != dim and stride == 0 for axis, stride in enumerate(strides)]
    first = index[tuple([slice(0, 1 if each else None) for each in expanded])]
    if is_tensor(index) and any(expanded) and sys.modules["torch"].compiler.is_exporting():
        from nki_samples._host.torch_private import assert_in_graph

        # A saved program does not check its inputs' strides.
        message = "index must be expanded along the same axes as when it was exported"
        assert_in_graph((index == first).all(), message)
    return first


def _check_rank(name: str, index: Any, input: Any, dim: Any) -> int:
    if max(index.ndim, 1) != max(input.ndim, 1):
        raise ValueError(
            f"{name} must have as many dimensions as input, {input.ndim}, "
            f"got shape {tuple(index.shape)}"
        )
    return as_axis(dim, max(input.ndim, 1))


def _check_index(input: Any, dim: Any, index: Any) -> tuple[Any, int]:
    index = as_indices("index", index, input)
    axis = _check_rank("index", index, input, dim)
    lengths = enumerate(zip(index.shape, input.shape, strict=False))
    if any([other != axis and count > length for other, (count, length) in lengths]):
        raise ValueError(
            f"index must be no larger than input's shape {tuple(input.shape)} but along dim, "
            f"got shape {tuple(index.shape)}"
        )
    return index, axis


def _part_named(src: Any, input: Any, shape: Sequence[int]) -> Any:
    """The elements of `src` that have an index."""
    if not is_array(src):
        return filled("src", src, input, tuple(shape))
    check_values("src", src, "input", input, tuple(src.shape))
    src = _vector(src)
    if src.ndim != len(shape) or any([has < n for has, n in zip(src.shape, shape, strict=True)]):
        raise ValueError(
            f"src must be at least as large as index's shape {tuple(shape)}, "
            f"got shape {tuple(src.shape)}"
        )
    return src[tuple([slice(0, count) for count in shape])]


def _vector(array: Any) -> Any:
    """torch takes one number for a vector of one."""
    return array.reshape(1) if array.ndim == 0 else array
