"""Splits a call into launches. One does nearly always, and another must pay for its own start."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.rules import ceil_div
from nki_samples._operators import costs
from nki_samples._operators.launches import IMPOSSIBLE, KernelCall, Timed
from nki_samples._operators.passes.arithmetic import Arithmetic, Pass
from nki_samples._operators.passes.band import Segments
from nki_samples._operators.passes.outline import Outline, masked_outline
from nki_samples._operators.passes.planner import PassPlanner
from nki_samples._runtime.backend import core_count

# Where windows overlap more, making each output from all its taps is out of the question.
_MOST_OVERLAP = 64
_SHORTEST_SEGMENT = 8
# Masks are worth trying only beside a plan that takes this many times as long as it must,
# and on an axis that has more than a few runs.
_MASKED_SLOWDOWN, _FEW_RUNS = 5, 16

_Passes = tuple[Pass, ...]


def plan_launches(
    arithmetic: Arithmetic, passes: Sequence[Pass], rival: Timed = IMPOSSIBLE
) -> list[KernelCall]:
    """Those that make `passes`, or those of `rival` if that is quicker."""
    splitter, best = _Splitter(arithmetic), rival
    if splitter.floor_ns(tuple(passes)) < rival.ns:
        best = min(splitter.cheapest(tuple(passes)), rival, key=lambda timed: timed.ns)
    if not best.launches:
        raise ValueError(
            "input must give fewer than 2**31 elements and 4 GiB at every stage, with partial sums "
            f"in float32, got {passes[0].shape}; split the batch"
        )
    return best.launches


class _Splitter:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        # Different splits share passes.
        self.cheapest, self.outline = cache(self._cheapest), cache(arithmetic.outline)

    def _cheapest(self, passes: _Passes) -> Timed:
        best = self._at_once(passes)
        for parts in self._splits(passes):
            # Each part is guessed until it is planned, so that a hopeless split ends early.
            timed = [p if isinstance(p, Timed) else Timed(self.floor_ns(p), []) for p in parts]
            for number, part in enumerate(parts):
                if not isinstance(part, Timed) and sum(each.ns for each in timed) < best.ns:
                    timed[number] = self.cheapest(part)
            if (ns := sum(each.ns for each in timed)) < best.ns:
                best = Timed(ns, [launch for each in timed for launch in each.launches])
        return best

    def floor_ns(self, passes: _Passes) -> float:
        """No launch takes less time than its DMAs, or than the arithmetic of its passes."""
        first, last = passes[0], passes[-1]
        moved = cycles = 0.0
        ends = (first.shape, first.source_dtypes), (last.result_shape, last.result_dtypes)
        for shape, dtypes in ends:
            # A DMA's offsets have 32 bits, and the compiler's integers a sign as well.
            if math.prod(shape) * max(2, *costs.itemsizes(dtypes)) >= 1 << 32:
                return math.inf
            moved += math.prod(shape) * sum(costs.itemsizes(dtypes))
        for each in passes:
            cycles += self.arithmetic.least_cycles(each.band) * math.prod(each.result_shape)
        busy = max(moved / costs.ROOFLINE_BYTES_PER_NS, cycles / PARTITIONS)
        return busy / core_count() + costs.LAUNCH_NS + costs.RAMP_NS

    def _at_once(self, passes: _Passes) -> Timed:
        """With exact outlines, or else with masks on the axis that has the most runs."""
        for each in passes:
            for band in self.arithmetic.steps(each.band):
                if band.overlap > _MOST_OVERLAP or band.widest > self.arithmetic.longest_window:
                    return IMPOSSIBLE
        outlines = [self.outline(each.band) for each in passes]
        best = self._launch(passes, outlines)
        least_ns = self.floor_ns(passes) - costs.LAUNCH_NS
        if best.ns <= _MASKED_SLOWDOWN * least_ns + costs.LAUNCH_NS:
            return best
        runs = [outline.fewest_runs if outline else math.inf for outline in outlines]
        number = runs.index(max(runs))
        band, axis = passes[number].band, passes[number].axis
        is_plain = band.dilation == 1 and self.arithmetic.steps(band) == [band]
        if runs[number] <= _FEW_RUNS or not is_plain:
            return best
        most = math.prod(passes[-1].result_shape[: axis + 1]) // (PARTITIONS * core_count())
        outlines[number] = masked_outline(band, most)
        return min(best, self._launch(passes, outlines), key=lambda timed: timed.ns)

    def _launch(self, passes: _Passes, outlines: Sequence[Outline | None]) -> Timed:
        if not all(outlines):
            return IMPOSSIBLE
        return PassPlanner(self.arithmetic, passes, list(filter(None, outlines))).timed()

    def _splits(self, passes: _Passes) -> Iterator[list[_Passes | Timed]]:
        """Between two axes, or else into the factors of one."""
        for middle in range(1, len(passes)):
            yield [passes[:middle], passes[middle:]]
        if len(passes) == 1:
            for factors in (*self.arithmetic.factors(passes[0]), *self._in_segments(passes[0])):
                yield [each if isinstance(each, Timed) else (each,) for each in factors]

    def _in_segments(self, whole: Pass) -> Iterator[list[Pass]]:
        """That fill the partitions once or several times, and fit a tile."""
        band, axis = whole.band, whole.axis
        if isinstance(band, Segments) or band.overlap > _MOST_OVERLAP:
            return
        inner = math.prod(whole.shape[axis + 1 :]) * band.dilation
        most = min(self.arithmetic.longest_window, costs.MAX_TILE // 4 // min(PARTITIONS, inner))
        taps = band.widest * math.prod(whole.result_shape[: axis + 1])
        fillings = (ceil_div(taps, tiles * PARTITIONS * core_count()) for tiles in (1, 4, 16))
        for size in {max(_SHORTEST_SEGMENT, min(filling, most)) for filling in fillings}:
            if (count := ceil_div(band.widest, size)) > 1:
                segments = Segments(
                    band.source_length, count * band.output_length, band, count, size
                )
                totals = self.arithmetic.totals(segments)
                yield self.arithmetic.in_place_of(whole, [segments, totals])
