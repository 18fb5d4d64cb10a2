"""Launch the kernels of `grid_sample` and its gradients on checked arrays, which may be empty."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_samples._host.arrays import contiguous, dtype_name, full, namespace
from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.intervals import even_limit
from nki_samples._kernels.rules import ceil_div, size_problem
from nki_samples._kernels.sample import grid as kernels
from nki_samples._kernels.sample.corners import window_box
from nki_samples._kernels.sample.weighted import CHANNELS, step_instructions
from nki_samples._operators import costs
from nki_samples._operators.cache import cached
from nki_samples._operators.indexing.run import scale, scatter
from nki_samples._operators.sample.pictures import Pictures, pictures_of
from nki_samples._operators.sample.sampling import Sampling
from nki_samples._runtime.backend import core_count
from nki_samples._runtime.launch import launch
from nki_samples._runtime.nki import nl

_SCATTER_INSTRUCTIONS = 13  # for 128 rows of up to 128 values
_SUM_PASSES = 8  # that a scatter and `sum_taps` make over a table of sums
_MAX_SUMS = 1 << 27  # in one table, unless one picture has more


class _Launches(NamedTuple):
    """Each takes a group of pictures, and a span of their points. Equal ones compile once."""

    pictures: Pictures
    lengths: tuple[int, ...]
    groups: tuple[slice, ...]
    spans: tuple[slice, ...]
    offsets: tuple[int, ...]  # of a window's taps from its first
    whole_windows: bool  # whether the input's gradient sums those, or each tap alone

    def part(self, array: Any, group: slice, span: slice = slice(None)) -> Any:
        if len(self.groups) == len(self.spans) == 1:
            return array
        return contiguous(array[group, span])


def sample(input: Any, grid: Any, sampling: Sampling) -> Any:
    shape = sampling.with_lengths(input.shape, grid.shape[1:-1])
    if 0 in shape:
        return full(input, shape, 0)
    plan = _plan(input.shape, grid.shape, input.dtype.itemsize, sampling, False)
    tables, grids = plan.pictures.arrange(input), plan.pictures.for_each_plane(grid)
    results = []
    for group, span in product(plan.groups, plan.spans):
        arrays = plan.part(tables, group), plan.part(grids, group, span)
        results.append(launch(kernels.sample, *arrays, plan.lengths, sampling[:3]))
    return plan.pictures.restore(joined(results), shape)


def grid_gradient(grad: Any, input: Any, grid: Any, sampling: Sampling) -> Any:
    shape = (*grid.shape[:-1], grid.ndim - 2)
    if 0 in grad.shape or sampling.mode == "nearest":
        return full(grid, shape, 0)
    plan = _plan(input.shape, grid.shape, input.dtype.itemsize, sampling, False)
    pictures, results = plan.pictures, []
    tables, grads = pictures.arrange(input), pictures.arrange(grad)
    grids = pictures.for_each_plane(grid)
    dtype = getattr(nl, "float32" if pictures.planes > 1 else dtype_name(grid))
    for group, span in product(plan.groups, plan.spans):
        arrays = [plan.part(tables, group), *(plan.part(a, group, span) for a in (grids, grads))]
        results.append(launch(kernels.differentiate, *arrays, plan.lengths, sampling[:3], dtype))
    sums = joined(results)
    if pictures.planes > 1:  # Each of a point's channels was a lane of its own.
        zeros = full(grid, (prod(shape[:-1]), shape[-1]), 0)
        sums = scatter(zeros, _lane_points(shape, pictures.planes), sums, "add", False)
    return sums.reshape(shape)


def input_gradient(grad: Any, grid: Any, lengths: Sequence[int], sampling: Sampling) -> Any:
    """Where points are dense, each adds its whole window as one row, for `sum_taps`."""
    shape = sampling.with_lengths(grad.shape, lengths)
    if 0 in grad.shape:
        return full(grad, shape, 0)
    plan = _plan(shape, grid.shape, grad.dtype.itemsize, sampling, True)
    grads, grids = plan.pictures.arrange(grad), plan.pictures.for_each_plane(grid)
    offsets, dtype, results = plan.offsets, dtype_name(grad), []
    shifts = offsets[-1:] if plan.whole_windows else offsets
    width = plan.pictures.channels * len(offsets) // len(shifts)
    margins = offsets[-1] + kernels.WINDOW_SUMS // width if plan.whole_windows else 0
    for group in plan.groups:
        pixels = (group.stop - group.start) * prod(lengths)
        sums = full(grad, (pixels + margins, width), 0, "float32")
        for span in plan.spans:
            arrays = plan.part(grids, group, span), plan.part(grads, group, span)
            rows, values = launch(
                kernels.tap_gradients, *arrays, plan.lengths, sampling[:3], shifts
            )
            sums = scatter(sums, rows, values, "add", False)
        if plan.whole_windows:
            across = window_box(plan.lengths, sampling.mode)[-1]
            sums = launch(kernels.sum_taps, sums, pixels, offsets, across, getattr(nl, dtype))
        results.append(sums if dtype_name(sums) == dtype else scale(sums, 1, dtype))
    return plan.pictures.restore(joined(results), shape)


def joined(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else namespace(results[0]).concat(results)


def cuts(length: int, most: int) -> tuple[slice, ...]:
    """As few as will do, and of one size as far as possible."""
    size = even_limit(length, max(1, most))
    return tuple(slice(start, min(start + size, length)) for start in range(0, length, size))


def most_lanes(instructions: int) -> int:
    """In a launch that takes so many for 128 lanes. Rows that are very long get 64 partitions."""
    return max(64, costs.MAX_INSTRUCTIONS // instructions * core_count() * PARTITIONS)


@cached
def _lane_points(grid: tuple[int, ...], planes: int) -> np.ndarray:
    points = np.arange(prod(grid[:-1]), dtype=np.int32).reshape(grid[0], 1, -1)
    return points.repeat(planes, axis=1).ravel()


@cached
def _plan(
    shape: Sequence[int], grid: Sequence[int], itemsize: int, sampling: Sampling, scatters: bool
) -> _Launches:
    points, lengths = prod(grid[1:-1]), sampling.split(shape)[2]
    pictures = pictures_of(shape, points, itemsize, sampling)
    box, pixels, channels = window_box(lengths, sampling.mode), prod(lengths), pictures.channels
    offsets = (
        np.ravel_multi_index(tuple(np.indices(box[-len(lengths) :])), lengths).ravel().tolist()
    )
    lanes = most_lanes(step_instructions(1, box, channels) + len(lengths))
    group, whole = lanes // points, False
    if scatters:
        name = "the float32 sums of one picture's gradient"
        if problem := size_problem(name, (pixels, channels), 4):
            raise ValueError(f"{problem}; split the channels")
        values = len(offsets) * channels
        saved_ns = costs.Transfers(points, 0, indirect=True).issue_ns / PARTITIONS
        added_ns = _SUM_PASSES * pixels * channels * 4 / costs.ROOFLINE_BYTES_PER_NS
        whole = len(offsets) > 1 and added_ns < saved_ns
        whole = whole and values <= CHANNELS and pixels * values <= 4 * _MAX_SUMS
        width = values if whole else channels
        lanes = most_lanes(_SCATTER_INSTRUCTIONS * values // width * ceil_div(width, PARTITIONS))
        group = min(lanes // points, _MAX_SUMS // (pixels * width))
    groups = cuts(pictures.batch * pictures.planes, group)
    return _Launches(pictures, lengths, groups, cuts(points, lanes), tuple(offsets), whole)
