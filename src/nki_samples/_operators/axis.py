"""One axis of a windowed operator, and how it is cut into equal blocks.

All partitions run the same instructions, so they can share an axis only in *blocks* of outputs
whose windows have the same pattern.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

# A walk along an axis works on this many numbers at a time.
BATCH = 1 << 18
# Each set of equal blocks becomes a region, which takes about 30 of a kernel's constants.
MOST_REGIONS = 12
_LONGEST_PERIOD = 256
# Periods are compared on this many outputs from the middle of an axis.
_SAMPLE = 2048
# A cut with more of these is too ragged to be quick.
_MOST_STRETCHES, _MOST_SINGLES = 256, 1024
# But a long axis may have more stretches, of this length on average.
_SHORTEST_STRETCH = 192


@dataclass(frozen=True, eq=False)
class Blocks:
    """Equal blocks along an axis: the outputs of the first, and how far beyond it each one lies."""

    first: range
    outputs: Integers
    sources: Integers

    def __len__(self) -> int:
        return len(self.outputs)

    @staticmethod
    def one(outputs: range) -> Blocks:
        return Blocks(outputs, np.zeros(1, np.int64), np.zeros(1, np.int64))

    def within(self, outer: Blocks) -> Blocks:
        """These parts of the first of `outer`, in all of them."""
        outputs = np.add.outer(outer.outputs, self.outputs).ravel()
        return Blocks(self.first, outputs, np.add.outer(outer.sources, self.sources).ravel())


@dataclass(frozen=True, eq=False)
class Axis:
    """Each output is made from its *window*, a range of sources."""

    source_length: int
    output_length: int
    # Three rows: where each output's window starts, its length, and its kind. Outputs of one
    # kind, with windows of one length, take the same instructions.
    pattern: NDArray[np.int32]

    def most_sources(self, outputs: range, size: int) -> int:
        """That any part reads, if `outputs` are taken `size` at a time."""
        starts, counts, _ = self.pattern[:, outputs.start : outputs.stop]
        parts = np.arange(0, len(outputs), size)
        sources = np.maximum.reduceat(starts + counts, parts) - np.minimum.reduceat(starts, parts)
        return max(1, int(sources.max()))

    @cached_property
    def periods(self) -> dict[int, int]:
        """Each period that breaks clearly less often than all shorter ones, and its advance.

        Most ratios have no exact period, but several that hold for longer and longer stretches.
        """
        length, firsts = self.output_length, self.pattern[0]
        # A large enlargement repeats with every source.
        enlargement = length // 2 / max(1, int(firsts[3 * length // 4] - firsts[length // 4]))
        tried = {*range(1, _LONGEST_PERIOD + 1), max(1, round(enlargement))}
        margin, periods, lowest = max(length // 16, (length - _SAMPLE) // 2), {}, np.inf
        for period in sorted(each for each in tried if each <= max(1, length // 2)):
            sample = range(max(0, min(margin, length - margin - 2 * period)), length - margin)
            advance = self.advance(sample, period)
            rate = len(self.breaks(sample, period, advance)) / max(1, len(sample) - period)
            if rate < 0.7 * lowest:
                periods[period] = advance
                if (lowest := rate) == 0:
                    break
        return periods

    def advance(self, outputs: range, period: int) -> int:
        """How far most windows move in one period."""
        firsts = self.pattern[0, outputs.start : outputs.stop]
        step = 1 + len(outputs) // _SAMPLE // 2 * 2
        moves = np.sort(firsts[period::step] - firsts[:-period:step])
        return max(0, int(moves[len(moves) // 2])) if len(moves) else 0

    def breaks(self, outputs: range, period: int, advance: int) -> Integers:
        """Those of `outputs` that do not repeat the one a period before them."""
        pattern = self.pattern[:, outputs.start : outputs.stop]
        later, earlier = pattern[:, period:], pattern[:, :-period]
        moved = later[0] - earlier[0] != advance
        return outputs.start + period + np.flatnonzero(moved | (later[1:] != earlier[1:]).any(0))

    def cuts(self, outputs: range, counts: Sequence[int]) -> Iterator[list[Blocks]]:
        """Ways to cover `outputs` with about one of `counts` equal blocks, and then the gaps."""
        stretches, tried = cache(partial(self._stretches, outputs)), set()
        for count in counts:
            # The two longest periods that give so many blocks, and the next, which gives fewer.
            fitting = [period for period in self.periods if period * count <= len(outputs)]
            longer = [period for period in self.periods if 4 * period <= len(outputs)]
            for period in filter(stretches, fitting[-2:] + longer[len(fitting) :][:1]):
                starts, size = _block_starts(stretches(period), period, count)
                if (key := (period, size, len(starts))) not in tried:
                    tried.add(key)
                    gaps = _gaps(outputs, starts, size)
                    yield from self._grouped([self._blocks(starts, size)], gaps)
        if len(outputs) <= min(2 * max(counts), _MOST_SINGLES):
            yield from self._grouped([], (range(at, at + 1) for at in outputs))

    def _stretches(self, outputs: range, period: int) -> list[range]:
        """Ranges that repeat one and the same period."""
        breaks = self.breaks(outputs, period, self.advance(outputs, period))
        bounds = np.c_[np.r_[outputs.start, breaks - period + 1], np.r_[breaks, outputs.stop]]
        bounds = bounds[np.diff(bounds)[:, 0] > period]
        if not 0 < len(bounds) <= max(_MOST_STRETCHES, len(outputs) // _SHORTEST_STRETCH):
            return []
        regular = [range(*bound) for bound in bounds.tolist()]
        model = self._signature(max(regular, key=len)[:period])
        # The pattern resumes after each break, but at another point of its period.
        stretches, leads, done = [], {model: 0}, outputs.start
        for stretch in regular:
            stretch = range(max(done, stretch.start), stretch.stop)
            if len(stretch) < period:
                continue
            if (head := self._signature(stretch[:period])) not in leads:
                own = range(min(period, len(stretch) - period + 1))
                matches = (n for n in own if self._signature(stretch[n:][:period]) == model)
                leads[head] = next(matches, len(outputs))
            stretch = stretch[leads[head] :]
            if len(stretch) >= period:
                stretches.append(stretch[: len(stretch) // period * period])
                done = stretches[-1].stop
        return stretches

    def _grouped(self, main: list[Blocks], parts: Iterable[range]) -> Iterator[list[Blocks]]:
        """`main`, and equal `parts` together; unless they are too various."""
        alike = defaultdict(list)
        for part in parts:
            alike[self._signature(part)].append(part)
            if len(alike) >= MOST_REGIONS:
                return
        groups = alike.values()
        yield main + [self._blocks(np.array([p.start for p in own]), len(own[0])) for own in groups]

    def _signature(self, outputs: range) -> bytes:
        pattern = self.pattern[:, outputs.start : outputs.stop]
        return (pattern[0] - pattern[0, 0]).tobytes() + pattern[1:].tobytes()

    def _blocks(self, starts: Integers, size: int) -> Blocks:
        """The blocks of `size` outputs at `starts`, which must be equal."""
        sources, first = self.pattern[0, starts].astype(np.int64), int(starts[0])
        return Blocks(range(first, first + size), starts - first, sources - sources[0])


class Unchanged(Axis):
    """An axis such as the planes or the channels, where each output has the source in its place."""

    def __init__(self, length: int) -> None:
        super().__init__(length, length, np.empty((3, 0), np.int32))

    @cached_property
    def periods(self) -> dict[int, int]:
        return {1: 1}

    def most_sources(self, outputs: range, size: int) -> int:
        return size

    def cuts(self, outputs: range, counts: Sequence[int]) -> Iterator[list[Blocks]]:
        for count in counts:
            size = len(outputs) // count
            starts, rest = outputs[: count * size : size], outputs[count * size :]
            shifts = np.array(starts) - outputs.start
            yield [Blocks(outputs[:size], shifts, shifts), *[Blocks.one(rest)] * (len(rest) > 0)]


def _block_starts(stretches: list[range], period: int, count: int) -> tuple[Integers, int]:
    """Those of the largest `count` blocks of whole periods, and their size."""
    lengths = np.array(list(map(len, stretches)))
    if len(stretches) > count:  # Then each stretch is a block, or a few.
        size, count = int(np.sort(lengths)[len(lengths) // 4]), int(lengths.sum())
    else:
        sizes = range(period, lengths.max() + 1, period)
        size = sizes[max(0, bisect_right(sizes, -count, key=lambda n: -(lengths // n).sum()) - 1)]
    starts = [np.arange(own.start, own.stop - size + 1, size) for own in stretches]
    return np.concatenate(starts)[:count], size


def _gaps(outputs: range, starts: Integers, size: int) -> list[range]:
    edges = np.c_[np.r_[outputs.start, starts + size], np.r_[starts, outputs.stop]]
    return [range(*edge) for edge in edges[edges[:, 0] < edges[:, 1]].tolist()]


def batches(numbers: range, size: int = BATCH) -> Iterator[Integers]:
    for start in range(numbers.start, numbers.stop, size):
        yield np.arange(start, min(start + size, numbers.stop))
