"""The launches of one call, from its shape alone. Its arrays are (planes, ..., channels)."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nki_samples._kernels.max_pool.gradient import LONGEST_OFFSET, window_offsets_kernel
from nki_samples._kernels.max_pool.indices import EXACT_INTEGERS
from nki_samples._kernels.pieces import HALF_OF_PSUM
from nki_samples._operators import costs
from nki_samples._operators.axis import Unchanged
from nki_samples._operators.launches import KernelCall
from nki_samples._operators.max_pool.arithmetic import MaxGradient, MaxIndices, MaxValues
from nki_samples._operators.max_pool.bands import PoolBand, Strided, pool_band
from nki_samples._operators.max_pool.pooling import Pooling
from nki_samples._operators.passes.arithmetic import Arithmetic
from nki_samples._operators.passes.outline import outline_of
from nki_samples._operators.passes.splits import plan_launches
from nki_samples._operators.shapes import Shape
from nki_samples._operators.tiles import Work, tile
from nki_samples._runtime.backend import core_count

# An axis goes before a later one if it shrinks this much more.
_MUCH = 2.5


class PoolPlanner:
    def __init__(self, pooling: Pooling, shape: Shape, dtype: str) -> None:
        """`shape` is that of the pooling's input."""
        planes, self.channels = pooling.planes_and_channels(shape)
        self.dtype, self.area = dtype, math.prod(pooling.lengths)
        if not pooling.kernel_size and math.prod(pooling.sizes) == 1:  # A plane is one window.
            pooling = Pooling((self.area,), (1,))
        self.shape = (planes, *pooling.lengths, *[self.channels] * (self.channels > 1))
        self.sizes = (planes, *pooling.sizes, self.channels)
        self.pitches = (0, *pooling.pitches(), 0)
        self.bands = {axis + 1: pool_band(pooling, axis) for axis in range(len(pooling.sizes))}
        self.order = list(_in_order(self.bands)) or [1]

    def values(self, finite: bool) -> list[KernelCall]:
        return self._forward(MaxValues(finite, self.channels))

    def indices(self) -> list[KernelCall]:
        pooled = [axis for axis in self.order if self.bands[axis].most_taps > 1]
        ordered = {axis for done, axis in enumerate(pooled) if axis == min(pooled[: done + 1])}
        return self._forward(MaxIndices(self.pitches[: len(self.shape)], self.area, ordered))

    def _forward(self, arithmetic: Arithmetic) -> list[KernelCall]:
        bands = [(axis, self.bands[axis]) for axis in self.order]
        dtypes = (self.dtype,), (self.dtype, *arithmetic.carried)
        return plan_launches(arithmetic, arithmetic.chain(bands, self.shape, *dtypes))

    def gradient(self) -> list[KernelCall]:
        """First that of the offsets. There are none if those would be inexact."""
        # The axis that goes back first must count the most, so an index's own pitches may not do.
        wider = any(self.bands[axis].span > self.shape[axis] for axis in self.order if axis > 1)
        reweighs = wider or self.order != sorted(self.order, reverse=True)
        arithmetic, weights, cover = MaxGradient(), list(self.pitches), 1
        bands, divided = [], []
        for axis in self.order:
            weights[axis] = cover if reweighs else self.pitches[axis]
            band = self.bands[axis]
            band = replace(band, step=band.dilation * weights[axis], cover=cover)
            # The kernel divides by what a tap holds. A factor's tap may hold the whole window.
            has_factors = band.dilation > 1 or arithmetic.doubled(band)
            divided.append(band.offsets if has_factors else cover)
            if reweighs:  # Then indices are divided too.
                divided.append(band.span * self.pitches[axis])
            bands.append((axis, band.transposed))
            cover = band.offsets
        if cover > EXACT_INTEGERS or max(divided) > LONGEST_OFFSET:
            return []
        dtypes = (self.dtype, "float32"), (self.dtype,)
        passes = arithmetic.chain(reversed(bands), self.sizes, *dtypes)
        return [self._offsets(tuple(weights)), *plan_launches(arithmetic, passes)]

    def _offsets(self, weights: Shape) -> KernelCall:
        origins: list[Any] = [0, 0, 0]
        for axis, band in self.bands.items():
            own = band.origins(np.arange(band.output_length)) * self.pitches[axis]
            origins[axis - 1] = own[:, None].astype(np.int32)
        dims, reweighs = len(self.bands), weights != self.pitches

        def work(blocks: Any, sources: Shape, outputs: Shape) -> Work:
            instructions = 4 * dims - 2 if reweighs else dims + 1
            cycles = instructions * costs.instruction_cycles(math.prod(outputs))
            return Work(cycles * costs.CYCLE_NS, math.prod(outputs) <= HALF_OF_PSUM, dims)

        # The tiler has rows of a table for each partition only along axes that are not `Unchanged`.
        spatial: list[Any] = [
            outline_of(Strided(size, size), weighed=False) for size in self.sizes[1:-1]
        ]
        axes = [Unchanged(self.sizes[0]), *spatial, Unchanged(self.channels)]
        tiling = tile(axes, work, (4,), (4,), core_count())
        assert tiling
        options = self.pitches, weights, reweighs, self.area > EXACT_INTEGERS
        arguments = tiling.indices, *origins, tiling.regions, *options
        return KernelCall(window_offsets_kernel, self.sizes, arguments)


def _in_order(bands: dict[int, PoolBand]) -> Iterator[int]:
    """The axes that are pooled. The last goes first, which finds indices most cheaply."""
    shrinks = {
        axis: band.source_length / band.output_length
        for axis, band in bands.items()
        if band != Strided(band.source_length, band.source_length)
    }
    while shrinks:
        axis = max(at for at, own in shrinks.items() if own * _MUCH > max(shrinks.values()))
        del shrinks[axis]
        yield axis
