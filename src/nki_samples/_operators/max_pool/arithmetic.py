"""What the three kernels of max pooling can do with a pass, and how long that takes them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nki_samples._kernels.max_pool.gradient import max_pool_gradient_kernel
from nki_samples._kernels.max_pool.indices import EXACT_INTEGERS, max_pool_with_indices_kernel
from nki_samples._kernels.max_pool.values import BY_TAP, BY_WINDOW, TURNED, max_pool_kernel
from nki_samples._kernels.pieces import HALF_OF_PSUM, LONGEST_SUM, MAX_OPERAND
from nki_samples._operators import costs
from nki_samples._operators.launches import KernelCall
from nki_samples._operators.max_pool.bands import PoolBand, Strided
from nki_samples._operators.passes.arithmetic import Arithmetic, Pass, Planned
from nki_samples._operators.passes.band import Band, Segments, Transposed
from nki_samples._operators.passes.outline import Outline, exact_outline, outline_of
from nki_samples._operators.passes.ways import ByTap, ByWindow, Form
from nki_samples._operators.shapes import Shape

_ANY_PIECE = costs.MAX_TILE, costs.MAX_TILE, 3
# A window that spans less is never worth another launch.
_LONG_SPAN = 16
_BEYOND_ALL_OFFSETS = 2.0**25


class _Maxima(Arithmetic):
    longest_window = HALF_OF_PSUM
    #: About what a tap takes at least, and how many taps cost as much as doubling a window.
    tap_cycles, doubling_cost = 1, 1

    def adds(self, band: Band) -> bool:
        return False

    def least_cycles(self, band: Band) -> float:
        return self.tap_cycles * sum(step.widest - 1 for step in self.steps(band))

    def directed(self, factors: Sequence[Band]) -> list[Band]:
        """Those of a pooling, as this kernel goes through them."""
        return list(factors)

    def doubled(self, band: Band) -> Strided | None:
        """The band's windows, if they overlap so much that doubling them is quicker."""
        if (pool := _strided(band)) is None:
            return None
        further = pool.kernel - 1
        return pool if further > pool.stride * self.doubling_cost * further.bit_length() else None

    def steps(self, band: Band) -> list[Band]:
        pool = self.doubled(band)
        return self.directed(pool.doubling()) if pool else [band]

    def outline(self, band: Band) -> Outline | None:
        """Doubling also reads between the taps, so there blocks must be equal in that too."""
        pool = self.doubled(band)
        return (
            outline_of(self.directed([pool.hull])[0], weighed=True)
            if pool
            else outline_of(band, weighed=False)
        )

    def totals(self, segments: Segments) -> Band:
        count = segments.count
        return Strided(segments.output_length, segments.band.output_length, count, count)

    def factors(self, whole: Pass) -> Iterator[list[Pass]]:
        """For windows that reach too far for a tile: the taps that are near, then the far ones."""
        pool, axis = _strided(whole.band), whole.axis
        if pool is None or pool.span < _LONG_SPAN:
            return
        if pool.dilation > 1:
            before, down, after = self.in_place_of(whole, self.directed(pool.down_columns()))
            shape = (*down.shape[: axis + 1], pool.dilation, *down.shape[axis + 1 :])
            yield [before, down._replace(shape=shape), after]
        elif self.doubled(pool):
            apart = math.isqrt(pool.kernel)
            count, rest = divmod(pool.kernel, apart)
            yield self.in_place_of(whole, self.directed(pool.factored(apart + rest, apart, count)))


class MaxValues(_Maxima):
    def __init__(self, finite: bool, channels: int) -> None:
        self.finite = finite
        # A reduction makes a tap cheap, most of all where its sources are neighbours.
        self.doubling_cost = 2 if channels > 1 else 4

    def forms(self, outline: Outline, own: Pass, passes: Sequence[Pass]) -> list[Form]:
        dtype, marks = own.source_dtypes[0], 0 if self.finite else 1
        # Only bfloat16 is reduced twice as fast, but either 16-bit type is combined so.
        reduced = (0.5 if dtype == "bfloat16" else 1) + marks / 2
        combined = costs.ITEMSIZES[dtype] / 2 + marks
        if outline.masked:
            limits = _whole_windows(outline, HALF_OF_PSUM, 2)
            return [Form(BY_WINDOW, ByWindow(reduced + 4, 4), limits, tabled=True, scratch=3)]
        limits = _whole_windows(outline, MAX_OPERAND, 3)
        if self._turns(passes):
            name = BY_WINDOW if own is passes[0] else TURNED
            return [Form(name, ByWindow(reduced), limits, scratch=3)]
        return [
            Form(BY_TAP, ByTap(0, combined), _ANY_PIECE, scratch=3),
            Form(BY_WINDOW, ByWindow(reduced, strided=reduced), limits, scratch=3),
        ]

    def _turns(self, passes: Sequence[Pass]) -> bool:
        """Whether all are reductions of neighbours, from the innermost axis outwards."""
        first = passes[0]
        if first.source_dtypes[0] == "float16" or math.prod(first.shape[first.axis + 1 :]) > 1:
            return False
        if any(each.band.dilation > 1 or self.doubled(each.band) for each in passes):
            return False
        return all(each.axis == first.axis - number for number, each in enumerate(passes))

    def call(self, planned: Planned) -> KernelCall:
        return KernelCall(max_pool_kernel, planned.shape, (*planned.arguments, self.finite))


