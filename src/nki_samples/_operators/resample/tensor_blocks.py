"""Cuts a panel into blocks and products, and collects their weights.

`_kernels/resample/tensor_products.py` defines those words.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.resample.tensor_products import TRANSPOSE
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.shorthands import BANK
from nki_samples._operators import costs
from nki_samples._operators.axis import Integers
from nki_samples._operators.resample.tensor_taps import Taps, Weights

DType = np.dtype[Any]
Product = tuple[int, int, int, int]  # as `Panel.blocks` has them
Block = tuple[Product, ...]


class Recipe(NamedTuple):
    """How an axis is multiplied."""

    dtype: DType  # of the weights
    terms: int  # that the data comes in
    narrowest: int  # A block's first product is as wide as the block, zeros and all.
    overlap: int  # If chunks share any sources, they share enough to hold every window whole.

    @property
    def step(self) -> int:
        """From one chunk to the next."""
        return PARTITIONS - self.overlap

    def chunks_of(self, sources: Integers) -> Integers:
        """The first chunk that holds each."""
        return np.maximum(sources - self.overlap, 0) // self.step


class WeightTable:
    """The weights of products, side by side. Equal ones are held once."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.width = 1  # Even transposes have one column, as no tensor is empty.
        self._held: dict[tuple[int, bytes], tuple[int, Taps]] = {}

    @property
    def size(self) -> int:
        """In bytes, in one partition."""
        return self.width * self.dtype.itemsize

    def hold(self, taps: Taps) -> int:
        """The first column of a product's weights."""
        weights = taps.weights.astype(self.dtype)
        entries = taps.sources.tobytes() + taps.outputs.tobytes() + weights.tobytes()
        key = taps.output_length, entries
        if key not in self._held:
            self._held[key] = self.width, taps
            self.width += taps.output_length
        return self._held[key][0]

    def array(self) -> Weights:
        table = np.zeros((PARTITIONS, self.width), self.dtype)
        for column, taps in self._held.values():
            table[taps.sources, column + taps.outputs] = taps.weights
        return table


def blocks_of(panel: Taps, recipe: Recipe, table: WeightTable) -> Iterator[Block]:
    if _transposes(panel, recipe):
        for chunk, first in enumerate(range(0, panel.output_length, PARTITIONS)):
            yield ((chunk, first, min(PARTITIONS, panel.output_length - first), TRANSPOSE),)
        return
    chunks = recipe.chunks_of(panel.last_sources() if recipe.overlap else panel.sources)
    for outputs in _block_outputs(panel, chunks, recipe.narrowest):
        yield tuple(_products(panel, chunks, outputs, recipe, table))


def _transposes(panel: Taps, recipe: Recipe) -> bool:
    """That is quicker than a product in float32, and in 16 bits leaves PSUM more quickly."""
    whole_words = panel.output_length * recipe.dtype.itemsize % costs.WORD_BYTES == 0
    return recipe.terms == 1 and not recipe.overlap and whole_words and panel.is_identity()


def _block_outputs(panel: Taps, chunks: Integers, narrowest: int) -> Iterator[range]:
    """A block ends where a new chunk is first read, unless that leaves a narrow one."""
    new_chunks = np.flatnonzero(np.diff(np.maximum.accumulate(chunks))) + 1
    edges = [0]
    for edge in panel.outputs[new_chunks].tolist():
        if edges[-1] + narrowest <= edge <= panel.output_length - narrowest // 2:
            edges.append(edge)
    for start, stop in pairwise([*edges, panel.output_length]):
        width = ceil_div(stop - start, ceil_div(stop - start, BANK))
        for first in range(start, stop, width):
            yield range(first, min(first + width, stop))


def _products(
    panel: Taps, chunks: Integers, block: range, recipe: Recipe, table: WeightTable
) -> Iterator[Product]:
    """One for each chunk and term. The chunk that reaches furthest is widened to set the block."""
    entries = np.arange(*panel.outputs.searchsorted([block.start, block.stop]))
    by_chunk = [entries[chunks[entries] == chunk] for chunk in np.unique(chunks[entries])]
    by_chunk.sort(key=lambda own: panel.outputs[own[0]] - panel.outputs[own[-1]])
    for number, own in enumerate(by_chunk):
        chunk, outputs, weights = int(chunks[own[0]]), panel.outputs[own], panel.weights[own]
        span = range(outputs[0], outputs[-1] + 1) if number > 0 else block
        partitions = panel.sources[own] - chunk * recipe.step
        taps = Taps(PARTITIONS, len(span), partitions, outputs - span.start, weights)
        column = table.hold(taps)
        for term in range(recipe.terms):
            yield chunk * recipe.terms + term, span.start, len(span), column
        if recipe.dtype == "bfloat16":  # The weights' remainders meet only the data's first term.
            remainders = weights - weights.astype(recipe.dtype)
            if (abs(remainders) > 2.0**-17 * abs(weights)).any():  # or they are past 16 bits
                column = table.hold(taps._replace(weights=remainders))
                yield chunk * recipe.terms, span.start, len(span), column
