"""Pictures as the kernels take them: (pictures, pixels or points, channels)."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from nki_samples._host.arrays import contiguous, namespace
from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.sample.transpose import transpose, transpose_instructions
from nki_samples._operators import costs
from nki_samples._operators.sample.launches import even_slices, joined
from nki_samples._operators.sample.sampling import Sampling
from nki_samples._runtime.launch import launch


class Pictures(NamedTuple):
    """Channels that come last are in place already. Those that come first are transposed.

    For a few points that would cost more than the sampling. Then each channel is taken as a
    picture of its own, a plane.
    """

    batch: int
    planes: int  # the pictures that the kernels see for each of the batch
    channels: int  # in each of those
    transposed: bool

    def arrange(self, array: Any) -> Any:
        """An input, or the gradient of a result."""
        if self.transposed:
            return transposed(contiguous(array).reshape(self.batch, self.channels, -1))
        return contiguous(array).reshape(self.batch * self.planes, -1, self.channels)

    def restore(self, array: Any, shape: Sequence[int]) -> Any:
        if self.transposed:
            array = transposed(array.reshape(self.batch, -1, self.channels))
        return array.reshape(shape)

    def for_each_plane(self, grid: Any) -> Any:
        """As (pictures, points, axes)."""
        if self.planes > 1:
            grid = grid.reshape(self.batch, 1, -1, grid.shape[-1])
            grid = namespace(grid).broadcast_to(grid, (self.batch, self.planes, *grid.shape[2:]))
        return contiguous(grid).reshape(self.batch * self.planes, -1, grid.shape[-1])


def pictures_of(shape: Sequence[int], points: int, itemsize: int, sampling: Sampling) -> Pictures:
    batch, channels, lengths = sampling.split(shape)
    if sampling.channels_last:
        return Pictures(batch, 1, channels, False)
    gathers = costs.Transfers(batch * (channels - 1) * points // PARTITIONS, 0, indirect=True)
    moved = 2 * batch * channels * (prod(lengths) + points) * itemsize
    if gathers.issue_ns <= costs.LAUNCH_NS + moved / costs.ROOFLINE_BYTES_PER_NS:
        return Pictures(batch, channels, 1, False)
    return Pictures(batch, 1, channels, True)


def transposed(matrices: Any) -> Any:
    """Contiguous (count, rows, columns) as (count, columns, rows)."""
    count, rows, columns = matrices.shape
    if rows == 1 or columns == 1:
        return matrices.reshape(count, columns, rows)
    launches = ceil_div(count * transpose_instructions(rows, columns), costs.MAX_INSTRUCTIONS)
    if launches == 1:
        return launch(transpose, matrices)
    if count > 1:
        parts = even_slices(count, count // launches)
        return joined([transposed(contiguous(matrices[part])) for part in parts])
    if rows > columns:
        parts = even_slices(rows, rows // launches)
        return joined([transposed(contiguous(matrices[:, part])) for part in parts], axis=2)
    parts = even_slices(columns, columns // launches)
    return joined([transposed(contiguous(matrices[:, :, part])) for part in parts], axis=1)
