"""Splits a call into launches. One does nearly always, and another must pay for its own start."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.resample.sliding_sum import RADIX, sliding_sum_kernel
from nki_samples._kernels.resample.vector import vector_resample_kernel
from nki_samples._operators import costs
from nki_samples._operators.axis import Axis, Unchanged
from nki_samples._operators.launches import IMPOSSIBLE, KernelCall, Timed
from nki_samples._operators.resample import factors, modes, vector
from nki_samples._operators.resample.band import Band, Transposed, lengths
from nki_samples._operators.resample.outline import Outline, exact_outline, masked_outline

# The least that a launch's first load and last store add.
_RAMP_NS = 4000
# A longer window is summed in segments, so that it fits in a tile.
_LONGEST_WINDOW = 8192
# A pool that has a source in this many windows may take sliding sums; in more, it must.
_SOME_OVERLAP, _MOST_OVERLAP = 8, 64
# Masks are worth trying only beside a plan that takes this many times as long as it must,
# and on an axis that has more than a few runs.
_MASKED_SLOWDOWN, _FEW_RUNS = 5, 16


class Stage(NamedTuple):
    """One band for each axis, the planes included."""

    bands: tuple[Band, ...]
    source_dtype: str
    dtype: str


def plan(
    bands: tuple[Band, ...], dtype: str, chip: str, cores: int, rival: Timed
) -> list[KernelCall]:
    """The launches that apply `bands` on the Vector and Scalar engines, or `rival` if quicker."""
    splitter, whole = _Splitter(chip, cores), _simplified(bands, dtype, dtype)
    best = splitter.cheapest(whole) if splitter.floor_ns(whole) < rival.ns else rival
    if launches := min(best, rival, key=lambda timed: timed.ns).launches:
        return launches
    raise ValueError(
        "input must give fewer than 2**31 elements and 4 GiB at every stage, with partial sums in "
        f"float32, got {tuple(band.source_length for band in bands)}; split the batch"
    )


class _Splitter:
    def __init__(self, chip: str, cores: int) -> None:
        self.chip, self.cores = chip, cores
        # Different splits share stages, and stages share bands.
        self.cheapest, self.at_once = cache(self._cheapest), cache(self._at_once)
        self.axis = cache(_axis)

    def _cheapest(self, stage: Stage) -> Timed:
        if _too_large(stage):
            return IMPOSSIBLE
        best = self.at_once(stage)
        for first, sums, second in self._splits(stage):
            floor = sums.ns + sum(map(self.floor_ns, (first, second)))
            if floor < best.ns and not _too_large(first):
                # Segments are never cut into segments again.
                final = any(isinstance(band, factors.Segments) for band in first.bands)
                before = self.at_once(first) if final else self.cheapest(first)
                if before.ns + sums.ns + self.floor_ns(second) < best.ns:
                    parts = before, sums, self.cheapest(second)
                    if (ns := sum(part.ns for part in parts)) < best.ns:
                        best = Timed(ns, [launch for part in parts for launch in part.launches])
        return best

    def floor_ns(self, stage: Stage) -> float:
        """No launch takes less time than its DMAs, or than the additions of its passes."""
        itemsizes = costs.ITEMSIZES[stage.source_dtype], costs.ITEMSIZES[stage.dtype]
        moving = np.dot(lengths(stage.bands), itemsizes) / costs.ROOFLINE_BYTES_PER_NS
        shortest = [min(lengths([band])) for band in stage.bands]
        additions = [
            (band.widest - 1) * band.output_length * math.prod(shortest) / own / PARTITIONS
            for band, own in zip(stage.bands, shortest, strict=True)
            if not band.is_flat
        ]
        return max(moving, sum(additions)) / self.cores + costs.LAUNCH_NS + _RAMP_NS

    def _at_once(self, stage: Stage) -> Timed:
        """With exact outlines, or else with masks on the axis that has the most runs."""
        bands = stage.bands
        if any(_overlap(b) > _MOST_OVERLAP or b.widest > _LONGEST_WINDOW for b in bands):
            return IMPOSSIBLE
        pitches = [lengths(bands[axis + 1 :])[0] for axis in range(len(bands))]
        axes = list(map(self.axis, bands, pitches))
        best = self._launch(stage, axes)
        slow = _MASKED_SLOWDOWN * (self.floor_ns(stage) - costs.LAUNCH_NS) + costs.LAUNCH_NS
        at = max(range(len(axes)), key=lambda axis: _runs(axes[axis]))
        if best.ns > slow and _runs(axes[at]) > _FEW_RUNS:
            most = lengths(bands[: at + 1])[1] // (PARTITIONS * self.cores)
            axes[at] = masked_outline(bands[at], pitches[at], most)
            return min(best, self._launch(stage, axes), key=lambda timed: timed.ns)
        return best

    def _launch(self, stage: Stage, axes: Sequence[Axis | None]) -> Timed:
        if not all(axes):
            return IMPOSSIBLE
        dtypes, shape = (
            (stage.source_dtype, stage.dtype),
            tuple(b.source_length for b in stage.bands),
        )
        if not (planned := vector.plan(list(filter(None, axes)), *dtypes, self.chip, self.cores)):
            return IMPOSSIBLE
        ns, arguments = planned
        return Timed(ns + costs.LAUNCH_NS, [KernelCall(vector_resample_kernel, shape, arguments)])

    def _splits(self, stage: Stage) -> Iterator[tuple[Stage, Timed, Stage]]:
        """Two stages that do the same, and any sliding sums between them."""
        bands, nothing = stage.bands, Timed(0, [])
        changed = [axis for axis, band in enumerate(bands) if not band.is_identity]
        for middle in changed[1:]:  # The outer axes first or the inner, whichever leaves less.
            outer, inner = bands[:middle], bands[middle:]
            ways = [
                ((*outer, *_sources(inner)), (*_outputs(outer), *inner)),
                ((*_sources(outer), *inner), (*outer, *_outputs(inner))),
            ]
            first, second = _chained(stage, *min(ways, key=lambda way: lengths(way[0])[1]))
            yield first, nothing, second
        if len(changed) > 1:
            return
        outer, band, inner = bands[: changed[0]], bands[changed[0]], bands[changed[0] + 1 :]

        def through(before: Band, after: Band) -> tuple[Stage, Stage]:
            return _chained(stage, (*outer, before, *inner), (*outer, after, *inner), sums=True)

        pool = band.band if isinstance(band, Transposed) else band
        if isinstance(pool, modes.AveragePool) and _overlap(band) > _SOME_OVERLAP:
            first, second = through(*factors.around_sliding_sum(pool, pool is not band))
            yield first, self._sliding_sums(pool.kernel, first, lengths(inner)[0]), second
        if _overlap(band) <= _MOST_OVERLAP:
            # Segments that fill the partitions once or four times, and fit a tile.
            most = _LONGEST_WINDOW // min(128, lengths(inner)[0])
            filling = band.widest * lengths((*outer, band))[1] / (PARTITIONS * self.cores)
            for size in {max(8, min(math.ceil(filling / tiles), most)) for tiles in (1, 4)}:
                if size < band.widest:
                    first, second = through(*factors.in_segments(band, size))
                    yield first, nothing, second

    def _sliding_sums(self, window: int, before: Stage, pitch: int) -> Timed:
        elements, digits = lengths(before.bands)[1], list(map(int, np.base_repr(window, RADIX)))
        crossings = digits[0] + 1 + sum(RADIX + digit + 1 for digit in digits[1:])
        ns = crossings * 4 * elements / costs.ROOFLINE_BYTES_PER_NS / self.cores
        launch = KernelCall(sliding_sum_kernel, (1, elements), (window, pitch))
        return Timed(ns + len(digits) * _RAMP_NS + costs.LAUNCH_NS, [launch])


def _axis(band: Band, pitch: int) -> Axis | None:
    return Unchanged(*lengths([band])) if band.is_identity else exact_outline(band, pitch)


def _runs(axis: Axis | None) -> float:
    return axis.fewest_runs if isinstance(axis, Outline) else 0 if axis else math.inf


def _overlap(band: Band) -> float:
    """How many windows of a pool hold one source. Other bands have a few at most."""
    pool = band.band if isinstance(band, Transposed) else band
    return (
        min(pool.kernel / pool.stride, pool.output_length)
        if isinstance(pool, modes.AveragePool)
        else 0
    )


def _chained(
    stage: Stage, first: tuple[Band, ...], second: tuple[Band, ...], sums: bool = False
) -> tuple[Stage, Stage]:
    """Between launches sums are kept in float32, and copies as they are."""
    copies = not sums and all(band.copies for band in first)
    between = stage.source_dtype if copies else "float32"
    before = _simplified(first, stage.source_dtype, between)
    return before, _simplified(second, between, stage.dtype)


def _sources(bands: Sequence[Band]) -> Iterator[Band]:
    return (modes.identity(band.source_length) for band in bands)


def _outputs(bands: Sequence[Band]) -> Iterator[Band]:
    return (modes.identity(band.output_length) for band in bands)


def _too_large(stage: Stage) -> bool:
    """A DMA's offsets have 32 bits, and the compiler's integers a sign as well."""
    sizes = zip(lengths(stage.bands), (stage.source_dtype, stage.dtype), strict=True)
    return any(length * max(2, costs.ITEMSIZES[dtype]) >= 1 << 32 for length, dtype in sizes)


def _simplified(bands: Sequence[Band], source_dtype: str, dtype: str) -> Stage:
    """With neighbouring axes joined where they can be. The first is always that of the planes."""
    joined = [modes.identity(1)]
    for band in bands:
        if both := _joined(joined[-1], band):
            joined[-1] = both
        elif not (band.is_identity and band.source_length == 1):
            joined.append(band)
    return Stage((*joined, *[factors.Totals(1, 1)] * (len(joined) == 1)), source_dtype, dtype)


def _joined(outer: Band, inner: Band) -> Band | None:
    """Two axes as one, if both stay as they are, are summed up, or are filled from one source."""
    sources, outputs = lengths([outer, inner])
    if outer.is_identity or inner.is_identity:
        return modes.identity(sources) if outer.is_identity and inner.is_identity else None
    if outputs == 1 and outer.is_flat and inner.is_flat:
        ends = [b.weights(np.array(0), np.array([0, b.source_length - 1])) for b in (outer, inner)]
        if np.all(ends):
            return factors.Totals(sources, 1, float(ends[0][0]) * float(ends[1][0]))
    elif sources == 1 < outputs and (summed := _joined(outer.transposed, inner.transposed)):
        return summed.transposed
    return None
