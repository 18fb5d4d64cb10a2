"""Plans one launch: what a tile costs with each pass in its quickest way, and the constants."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.max_pool.values import AT_ONCE, IN_PLACE, TURNING
from nki_samples._kernels.rules import size_problem
from nki_samples._kernels.windows import ceil_div
from nki_samples._operators import costs
from nki_samples._operators.axis import Axis, Unchanged
from nki_samples._operators.max_pool.passes import PassAxis, PoolPass
from nki_samples._operators.tiles import Shape, Tiling, Work, tile
from nki_samples._runtime.backend import chip, core_count

Kind = Literal["values", "finite", "indices", "gradient"]
# The runs of one pass in a block, which leave the others room among a kernel's constants.
_MOST_RUNS = 120
# The kernels' own time is what must have no cliffs, so their launches count only in part.
_LAUNCH_NS = costs.LAUNCH_NS / 3


class _Way(NamedTuple):
    """Of making one pass over one tile."""

    cycles: float
    instructions: float
    by_tap: bool
    period: int
    advance: int
    breaks: float  # in the pattern, for one output


class PoolLaunch:
    """Makes `passes`, which come between a call's `earlier` and `later` ones."""

    def __init__(
        self,
        kind: Kind,
        dtype: str,
        extents: Shape,
        pitches: Shape,
        earlier: Sequence[PoolPass],
        passes: Sequence[PoolPass],
        later: Sequence[PoolPass],
    ) -> None:
        """`extents` and `pitches` are those of the call's input and its indices."""
        self.kind, self.passes, self.backward = kind, passes, kind == "gradient"
        self.is_first, self.way = not earlier, cache(self._way)
        lengths = list(extents)
        for each in earlier:
            lengths[each.axis] = each.output_length * each.columns
        lengths[passes[0].axis] //= passes[0].columns
        lengths[passes[0].axis + 1] *= passes[0].columns
        counts = kind == "indices" and self.is_first
        self._join(lengths, [pitch * counts for pitch in pitches])

        # Gradients stay in float32 from the first addition until the end.
        summed = self.backward and any(each.overlap > 0 for each in later)
        sums = summed or self.backward and any(each.overlap > 0 for each in passes)
        self.dtype = "float32" if sums and earlier else dtype
        self.itemsize, stored = 4 if summed else costs.ITEMSIZES[dtype], costs.ITEMSIZES[self.dtype]
        loads = self.backward or kind == "indices" and not self.is_first
        stores = kind == "indices" or self.backward and not self.is_first
        self.itemsizes = (self.itemsize, *[4] * loads), (stored, *[4] * stores)
        self.too_large = later and size_problem("", self.sizes, 4 if loads or stores else stored)

    def _join(self, extents: list[int], pitches: list[int]) -> None:
        """Axes that are not pooled join their neighbours, where their indices allow."""
        sizes = {each.axis: each.output_length for each in self.passes}
        joined, places = [(1, 1, 0)], dict[int, int]()
        for axis, (extent, pitch) in enumerate(zip(extents, pitches, strict=True)):
            before, _, outer_pitch = joined[-1]
            joins = len(joined) - 1 not in places.values() and (
                before == 1 or outer_pitch == pitch * extent
            )
            if axis in sizes:
                places[axis] = len(joined)
            if axis in sizes or extent > 1 and not joins:
                joined.append((extent, sizes.get(axis, extent), pitch))
            elif extent > 1:
                joined[-1] = before * extent, before * extent, pitch
        self.lengths, self.sizes, self.pitches = zip(*joined, strict=True)
        self.axes = [places[each.axis] for each in self.passes]

    @cached_property
    def tiling(self) -> Tiling | None:
        axes: list[Axis] = []
        for axis, ends in enumerate(zip(self.lengths, self.sizes, strict=True)):
            own = [each for at, each in zip(self.axes, self.passes, strict=True) if at == axis]
            sources, outputs = ends[::-1] if self.backward else ends
            axes.append(PassAxis(sources, outputs, own, self.backward) if own else Unchanged(*ends))
        if self.too_large:
            return None
        rest = *self.itemsizes, core_count()
        # Many constants are better than a refusal.
        found = tile(axes, partial(self._work, _MOST_RUNS), *rest)
        return found or tile(axes, partial(self._work, math.inf), *rest)

    @cached_property
    def ns(self) -> float:
        """Compiling is slow too, so instructions beyond the limit count against a launch."""
        if self.tiling is None:
            return math.inf
        issued = sum(
            region.tiles * (6 + sum(way.instructions for way in self._ways(region.shape)))
            for region in self.tiling.planned
        )
        excess = issued / core_count() / costs.MAX_INSTRUCTIONS
        return _LAUNCH_NS + self.tiling.ns * max(1, excess) ** 4

    @cached_property
    def least_ns(self) -> float:
        """With all partitions full, and nothing loaded twice."""
        ends = (self.sizes, self.lengths) if self.backward else (self.lengths, self.sizes)
        moved = sum(math.prod(end) * sum(n) for end, n in zip(ends, self.itemsizes, strict=True))
        computing = sum(way.cycles for way in self._ways(ends[1])) * costs.CYCLE_NS / PARTITIONS
        return _LAUNCH_NS + max(moved / costs.ROOFLINE_BYTES_PER_NS, computing) / core_count()

    @cached_property
    def form(self) -> int:
        """How the kernel for values lays out its passes. float16 gains nothing by reductions."""
        reduces = self.kind in ("values", "finite") and self.dtype != "float16"
        dense = all(each.dilation == 1 for each in self.passes)
        if not (reduces and dense and self.axes == list(range(len(self.lengths) - 1, 0, -1))):
            return IN_PLACE
        tiles = [not p.listed and (p.stride, p.pad) == (p.taps, 0) for p in self.passes]
        spare = [p.source_length - p.output_length * p.taps for p in self.passes]
        return AT_ONCE if tiles == [True, True] and spare[0] >= 0 == spare[1] else TURNING

    def _work(self, most_runs: float, blocks: tuple[range, ...], _: Shape, outputs: Shape) -> Work:
        spaces, ways = self._spaces(outputs), self._ways(outputs)
        held = max(outer * inner * (length + count) for outer, count, inner, length in spaces)
        # The bytes for each of those, with the tile that takes turns and the one being loaded.
        each = {"indices": 2 * self.itemsize + 17, "gradient": 22}.get(
            self.kind, 2 * self.itemsize + 3
        )
        fits = held * each <= costs.SBUF_BYTES[chip()] and held <= costs.MAX_TILE
        for way, space in zip(ways, self._spaces(tuple(map(len, blocks))), strict=True):
            fits &= min(space[1], way.period + way.breaks * space[1]) <= most_runs
        return Work(sum(way.cycles for way in ways) * costs.CYCLE_NS, fits)

    def _spaces(self, written: Shape) -> list[tuple[int, int, int, int]]:
        """Each pass's outer elements, outputs, inner elements and sources, in one tile."""
        extents, spaces, order = list(written), [], 1 if self.backward else -1
        for axis, each in list(zip(self.axes, self.passes, strict=True))[::order]:
            slope = each.source_length / each.output_length if each.listed else each.stride
            count = length = extents[axis]
            if self.backward:
                count = min(each.output_length, math.ceil((length + each.span - 1) / slope))
            else:
                length = min(each.source_length, math.ceil((count - 1) * slope) + each.span)
            extents[axis] = count if self.backward else length
            spaces.append(
                (math.prod(extents[:axis]), count, math.prod(extents[axis + 1 :]), length)
            )
        return spaces[::order]

    def _ways(self, written: Shape) -> list[_Way]:
        return [self.way(number, *space[:3]) for number, space in enumerate(self._spaces(written))]

    def _way(self, number: int, outer: int, count: int, inner: int) -> _Way:
        each, ways = self.passes[number], []
        for by_tap in self._allowed(each):
            rates = self._rates(each, by_tap, number > 0 or not self.is_first)
            for period, advance, breaks in each.rhythms:
                if self.backward and not by_tap and each.overlap > 0:
                    times = ceil_div(each.span, max(advance, 1))  # Windows are added in place.
                    period, advance, breaks = period * times, advance * times, breaks * times
                runs = min(count, period + breaks * count)
                if by_tap:
                    stride = 0 if inner > 1 else 4 * advance if count > runs else math.inf
                    patches = runs * (each.taps - 0.9 * (not self.backward))
                    size = outer * count * inner / runs
                else:
                    stride = inner * each.dilation * self.itemsize
                    stride *= not self.backward and self.form == IN_PLACE
                    alone = outer > 1 and inner > 1 and self.kind in ("indices", "gradient")
                    patches = (
                        count if alone else min(count, runs + 2 * max(each.pad, 0) / each.stride)
                    )
                    size = outer * count * inner * each.taps / patches
                cycles = sum(costs.instruction_cycles(size * rate, stride) for rate in rates)
                if self.backward:  # The Scalar engine has two instructions of its own.
                    cycles = max(cycles, 2 * costs.instruction_cycles(size, stride))
                issued = 4 + patches * (len(rates) + 2 * self.backward)
                ways.append(_Way(patches * cycles, issued, by_tap, period, advance, breaks))
        return min(ways)

    def _allowed(self, each: PoolPass) -> Iterator[bool]:
        """Whether a pass may go by tap, and by window."""
        if self.form == IN_PLACE and (self.kind != "indices" or each.in_order or each.taps == 1):
            yield True
        if not self.backward or each.dilation == 1 and each.source_length > each.output_length:
            yield False

    def _rates(self, each: PoolPass, by_tap: bool, goes_on: bool) -> list[float]:
        """The cycles that each of the Vector engine's instructions takes for a tap."""
        words = self.itemsize / 4
        if self.backward:
            added = 1 - each.apart(by_tap) / each.taps
            rates = [2, 2 * (not by_tap), added, 2 * added * goes_on]
            return [rate for rate in rates if rate]
        if self.kind == "indices":
            return [2 * words, 2, 2] if by_tap else [words, 0.5, 2 * words + 1, 2, 1]
        rates = [2 * words, 1] if by_tap else [words, 0.5]
        return rates if self.kind == "values" else rates[:1]

    def spelled(self) -> tuple[tuple[Any, ...], ...]:
        """The passes as `passes_over` takes them, each with the runs that some tile needs."""
        assert self.tiling
        regions, spelled = self.tiling.planned, []
        ways = self._ways(max(regions, key=lambda region: region.ns).shape)
        ranges = np.dstack([[[b.first.start, b.first.stop] for b in r.box] for r in regions])
        order = 1 if self.backward else -1
        for axis, each, way in list(zip(self.axes, self.passes, ways, strict=True))[::order]:
            starts, stops = each.readers(*ranges[axis]) if self.backward else ranges[axis]
            runs = each.runs(starts, stops, way.period, way.advance)
            numbers = each.source_length, each.output_length, way.period, way.advance, each.dilation
            spelled.append((axis, way.by_tap, *numbers, runs))
            ranges[axis] = (starts, stops) if self.backward else each.sources(starts, stops)
        return tuple(spelled[::-1])
