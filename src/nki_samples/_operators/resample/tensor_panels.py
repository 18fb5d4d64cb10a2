"""Cuts one axis of a matrix into panels and products, and collects their weights.

`_kernels/resample/tensor.py` defines those words.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.resample.tensor import TRANSPOSE, lines_at_once
from nki_samples._kernels.shorthands import BANK
from nki_samples._operators import costs
from nki_samples._operators.axis import Integers
from nki_samples._operators.passes.band import Band

DType = np.dtype[Any]
Weights = NDArray[Any]
Product = tuple[int, int, int, int]  # as `Panel.products` has them

SBUF_BYTES = min(costs.SBUF_BYTES.values())


def chunk_count(length: int) -> int:
    return -(-length // PARTITIONS)


class Taps(NamedTuple):
    """A band written out, in the order of its outputs. Every output has at least one entry."""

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

    def part(self, outputs: range, grain: int) -> tuple[int, Taps]:
        """The first source of `outputs`, down to a multiple of `grain`, and their band."""
        own = slice(*self.outputs.searchsorted([outputs.start, outputs.stop]))
        # Axes taken as one step back, but no part's sources start or stop before an earlier one's.
        first = int(self.sources[own.start :].min()) // grain * grain
        stop = min((int(self.sources[: own.stop].max()) // grain + 1) * grain, self.source_length)
        places = self.sources[own] - first, self.outputs[own] - outputs.start
        return first, Taps(stop - first, len(outputs), *places, self.weights[own])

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


class Stretch(NamedTuple):
    """A part of an axis that may repeat, such as a stack of planes."""

    taps: Taps
    panels: Iterable[range]  # of its outputs
    repeats: int


class Cut:
    """An axis in panels, with totals of the work that one line takes along it.

    Panels with the same products are of one *kind*, and equal weights are held once. The data
    comes in `terms`, and a panel's sources start and stop at multiples of `grain`.
    """

    def __init__(self, stretches: list[Stretch], dtype: DType, terms: int, grain: int) -> None:
        self.dtype, self.terms = dtype, terms
        self.width = 1  # The columns of weights. Even transposes have one, as no tensor is empty.
        self.most_sources = self.most_outputs = 0  # of one panel
        self.panels = self.source_chunks = self.output_chunks = self.products = 0
        self.copies = self.products_ns = 0.0  # The copies are those out of PSUM.
        self.too_large = False
        self._edges = np.array([0])  # between the outputs of all the panels, with both ends
        self._stretches: list[tuple[Any, ...]] = []
        self._kinds: dict[tuple[Product, ...], int] = {}
        self._held: dict[bytes, tuple[int, Taps]] = {}  # Each product's first column, and band.

        for taps, panels, repeats in stretches:
            places, stops = [], []
            for outputs in panels:
                source, panel = taps.part(outputs, grain)
                kind = self._add_panel(panel, repeats)
                places.append((source, panel.source_length, outputs.start, len(outputs), kind))
                stops.append(outputs.stop)
                numbers = 5 * len(places) + 4 * sum(map(len, self._kinds))
                if self.width * dtype.itemsize > SBUF_BYTES or numbers > costs.MAX_CONSTANTS:
                    self.too_large = True  # A hopeless cut ends early.
                    return
            self._stretches.append((repeats, taps.source_length, taps.output_length, tuple(places)))
            origins = self._edges[-1] + taps.output_length * np.arange(repeats)
            self._edges = np.append(self._edges, np.add.outer(origins, stops))

    def seam(self, output_bytes: int) -> tuple[int, float]:
        """The edge nearest the middle that splits no word, and the larger share that it leaves."""
        length = int(self._edges[-1])
        edges = self._edges[self._edges * output_bytes % costs.WORD_BYTES == 0]
        seam = int(edges[np.abs(2 * edges - length).argmin()])
        return seam, max(seam, length - seam) / length

    def argument(self, first_weight: int, seam: int) -> tuple[Any, ...]:
        """For the kernel. The second core starts at the output `seam`, or 0 if both do all."""
        return tuple(self._stretches), tuple(self._kinds), first_weight, seam

    def weights(self) -> Weights:
        """Those of every product, side by side."""
        table = np.zeros((PARTITIONS, self.width), self.dtype)
        for column, taps in self._held.values():
            table[taps.sources, column + taps.outputs] = taps.weights
        return table

    def _add_panel(self, panel: Taps, repeats: int) -> int:
        """Count its work, and give its kind."""
        products = tuple(self._products(panel))
        self.most_sources = max(self.most_sources, panel.source_length)
        self.most_outputs = max(self.most_outputs, panel.output_length)
        self.source_chunks += repeats * chunk_count(panel.source_length)
        self.output_chunks += repeats * chunk_count(panel.output_length)
        self.panels += repeats
        self.products += repeats * len(products)
        self.copies += repeats / lines_at_once(panel.output_length)
        for _chunk, _output, outputs, column in products:
            float32 = self.dtype == np.float32 and column != TRANSPOSE
            self.products_ns += repeats * costs.product_ns(outputs, float32)
        return self._kinds.setdefault(products, len(self._kinds))

    def _products(self, panel: Taps) -> Iterator[Product]:
        """One for each chunk, each of the two banks of PSUM that it reaches, and each term."""
        # A transpose takes a quarter of the time of a product in float32.
        transposes = self.dtype == np.float32 and panel.is_identity()
        chunks, partitions = np.divmod(panel.sources, PARTITIONS)
        pairs = 2 * chunks + panel.outputs // BANK
        order = np.argsort(pairs, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(pairs[order])) + 1):
            chunk, first = int(chunks[own[0]]) * self.terms, int(panel.outputs[own[0]])
            outputs, weights = panel.outputs[own] - first, panel.weights[own]
            count = int(outputs[-1]) + 1
            taps = Taps(PARTITIONS, count, partitions[own], outputs, weights)
            column = TRANSPOSE if transposes else self._hold(taps)
            for term in range(self.terms):
                yield chunk + term, first, count, column
            if self.dtype == "bfloat16":  # The weights' remainders meet only the data's first term.
                remainders = weights - weights.astype(self.dtype)
                if (abs(remainders) > 2.0**-17 * abs(weights)).any():  # or they are past 16 bits
                    yield chunk, first, count, self._hold(taps._replace(weights=remainders))

    def _hold(self, taps: Taps) -> int:
        """The first column of a product's weights."""
        weights = taps.weights.astype(self.dtype)
        key = taps.sources.tobytes() + taps.outputs.tobytes() + weights.tobytes()
        if key not in self._held:
            self._held[key] = self.width, taps
            self.width += taps.output_length
        return self._held[key][0]
