"""A band: the sparse matrix that takes one axis of the input to one axis of the output."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nki_samples._operators.axis import Integers, batches

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Band(ABC):
    """Each output is made from its *window*, a range of sources that each have a weight.

    A band is a formula and holds no table, so it is small and hashes by value. A *tap* is a source
    whose weight is not zero. Only taps may be multiplied, since zero times infinity is NaN.
    """

    source_length: int
    output_length: int

    @abstractmethod
    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        """Where each output's window starts and stops."""

    @abstractmethod
    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        """The weights of sources within their outputs' windows. The arguments broadcast."""

    @property
    def dilation(self) -> int:
        """A window holds only the sources that lie a multiple of this beyond its start."""
        return 1

    @property
    def is_flat(self) -> bool:
        """Whether every window is known to weigh its sources alike."""
        return False

    @property
    def is_regular(self) -> bool:
        """Whether all the sources of a window are taps, and its first weight tells the others."""
        return self.is_flat

    def weights(self, outputs: Integers, sources: Integers) -> NDArray[np.float32]:
        """Any entries of the matrix. The arguments broadcast, and a source may be off the axis."""
        starts, stops = self.windows(outputs)
        weights = self.weigh(outputs, sources.clip(0, self.source_length - 1))
        inside = (starts <= sources) & (sources < stops)
        return np.where(inside, weights, 0).astype(np.float32) + np.float32(0)  # Never -0.

    def taps(self, outputs: range) -> tuple[Integers, NDArray[np.float32]]:
        """The start of each output's window, and a row of weights for the sources from there on."""
        column = np.arange(outputs.start, outputs.stop)[:, None]
        starts, stops = self.windows(column)
        offsets = np.arange(0, max(1, (stops - starts).max()), self.dilation)
        return starts[:, 0], self.weights(column, starts + offsets)

    def reach(self, outputs: range) -> range:
        """The sources in the windows of `outputs`."""
        starts, stops = self.windows(np.array([outputs[0], outputs[-1]]))
        return range(starts[0], stops[1])

    @cached_property
    def widest(self) -> int:
        """The most sources in one window."""
        windows = map(self.windows, batches(range(self.output_length)))
        return -(-max(int((stops - starts).max()) for starts, stops in windows) // self.dilation)

    @property
    def overlap(self) -> float:
        """About how many windows hold one source or, if the axis grows, how many one holds."""
        return self.widest * self.output_length / max(self.source_length, self.output_length)

    @cached_property
    def is_identity(self) -> bool:
        if self.source_length != self.output_length or self.widest > 4:  # A cubic's window.
            return False
        return all(
            (self.weights(outputs, outputs) == 1).all()
            and np.count_nonzero(self.taps(range(outputs[0], outputs[-1] + 1))[1]) == len(outputs)
            for outputs in batches(range(self.output_length))
        )

    @cached_property
    def copies(self) -> bool:
        """Whether every output is one source as it is, or zero."""
        weights = (
            self.weights(at, self.windows(at)[0]) for at in batches(range(self.output_length))
        )
        return self.widest <= 1 and all(np.isin(own, (0, 1)).all() for own in weights)

    @cached_property
    def transposed(self) -> Band:
        """The band of the gradient."""
        return Transposed(self.output_length, self.source_length, self)


@dataclass(frozen=True)
class Transposed(Band):
    band: Band

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        """Counts the windows of `band` that stop, and those that start, at or before an output."""
        every = range(self.source_length)
        low = bisect_right(
            every, outputs.min(), key=lambda at: self.band.reach(every[at:][:1]).stop
        )
        high = bisect_right(every, outputs.max(), key=lambda at: self.band.reach(every[at:]).start)
        stopped, started = np.full(outputs.shape, low), np.full(outputs.shape, low)
        for starts, stops in map(self.band.windows, batches(range(low, high))):
            stopped += np.searchsorted(stops, outputs, side="right")
            started += np.searchsorted(starts, outputs, side="right")
        return stopped, started

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        return self.band.weigh(sources, outputs)

    @cached_property
    def is_flat(self) -> bool:
        """True if `band` has one weight throughout."""
        every = batches(range(self.source_length))
        weights = (self.band.weigh(at, self.band.windows(at)[0]) for at in every)
        return self.band.is_flat and len({end(w) for w in weights for end in (np.min, np.max)}) == 1

    @cached_property
    def transposed(self) -> Band:
        return self.band


@dataclass(frozen=True)
class Segments(Band):
    """Each window of `band` in `count` parts of `size`. Where windows overlap, these step back."""

    band: Band
    count: int
    size: int

    @property
    def dilation(self) -> int:
        return self.band.dilation

    @property
    def is_flat(self) -> bool:
        return self.band.is_flat

    @property
    def is_regular(self) -> bool:
        return self.band.is_regular

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        own, segments = np.divmod(outputs, self.count)
        starts, stops = self.band.windows(own)
        starts = np.minimum(starts + segments * self.size * self.dilation, stops)
        return starts, np.minimum(starts + (self.size - 1) * self.dilation + 1, stops)

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        return self.band.weigh(outputs // self.count, sources)


def lengths(bands: Sequence[Band]) -> tuple[int, int]:
    """The sources and the outputs of adjacent axes, taken as one."""
    return math.prod(b.source_length for b in bands), math.prod(b.output_length for b in bands)
