"""A table that is indexed along any axes, as a matrix that is indexed by row."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from nki_samples._host.arrays import contiguous

#: Each row costs a DMA descriptor, so below this width it pays to transpose the table instead.
NARROW = 64


class Layout(NamedTuple):
    """The table is (batch, outer, *lengths, inner), and its indices are (batch, lanes).

    Its values are (batch, outer, lanes, inner). In the matrix the `batch` entries lie one under
    another. So do the `outer` slices of each or, if `transposed`, they lie side by side.
    """

    batch: int
    outer: int
    lengths: tuple[int, ...]
    lanes: int
    inner: int
    values_shape: tuple[int, ...]  # also the shape of a gather's result
    transposed: bool
    # These follow from the above, but torch 2.9 cannot compile a property here.
    length: int  # of the indexed axes together
    blocks: int  # how many rows of the matrix one index names
    is_matrix: bool  # whether the table and the values are matrices as they stand

    def table(self, table: Any) -> Any:
        return self._matrix(table, self.length)

    def values(self, values: Any) -> Any:
        return self._matrix(values, self.lanes)

    def restore(self, matrix: Any, length: int, shape: Sequence[int]) -> Any:
        """The array of `shape` whose matrix this is, with `length` places along the axes."""
        if self.transposed:
            slices = matrix.reshape(self.batch, length, self.outer, self.inner)
            matrix = contiguous(slices.swapaxes(1, 2))
        return matrix if self.is_matrix else matrix.reshape(shape)

    def _matrix(self, array: Any, length: int) -> Any:
        array = contiguous(array)
        if self.transposed:
            slices = array.reshape(self.batch, self.outer, length, self.inner).swapaxes(1, 2)
            return contiguous(slices).reshape(self.batch * length, self.outer * self.inner)
        rows = self.batch * self.outer * length
        return array if self.is_matrix else array.reshape(rows, self.inner)


def along(
    table_shape: Sequence[int],
    dim: int,
    indices_shape: Sequence[int],
    batch_dims: int = 0,
    in_place: bool = False,
    axes: int = 1,
) -> Layout:
    """The layout for indices of `axes` axes from `dim` on. `in_place` makes the matrix a view."""
    before, after = table_shape[:dim], table_shape[dim + axes :]
    lengths, lanes = tuple(table_shape[dim : dim + axes]), indices_shape[batch_dims:]
    batch, outer, inner = prod(before[:batch_dims]), prod(before[batch_dims:]), prod(after)
    transposed = bool(not in_place and outer > 1 and inner < NARROW)
    is_matrix = dim == 0 and axes == len(lanes) == len(after) == 1
    length, blocks = prod(lengths), 1 if transposed else outer
    shape = (*before, *lanes, *after)
    return Layout(
        batch, outer, lengths, prod(lanes), inner, shape, transposed, length, blocks, is_matrix
    )
