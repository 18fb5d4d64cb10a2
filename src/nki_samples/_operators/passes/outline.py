"""The outline of a band: where each output's window starts, and which stencil its taps follow.

`_kernels/passes.py` defines runs and stencils.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nki_samples._operators.axis import BATCH, Axis, Integers, batches
from nki_samples._operators.passes.band import Band

_MOST_STENCILS = 256
# Stencils hold the weights if that makes no more runs than this, or only a few more.
_FEW_RUNS, _FEW_MORE = 8, 4
# A masked outline is tried with these periods, and with stretches of these lengths.
_PERIODS, _STRETCHES = np.arange(1, 65)[:, None], 2 ** np.arange(8, 12)
# Starting one more run, or one more tile, takes as long as masking this many sources.
_RUN_COST, _TILE_COST = 150, 700


class Stencil(NamedTuple):
    series: tuple[int, ...]
    weights: tuple[float, ...]

    @property
    def taps(self) -> int:
        return sum(self.series[1::2]) - sum(self.series[::2])


@dataclass(frozen=True, eq=False)
class Outline(Axis):
    """An axis for the tiler, whose kinds are stencils."""

    band: Band
    weighed: bool  # whether the stencils hold the weights
    masked: bool = False  # whether they also hold sources of weight zero
    _stencils: dict[tuple[int, int], Stencil] = field(default_factory=dict)

    @cached_property
    def widest(self) -> int:
        return max(1, -(-int(self.pattern[1].max()) // self.band.dilation))

    def stencil(self, output: int) -> Stencil:
        start, length, kind = self.pattern[:, output].tolist()
        if (length, kind) not in self._stencils:
            sources = np.arange(start, start + length, self.band.dilation)
            self._stencils[length, kind] = self._stencil(output, sources)
        return self._stencils[length, kind]

    def _stencil(self, output: int, sources: Integers) -> Stencil:
        if self.masked or (self.band.is_regular and not self.weighed):
            return Stencil((0, len(sources)), ())
        weights = self.band.weights(np.array(output), sources)
        series = np.flatnonzero(np.diff(weights != 0, prepend=False, append=False))
        listed = weights[:1] if self.band.is_flat else weights[weights != 0]
        return Stencil(tuple(series.tolist()), tuple(listed.tolist()) if self.weighed else ())

    def heads(self, outputs: range, period: int) -> Integers:
        """The outputs at which a phase of the period starts anew."""
        return np.r_[outputs[:period], self.breaks(outputs, period, self.advance(outputs, period))]

    def count_runs(self, heads: Integers) -> int:
        """A head without taps only ends the run before it."""
        return int(np.count_nonzero(self.pattern[1, heads]))

    def runs(self, heads: Integers, period: int, stop: int) -> Iterator[tuple[int, int]]:
        """Each one's first output, and its length: until the next head in its phase."""
        heads = heads[np.argsort(heads % period, kind="stable")]
        goes_on = np.diff(heads % period, append=-1) == 0
        lengths = -((heads - np.where(goes_on, np.roll(heads, -1), stop)) // period)
        has_taps = self.pattern[1, heads] > 0
        return zip(heads[has_taps].tolist(), lengths[has_taps].tolist(), strict=True)

    @cached_property
    def fewest_runs(self) -> int:
        every = range(self.output_length)
        return min(self.count_runs(self.heads(every, period)) for period in self.periods)

    def table(self) -> NDArray[np.float32]:
        """For each output, the weights of `widest` sources."""
        table = np.empty((self.output_length, self.widest), np.float32)
        for outputs in batches(range(len(table)), max(1, BATCH // self.widest)):
            sources = self.pattern[0, outputs, None] + np.arange(self.widest) * self.band.dilation
            table[outputs] = self.band.weights(outputs[:, None], sources)
        return table


def outline_of(band: Band, weighed: bool) -> Outline | None:
    """None if there are too many stencils."""
    pattern = np.empty((3, band.output_length), np.int32)
    known: dict[bytes, int] = {}
    size = BATCH if band.is_regular else max(1, BATCH // band.widest)
    for outputs in batches(range(band.output_length), size):
        starts, stops = band.windows(outputs)
        own = pattern[:, outputs[0] : outputs[-1] + 1]
        own[0], own[1] = starts.clip(0, band.source_length - 1), stops - starts
        if band.is_regular:  # Its taps need not be listed, and may be very many.
            own[2] = band.weights(outputs, starts).view(np.int32) if weighed else 0
            continue
        _, weights = band.taps(range(outputs[0], outputs[-1] + 1))
        rows = weights if weighed else weights != 0
        while len(rows):
            row, same = np.trim_zeros(rows[0], "b"), (rows == rows[0]).all(axis=1)
            if known.setdefault(row.tobytes(), len(known)) == _MOST_STENCILS:
                return None
            pattern[1, outputs[same]] = len(row)
            pattern[2, outputs[same]] = known[row.tobytes()]
            rows, outputs = rows[~same], outputs[~same]
    return Outline(band.source_length, band.output_length, pattern, band, weighed)


def exact_outline(band: Band) -> Outline | None:
    """The stencils hold the weights if those repeat about as well as the windows do."""
    weighed = outline_of(band, weighed=True)
    if weighed and (band.is_flat and band.widest > 1 or weighed.fewest_runs <= _FEW_RUNS):
        return weighed
    bare = outline_of(band, weighed=False)
    return (
        weighed
        if weighed and bare and weighed.fewest_runs <= bare.fewest_runs + _FEW_MORE
        else bare
    )


def masked_outline(band: Band, most_stretch: int) -> Outline:
    """For a band whose pattern breaks too often: wider windows, which follow a short period.

    They catch up with the true windows only between stretches. The kernel masks the sources that
    are no taps. That is several times slower than an exact outline, but it takes any band.
    """
    period, advance, stretch = _masking(band, most_stretch)
    line = np.arange(stretch) * advance // period
    pattern, width = np.zeros((3, band.output_length), np.int32), 1
    for outputs in batches(range(band.output_length), BATCH // stretch * stretch):
        firsts, stops = band.windows(outputs)
        places, heads = line[outputs % stretch], np.arange(0, len(outputs), stretch)
        origins = np.minimum.reduceat(firsts - places, heads)
        pattern[0, outputs] = origins.repeat(stretch)[: len(outputs)] + places
        width = max(width, int((stops - pattern[0, outputs]).max()))
    pattern[1] = width = min(width, band.source_length)
    pattern[0] = pattern[0].clip(0, band.source_length - width)
    return Outline(band.source_length, band.output_length, pattern, band, False, True)


def _masking(band: Band, most_stretch: int) -> tuple[int, int, int]:
    """The further a period strays from the band's slope in a stretch, the wider the windows."""
    ends = np.array([1, 7]) * band.output_length // 8
    slope = max(0, np.diff(band.windows(ends)[0]).item()) / max(1, np.diff(ends).item())
    advances, stretches = np.rint(_PERIODS * slope), _STRETCHES.clip(max=max(32, most_stretch))
    strays = np.abs(advances / _PERIODS - slope) * stretches
    cost = strays + (_PERIODS * _RUN_COST + _TILE_COST) / stretches
    row, column = np.unravel_index(cost.argmin(), cost.shape)
    period = int(_PERIODS[row, 0])
    return period, int(advances[row, 0]), max(1, int(stretches[column]) // period) * period
