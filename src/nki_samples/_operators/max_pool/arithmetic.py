"""What the three kernels of max pooling can do with a pass, and how long that takes them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nki_samples._kernels.max_pool.gradient import max_pool_gradient_kernel
from nki_samples._kernels.max_pool.indices import EXACT_INTEGERS, max_pool_with_indices_kernel
from nki_samples._kernels.max_pool.values import BY_TAP, BY_WINDOW, TURNED, max_pool_kernel
from nki_samples._kernels.pieces import HALF_OF_PSUM, MAX_OPERAND
from nki_samples._kernels.resample.weighted_sums import LONGEST_SUM
from nki_samples._operators import costs
from nki_samples._operators.launches import KernelCall
from nki_samples._operators.max_pool.windows import PoolBand, Strided
from nki_samples._operators.passes.arithmetic import Arithmetic, Pass
from nki_samples._operators.passes.band import Band, Segments, Transposed
from nki_samples._operators.passes.launch import PassLaunch
from nki_samples._operators.passes.outline import Outline, exact_outline, outline
from nki_samples._operators.passes.ways import Form
from nki_samples._operators.tiles import Shape

_ANY_PIECE = costs.MAX_TILE, costs.MAX_TILE, 3
# Shorter windows than this are never worth another launch.
_LONG_SPAN = 64


class _Maxima(Arithmetic):
    longest_window = HALF_OF_PSUM
    #: One doubling of a window costs as much as so many taps.
    doubling_cost: float = 1

    def adds(self, band: Band) -> bool:
        return False

    def least_cycles(self, band: Band) -> float:
        return sum(step.widest - 1 for step in self.steps(band))

    def directed(self, bands: Sequence[Band]) -> list[Band]:
        """Some factors of a pooling, as this kernel goes through them."""
        return list(bands)

    def doubles(self, band: Band) -> bool:
        if not isinstance(band, Strided):
            return False
        return band.kernel - 1 > band.stride * self.doubling_cost * (band.kernel - 1).bit_length()

    def steps(self, band: Band) -> list[Band]:
        pool = _pool_of(band)
        return (
            self.directed(pool.doubling())
            if isinstance(pool, Strided) and self.doubles(pool)
            else [band]
        )

    def outline(self, band: Band) -> Outline | None:
        """Doubling reads between the taps, so there blocks must be equal in that too."""
        pool = _pool_of(band)
        if isinstance(pool, Strided) and self.doubles(pool):
            return outline(self.directed([pool.hull])[0], True)
        return outline(band, False)

    def totals(self, segments: Segments) -> Band:
        count = segments.count
        return Strided(segments.output_length, segments.band.output_length, count, count)

    def factors(self, whole: Pass) -> Iterator[list[Pass]]:
        """For windows that reach too far for a tile: taps that are near, and then the far ones."""
        pool, axis = _pool_of(whole.band), whole.axis
        if not isinstance(pool, Strided) or pool.span < _LONG_SPAN:
            return
        if pool.spacing > 1:
            bands = self.directed(pool.down_columns())
            before, down, after = self.chain(whole, [(axis, band) for band in bands])
            shape = (*down.shape[: axis + 1], pool.spacing, *down.shape[axis + 1 :])
            yield [before, down._replace(shape=shape), after]
        elif self.doubles(pool):
            apart = math.isqrt(pool.kernel)
            count, rest = divmod(pool.kernel, apart)
            bands = self.directed(pool.factored(apart + rest, apart, count))
            yield self.chain(whole, [(axis, band) for band in bands])


class Values(_Maxima):
    def __init__(self, finite: bool, channels: int) -> None:
        self.finite = finite
        # A reduction makes a tap cheap, most of all where its sources are neighbours.
        self.doubling_cost = 2 if channels > 1 else 4

    def forms(self, outline: Outline, passes: Sequence[Pass], number: int) -> list[Form]:
        dtype, masked = passes[0].source_dtypes[0], outline.masked
        marks, most = 0 if self.finite else 1, max(1, MAX_OPERAND // outline.widest)
        # Only bfloat16 is reduced twice as fast, but either 16-bit type is combined so.
        reduced = (0.5 if dtype == "bfloat16" else 1) + marks / 2
        limits = (max(1, HALF_OF_PSUM // outline.widest), most, 2) if masked else (most, most, 3)
        by_window = Form(BY_WINDOW, True, reduced, reduced + 4 * masked, limits, masked, scratch=3)
        if self._turns(passes):
            return [by_window._replace(name=TURNED, turned=True) if number else by_window]
        combined = costs.ITEMSIZES[dtype] / 2 + marks
        by_tap = Form(BY_TAP, False, 0, combined, _ANY_PIECE, scratch=3)
        return [by_window] if masked else [by_tap, by_window]

    def _turns(self, passes: Sequence[Pass]) -> bool:
        """Whether all are reductions of neighbours: from the innermost axis outwards."""
        first = passes[0]
        if first.source_dtypes[0] == "float16" or math.prod(first.shape[first.axis + 1 :]) > 1:
            return False
        return all(
            each.axis == first.axis - number
            and each.band.dilation == 1
            and not self.doubles(each.band)
            for number, each in enumerate(passes)
        )

    def call(self, launch: PassLaunch) -> KernelCall:
        return KernelCall(max_pool_kernel, launch.shape, (*launch.arguments, self.finite))


class Indices(_Maxima):
    carried = ("int32",)

    def __init__(self, pitches: Shape, area: int, in_order: set[int]) -> None:
        """Along the axes `in_order` later taps have later indices, as no earlier axis is pooled."""
        self.pitches, self.area, self.in_order = pitches, area, in_order

    def least_cycles(self, band: Band) -> float:
        return 5 * super().least_cycles(band)

    def forms(self, outline: Outline, passes: Sequence[Pass], number: int) -> list[Form]:
        words, masked = costs.ITEMSIZES[passes[0].source_dtypes[0]] / 4, outline.masked
        most = max(1, 2 * HALF_OF_PSUM // outline.widest)
        cycles = 2 * words + 1.5, 3 * words + 4.5 + 6 * masked
        forms = [Form(BY_WINDOW, True, *cycles, (most, most, 2), masked, scratch=12)]
        if not masked and (passes[number].axis in self.in_order or outline.widest == 1):
            forms.append(Form(BY_TAP, False, 1, 2 * words + 4, _ANY_PIECE, scratch=14))
        return forms

    def call(self, launch: PassLaunch) -> KernelCall:
        kernel, pitches = max_pool_with_indices_kernel, self.pitches
        if len(launch.dtypes[0]) > 1:
            return KernelCall(kernel, launch.shape, (*launch.arguments, 0, pitches, self.area))
        shifts = launch.tiling.per_partition(lambda sources: np.dot(pitches, sources))
        columns = shifts.astype(np.int32 if self.area > EXACT_INTEGERS else np.float32)
        own = columns if shifts.any() else 0, pitches, self.area
        return KernelCall(kernel, launch.shape, (0, *launch.arguments, *own))


class Gradient(_Maxima):
    carried = ("float32",)
    longest_window = LONGEST_SUM

    def adds(self, band: Band) -> bool:
        return band.widest > 1

    def least_cycles(self, band: Band) -> float:
        return sum(2 * step.overlap / 2 for step in self.steps(band))

    def directed(self, bands: Sequence[Band]) -> list[Band]:
        return [band.transposed for band in reversed(bands)]

    def outline(self, band: Band) -> Outline | None:
        """Where taps overlap, the kernel must know which is the last, and a table cannot tell."""
        pool = _pool_of(band.band if isinstance(band, Segments) else band)
        if self.doubles(_pool_of(band)):
            return super().outline(band)
        return outline(band, True) if pool.cover > pool.step else exact_outline(band)

    def forms(self, outline: Outline, passes: Sequence[Pass], number: int) -> list[Form]:
        band, tabled = outline.band, not outline.weighed
        pool = _pool_of(band.band if isinstance(band, Segments) else band)
        options = min(pool.step, pool.cover), pool.offsets - pool.cover, pool.cover
        limits, most = (HALF_OF_PSUM, HALF_OF_PSUM, 2), max(1, HALF_OF_PSUM // outline.widest)
        forms = [
            Form(BY_TAP, False, 2 + 2 * tabled, 5 + 2 * tabled, limits, tabled, options=options)
        ]
        if pool.cover <= pool.step and outline.widest > 2:
            forms.append(Form(BY_WINDOW, True, 4, 10, (most, most, 2), True, options=options))
        return forms

    def totals(self, segments: Segments) -> Band:
        cover = _pool_of(segments.band).cover
        lengths = segments.band.output_length, segments.output_length
        return PoolBand(*lengths, step=cover, cover=cover).transposed

    def call(self, launch: PassLaunch) -> KernelCall:
        indices, *tables, shape, dtype, plan = launch.arguments
        # A source that is no tap must hold none of the offsets.
        firsts = [
            own if np.isscalar(own) else np.where(own > 0, own - 1, 2.0**25) for own in tables
        ]
        arguments = indices, *firsts, shape, dtype, plan, len(launch.dtypes[1]) == 1
        return KernelCall(max_pool_gradient_kernel, launch.shape, arguments)


def _pool_of(band: Band) -> Any:
    return band.band if isinstance(band, Transposed) else band
