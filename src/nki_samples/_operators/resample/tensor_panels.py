"""Cuts one axis of a matrix into panels, and adds up their work.

`_kernels/resample/tensor_products.py` defines the words.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.resample.tensor import chunk_count
from nki_samples._kernels.resample.tensor_products import TRANSPOSE
from nki_samples._operators import costs
from nki_samples._operators.resample.tensor_blocks import Block, Recipe, WeightTable, blocks_of
from nki_samples._operators.resample.tensor_taps import Taps

SBUF_BYTES = min(costs.SBUF_BYTES.values())


class Stretch(NamedTuple):
    """A part of an axis that may repeat, such as a stack of planes."""

    taps: Taps
    panels: Iterable[range]  # of its outputs
    repeats: int


@dataclass
class LineWork:
    """What one line takes along a whole axis."""

    panels: int = 0
    source_chunks: int = 0
    output_chunks: int = 0
    blocks: int = 0
    products: int = 0
    products_ns: float = 0


class Cut:
    """An axis in panels. Those with the same blocks are of one *kind*.

    Panels that share chunks take them from one series along the axis. Others each have their own.
    """

    def __init__(self, stretches: list[Stretch], recipe: Recipe, shares_chunks: bool) -> None:
        self.recipe = recipe
        self.table = WeightTable(recipe.dtype)
        self.work = LineWork()
        self.most_sources = self.most_outputs = 0  # of one panel
        self.too_large = False
        self._edges = np.array([0])  # between the outputs of all the panels, with both ends
        self._stretches: list[tuple[Any, ...]] = []
        self._kinds: dict[tuple[Block, ...], int] = {}
        self._constants = 0

        for taps, panels, repeats in stretches:
            places, stops = [], []
            for outputs in panels:
                sources = taps.reach(outputs)
                if shares_chunks:
                    sources = self._in_whole_chunks(sources, taps.source_length)
                kind = self._add_panel(taps.part(sources, outputs), repeats)
                places.append((sources.start, len(sources), outputs.start, len(outputs), kind))
                stops.append(outputs.stop)
                self._constants += len(places[-1])
                if self.table.size > SBUF_BYTES or self._constants > costs.MAX_CONSTANTS:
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
        return tuple(self._stretches), tuple(self._kinds), self.recipe.overlap, first_weight, seam

    def _in_whole_chunks(self, sources: range, length: int) -> range:
        first, last = self.recipe.chunks_of(np.array([sources[0], sources[-1]])) * self.recipe.step
        return range(first, min(last + PARTITIONS, length))

    def _add_panel(self, panel: Taps, repeats: int) -> int:
        """Count its work, and give its kind."""
        recipe, work = self.recipe, self.work
        blocks = tuple(blocks_of(panel, recipe, self.table))
        self.most_sources = max(self.most_sources, panel.source_length)
        self.most_outputs = max(self.most_outputs, panel.output_length)
        work.panels += repeats
        work.source_chunks += repeats * chunk_count(panel.source_length, recipe.overlap)
        work.output_chunks += repeats * chunk_count(panel.output_length)
        work.blocks += repeats * len(blocks)
        for block in blocks:
            work.products += repeats * len(block)
            for _chunk, _output, outputs, column in block:
                float32 = recipe.dtype == np.float32 and column != TRANSPOSE
                work.products_ns += repeats * costs.product_ns(outputs, float32)
        if blocks not in self._kinds:
            self._kinds[blocks] = len(self._kinds)
            self._constants += costs.count_constants(blocks)
        return self._kinds[blocks]
