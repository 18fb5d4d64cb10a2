"""Launch the kernels of `grid_sample` and its gradients on checked arrays, which may be empty."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_samples._host.arrays import contiguous, dtype_name, full
from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.sample import grid as kernels
from nki_samples._kernels.sample.corners import window_box
from nki_samples._kernels.sample.weighted import CHANNELS, step_instructions
from nki_samples._operators import costs
from nki_samples._operators.cache import cached
from nki_samples._operators.indexing.run import scale, scatter
from nki_samples._operators.sample.launches import even_slices, joined, most_lanes
from nki_samples._operators.sample.pictures import Pictures, pictures_of
from nki_samples._operators.sample.sampling import Sampling
from nki_samples._operators.shapes import check_size
from nki_samples._runtime.launch import launch
from nki_samples._runtime.nki import nl

_SCATTER_INSTRUCTIONS = 13  # for 128 rows of up to 128 values
_SUM_PASSES = 8  # that a scatter and `sum_taps` make over a table of sums
_MAX_SUMS = 1 << 27  # in one table, unless one picture has more


class _Launches(NamedTuple):
    """Each takes a group of pictures, and a stretch of their points."""

    pictures: Pictures
    lengths: tuple[int, ...]
    options: tuple[str, str, bool]
    groups: tuple[slice, ...]
    stretches: tuple[slice, ...]
    whole_windows: bool  # whether the input's gradient sums those, or each tap alone

    def part(self, array: Any, group: slice, stretch: slice = slice(None)) -> Any:
        if len(self.groups) == len(self.stretches) == 1:
            return array
        return contiguous(array[group, stretch])

    def gather(self, kernel: Any, input: Any, by_point: list[Any], *constants: Any) -> Any:
        """Launch a kernel that reads the input, and gives a row for each point."""
        tables, results = self.pictures.arrange(input), []
        for group, stretch in product(self.groups, self.stretches):
            arrays = [self.part(tables, group)]
            arrays += [self.part(array, group, stretch) for array in by_point]
            results.append(launch(kernel, *arrays, self.lengths, self.options, *constants))
        return joined(results)


def sample(input: Any, grid: Any, sampling: Sampling) -> Any:
    shape = sampling.with_lengths(input.shape, grid.shape[1:-1])
    if 0 in shape:
        return full(input, shape, 0)
    plan = _plan(input.shape, grid.shape, input.dtype.itemsize, sampling, False)
    samples = plan.gather(kernels.sample, input, [plan.pictures.for_each_plane(grid)])
    return plan.pictures.restore(samples, shape)


def grid_gradient(grad: Any, input: Any, grid: Any, sampling: Sampling) -> Any:
    shape = (*grid.shape[:-1], grid.ndim - 2)
    if 0 in grad.shape or sampling.mode == "nearest":
        return full(grid, shape, 0)
    plan = _plan(input.shape, grid.shape, input.dtype.itemsize, sampling, False)
    planes = plan.pictures.planes
    by_point = [plan.pictures.for_each_plane(grid), plan.pictures.arrange(grad)]
    dtype = "float32" if planes > 1 else dtype_name(grid)
    sums = plan.gather(kernels.differentiate, input, by_point, getattr(nl, dtype))
    if planes > 1:  # Each of a point's channels was a lane of its own.
        zeros = full(grid, (prod(shape[:-1]), shape[-1]), 0)
        sums = scatter(zeros, _lane_points(shape, planes), sums, "add", False)
    return sums.reshape(shape)


def input_gradient(grad: Any, grid: Any, lengths: Sequence[int], sampling: Sampling) -> Any:
    shape = sampling.with_lengths(grad.shape, lengths)
    if 0 in grad.shape:
        return full(grad, shape, 0)
    plan = _plan(shape, grid.shape, grad.dtype.itemsize, sampling, True)
    grads, grids = plan.pictures.arrange(grad), plan.pictures.for_each_plane(grid)
    results = [_group_gradient(plan, grads, grids, group) for group in plan.groups]
    return plan.pictures.restore(joined(results), shape)


def _group_gradient(plan: _Launches, grads: Any, grids: Any, group: slice) -> Any:
    """Each tap is scattered as a row. Where points are dense, each whole window is one row."""
    lengths, dtype = plan.lengths, dtype_name(grads)
    box = window_box(lengths, plan.options[0])
    places = product(*map(range, box))
    offsets = tuple((z * lengths[-2] + y) * lengths[-1] + x for z, y, x in places)
    pixels = (group.stop - group.start) * prod(lengths)
    shifts, width, margins = offsets, plan.pictures.channels, 0
    if plan.whole_windows:
        shifts, width = offsets[-1:], width * len(offsets)
        margins = offsets[-1] + kernels.WINDOW_SUMS // width

    sums = full(grads, (pixels + margins, width), 0, "float32")
    for stretch in plan.stretches:
        arrays = plan.part(grids, group, stretch), plan.part(grads, group, stretch)
        rows, values = launch(kernels.tap_gradients, *arrays, lengths, plan.options, shifts)
        sums = scatter(sums, rows, values, "add", False)
    if plan.whole_windows:
        return launch(kernels.sum_taps, sums, pixels, offsets, box[-1], getattr(nl, dtype))
    return sums if dtype == "float32" else scale(sums, 1, dtype)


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
    lanes = most_lanes(step_instructions(1, box, channels) + len(lengths))
    group, whole = lanes // points, False
    if scatters:
        name = "the float32 sums of one picture's gradient"
        check_size(name, (pixels, channels), 4, "; split the channels")
        whole = _whole_windows_pay_off(points, pixels, channels, prod(box))
        rows, width = (1, prod(box) * channels) if whole else (prod(box), channels)
        lanes = most_lanes(_SCATTER_INSTRUCTIONS * rows * ceil_div(width, PARTITIONS))
        group = min(lanes // points, _MAX_SUMS // (pixels * width))
    groups = even_slices(pictures.batch * pictures.planes, group)
    return _Launches(pictures, lengths, sampling[:3], groups, even_slices(points, lanes), whole)


def _whole_windows_pay_off(points: int, pixels: int, channels: int, taps: int) -> bool:
    """They save rows to scatter, but widen the table of sums."""
    if taps == 1 or taps * channels > CHANNELS or pixels * taps * channels > 4 * _MAX_SUMS:
        return False
    saved_ns = costs.Transfers(points, 0, indirect=True).issue_ns / PARTITIONS
    return _SUM_PASSES * pixels * channels * 4 / costs.ROOFLINE_BYTES_PER_NS < saved_ns