class MaxIndices(_Maxima):
    carried = ("int32",)
    tap_cycles = 5

    def __init__(self, pitches: Shape, area: int, in_order: set[int]) -> None:
        """Along the axes `in_order` later taps have later indices, as no earlier axis is pooled."""
        self.pitches, self.area, self.in_order = pitches, area, in_order

    def forms(self, outline: Outline, own: Pass, passes: Sequence[Pass]) -> list[Form]:
        words, masked = costs.ITEMSIZES[own.source_dtypes[0]] / 4, outline.masked
        limits, cycles = _whole_windows(outline, 2 * HALF_OF_PSUM, 2), 3 * words + 4.5 + 6 * masked
        forms = [Form(BY_WINDOW, ByWindow(cycles, cycles), limits, tabled=masked, scratch=14)]
        if not masked and (own.axis in self.in_order or outline.widest == 1):
            forms.append(Form(BY_TAP, ByTap(1, 2 * words + 4), _ANY_PIECE, scratch=10))
        return forms

    def call(self, planned: Planned) -> KernelCall:
        kernel, arguments = max_pool_with_indices_kernel, planned.arguments
        if len(planned.passes[0].source_dtypes) > 1:  # An earlier launch has given the indices.
            return KernelCall(kernel, planned.shape, (*arguments, 0, self.pitches, self.area))
        shifts = planned.tiling.per_partition(lambda sources: np.dot(self.pitches, sources))
        columns = shifts.astype(np.int32 if self.area > EXACT_INTEGERS else np.float32)
        own = columns if shifts.any() else 0, self.pitches, self.area
        return KernelCall(kernel, planned.shape, (0, *arguments, *own))


class MaxGradient(_Maxima):
    carried = ("float32",)
    longest_window = LONGEST_SUM
    tap_cycles = 3

    def adds(self, band: Band) -> bool:
        return band.widest > 1

    def directed(self, factors: Sequence[Band]) -> list[Band]:
        return [band.transposed for band in reversed(factors)]

    def outline(self, band: Band) -> Outline | None:
        if self.doubled(band):
            return super().outline(band)
        # Where taps overlap, the kernel must know which is the last, and a table cannot tell.
        pool = _pool_of(band)
        return outline_of(band, weighed=True) if pool.cover > pool.step else exact_outline(band)

    def forms(self, outline: Outline, own: Pass, passes: Sequence[Pass]) -> list[Form]:
        pool, tabled = _pool_of(outline.band), not outline.weighed
        options = min(pool.step, pool.cover), pool.offsets - pool.cover, pool.cover
        limits, cycles = (HALF_OF_PSUM, HALF_OF_PSUM, 2), 4 if tabled else 2
        by_tap = Form(BY_TAP, ByTap(cycles, cycles + 3), limits, tabled, options=options)
        if pool.cover > pool.step:
            return [] if tabled else [by_tap]
        limits = _whole_windows(outline, HALF_OF_PSUM, 2)
        return [by_tap, Form(BY_WINDOW, ByWindow(10, 4), limits, tabled=True, options=options)]

    def totals(self, segments: Segments) -> Band:
        cover = _pool_of(segments).cover
        lengths = segments.band.output_length, segments.output_length
        return PoolBand(*lengths, step=cover, cover=cover).transposed

    def call(self, planned: Planned) -> KernelCall:
        firsts = [
            table if np.isscalar(table) else np.where(table > 0, table - 1, _BEYOND_ALL_OFFSETS)
            for table in planned.tables
        ]
        is_last = len(planned.passes[-1].result_dtypes) == 1
        arguments = *planned._replace(tables=firsts).arguments, is_last
        return KernelCall(max_pool_gradient_kernel, planned.shape, arguments)


def _whole_windows(outline: Outline, taps: int, dimensions: int) -> tuple[int, int, int]:
    """The limits of a piece that has so many taps in all."""
    most = max(1, taps // outline.widest)
    return most, most, dimensions


def _strided(band: Band) -> Strided | None:
    """The windows of a band that is not in segments, if they are evenly spaced."""
    pool = band.band if isinstance(band, Transposed) else band
    return pool if isinstance(pool, Strided) else None


def _pool_of(band: Band) -> PoolBand:
    while isinstance(band, Transposed | Segments):
        band = band.band
    assert isinstance(band, PoolBand)
    return band
