"""Writes out the band of one axis, or of several that the Tensor engine takes as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nki_samples._operators.axis import Integers
from nki_samples._operators.passes.band import Band

Weights = NDArray[Any]


class Taps(NamedTuple):
    """A band written out, by output and then by source. Every output has at least one entry."""

    source_length: int
    output_length: int
    sources: Integers
    outputs: Integers
    weights: Weights

    def times(self, inner: Taps) -> Taps:
        """The Kronecker product, which is the band of this axis and `inner` taken as one."""
        outputs = np.add.outer(self.outputs * inner.output_length, inner.outputs).ravel()
        order = np.argsort(outputs, kind="stable")
        return Taps(
            self.source_length * inner.source_length,
            self.output_length * inner.output_length,
            np.add.outer(self.sources * inner.source_length, inner.sources).ravel()[order],
            outputs[order],
            np.multiply.outer(self.weights, inner.weights).ravel()[order],
        )

    def reach(self, outputs: range) -> range:
        """The sources of `outputs`."""
        start, stop = self.outputs.searchsorted([outputs.start, outputs.stop])
        # Axes taken as one step back, but no reach starts or stops before an earlier one.
        return range(self.sources[start:].min(), self.sources[:stop].max() + 1)

    def part(self, sources: range, outputs: range) -> Taps:
        """The band of `outputs`, which read only `sources`."""
        own = slice(*self.outputs.searchsorted([outputs.start, outputs.stop]))
        places = self.sources[own] - sources.start, self.outputs[own] - outputs.start
        return Taps(len(sources), len(outputs), *places, self.weights[own])

    def last_sources(self) -> Integers:
        """For each entry, the last source of its output."""
        return self.sources[self.outputs.searchsorted(self.outputs, "right") - 1]

    def is_identity(self) -> bool:
        square = self.source_length == self.output_length
        return square and np.array_equal(self.sources, self.outputs) and (self.weights == 1).all()


def taps_of(bands: Sequence[Band]) -> Taps:
    """Of adjacent axes, taken as one."""
    # Rounded products of weights could lift a mean of the largest finite number to infinity.
    several = sum(band.widest > 1 and not band.is_flat for band in bands) > 1
    margin = 1 - 2.0**-21 if several else 1
    taps = Taps(1, 1, np.array([0]), np.array([0]), np.array([margin], np.float32))
    for band in bands:
        taps = taps.times(_written_out(band))
    return taps


def _written_out(band: Band) -> Taps:
    starts, weights = band.taps(range(band.output_length))
    kept = weights != 0
    kept[:, 0] |= ~kept.any(axis=1)  # An output without taps must still be set to zero.
    outputs, offsets = np.nonzero(kept)
    sources = (starts[outputs] + offsets).clip(max=band.source_length - 1)
    return Taps(band.source_length, band.output_length, sources, outputs, weights[kept])
