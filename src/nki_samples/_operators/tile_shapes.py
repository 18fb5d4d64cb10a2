"""The shape of the tiles in which the partitions work through their blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from nki_samples._kernels.chip import most_partitions
from nki_samples._kernels.regions import OUTPUTS, SOURCES, SPARE_SOURCES, free_pattern
from nki_samples._kernels.rules import ceil_div
from nki_samples._operators import costs
from nki_samples._operators.axis import Axis, Blocks, Integers, Unchanged
from nki_samples._operators.shapes import Shape

_MOST_DMA_DIMENSIONS = 3  # besides the partitions
# Other things being equal, tiles shrink along outer axes, which keeps DMA runs long.
_OUTER_FIRST = 0.01
# Tiles shrink until they take this much longer than the best so far.
_PATIENCE = 1.1

Box = tuple[Blocks, ...]  # every combination of one block from each axis


class Work(NamedTuple):
    """What an operator does with one tile."""

    ns: float
    fits: bool
    tables: int = 0  # DMAs beside those of the data


# From the first block's outputs along each axis, and a tile's numbers of sources and of outputs.
Worker = Callable[[tuple[range, ...], Shape, Shape], Work]


class Region(NamedTuple):
    box: Box
    abreast: int  # blocks in a group
    shape: Shape  # a tile's outputs along each axis
    sources: Shape
    tiles: int
    ns: float  # once tiles follow one another
    ramp_ns: float  # what the first load and the last store add


class _Groups(NamedTuple):
    """All that the best shape depends on."""

    firsts: tuple[range, ...]
    groups: int
    partitions: int
    indirect: tuple[bool, ...]


class _Trial(NamedTuple):
    region: Region
    fits: bool
    even_ns: float  # if the last tiles along each axis were whole


def total_ns(regions: Sequence[Region]) -> float:
    return sum(r.ns for r in regions) + max(r.ramp_ns for r in regions) if regions else math.inf


class Shaper:
    """Keeps what it has worked out, since different cuts share blocks and tiles."""

    def __init__(
        self, axes: Sequence[Axis], work: Worker, itemsizes: tuple[Shape, Shape], cores: int
    ) -> None:
        self.axes, self.itemsizes, self.cores = axes, itemsizes, cores
        self.lengths = [a.source_length for a in axes], [a.output_length for a in axes]
        self.word = max(1, costs.WORD_BYTES // min(itemsizes[OUTPUTS]))  # in outputs
        self._work, self._best = cache(work), cache(self._search)
        self._sizes, self._sources = cache(self._list_sizes), cache(self._most_sources)

    def region(self, box: Box) -> Region | None:
        """With the quickest tiles; None if none fits."""
        if any(blocks.sources.min() < 0 for blocks in box):  # An index cannot point backwards.
            return None
        steps = self.even_step(box, SOURCES), self.even_step(box, OUTPUTS)
        pairs = zip(steps, self.itemsizes, strict=True)
        abreast = min(most_partitions(step or 0, max(itemsizes)) for step, itemsizes in pairs)
        firsts, blocks = tuple(each.first for each in box), math.prod(map(len, box))
        indirect = tuple(step is None for step in steps)
        region = self._best(_Groups(firsts, ceil_div(blocks, abreast), min(blocks, 8), indirect))
        return region and region._replace(box=box, abreast=abreast)

    def offsets(self, box: Box, side: int) -> Integers:
        """How many elements every block lies beyond the first."""
        shifts = [blocks.outputs if side == OUTPUTS else blocks.sources for blocks in box]
        along = (own * math.prod(self.lengths[side][axis + 1 :]) for axis, own in enumerate(shifts))
        return reduce(np.add.outer, along).ravel()

    def even_step(self, box: Box, side: int) -> int | None:
        """The distance between blocks, if they are evenly spaced."""
        steps = np.diff(self.offsets(box, side))
        return int(steps[:1].sum()) if (steps == steps[:1]).all() else None

    def elements(self, box: Box) -> int:
        """The sources and outputs of one block."""
        return sum(map(math.prod, self._extents(box)))

    def moving_ns(self, box: Box) -> float:
        """To load and store a group of whole blocks."""
        return sum(self._dma(side, counts, 8)[0] for side, counts in enumerate(self._extents(box)))

    def _extents(self, box: Box) -> tuple[Shape, Shape]:
        sources = tuple(self._sources(axis, b.first, len(b.first)) for axis, b in enumerate(box))
        return sources, tuple(len(blocks.first) for blocks in box)

    def _most_sources(self, axis: int, block: range, size: int) -> int:
        most, (length, *inner) = (
            self.axes[axis].most_sources(block, size),
            self.lengths[SOURCES][axis:],
        )
        widens = (length - most) * math.prod(inner) <= SPARE_SOURCES
        return length if widens and not isinstance(self.axes[axis], Unchanged) else most

    def _search(self, groups: _Groups) -> Region | None:
        """Shrink a tile from the whole block, always along the axis where that costs the least."""
        left = [self._sizes(axis, first) for axis, first in enumerate(groups.firsts)]
        trials = [trial := self._try(groups, left, priced=True)]
        while True:
            fitting = [each.region for each in trials if each.fits]
            best = min(fitting, key=lambda region: total_ns([region]), default=None)
            axes = [axis for axis, sizes in enumerate(left) if len(sizes) > 1]
            time = trial.even_ns + trial.region.ramp_ns
            if not axes or (best and time > _PATIENCE * total_ns([best])):
                return best
            # While a tile is far too large, its DMAs alone can choose the axis.
            elements = max(math.prod(trial.region.shape), math.prod(trial.region.sources))
            smaller = {axis: [*left[:axis], left[axis][1:], *left[axis + 1 :]] for axis in axes}
            tried = {a: self._try(groups, smaller[a], elements <= 2 * costs.MAX_TILE) for a in axes}
            _, axis = min((tried[axis].even_ns * (1 + axis * _OUTER_FIRST), axis) for axis in axes)
            trial, left, trials = tried[axis], smaller[axis], [*trials, *tried.values()]

    def _try(self, groups: _Groups, sizes: list[list[tuple[int, int]]], priced: bool) -> _Trial:
        """The first of each axis's `sizes`."""
        shape, sources = zip(*(own[0] for own in sizes), strict=True)
        work = self._work(groups.firsts, sources, shape) if priced else Work(0, False)
        loading, can_load = self._dma(SOURCES, sources, groups.partitions)
        storing, can_store = self._dma(OUTPUTS, shape, groups.partitions)
        loads, stores = len(self.itemsizes[SOURCES]) + work.tables, len(self.itemsizes[OUTPUTS])
        each, ramp = costs.tile_ns(
            costs.Transfers(loads, loading, groups.indirect[SOURCES]),
            work.ns,
            costs.Transfers(stores, storing, groups.indirect[OUTPUTS]),
        )
        lengths = list(map(len, groups.firsts))
        tiles = groups.groups * math.prod(map(ceil_div, lengths, shape))
        even_ns = each * groups.groups * math.prod(lengths) / math.prod(shape) / self.cores
        # Short tiles at the ends cost less than whole ones, but more than their share.
        ns = (even_ns + each * tiles / self.cores) / 2
        ramp += each / 2 if tiles % self.cores else 0
        region = Region((), 0, shape, sources, tiles, ns, ramp)
        return _Trial(region, work.fits and can_load and can_store, even_ns)

    def _list_sizes(self, axis: int, block: range) -> list[tuple[int, int]]:
        """The outputs and sources of ever smaller tiles, in whole periods where they can be."""
        sizes = set()
        for count in ladder(min(2 * len(block), costs.MAX_INSTRUCTIONS)):
            size = min(ceil_div(len(block), count), costs.MAX_TILE)
            period = max(p for p in self.axes[axis].periods if p <= min(size, 8))
            if axis == len(self.axes) - 1 and size >= 16:  # The cores can then take turns.
                period = math.lcm(period, self.word)
            sizes.add(min(len(block), size + -size % period))
        return [(size, self._sources(axis, block, size)) for size in sorted(sizes, reverse=True)]

    def _dma(self, side: int, counts: Shape, partitions: int) -> tuple[float, bool]:
        """The time to move a tile's sources or outputs, and whether one DMA can."""
        pattern = free_pattern(self.lengths[side], counts)
        _, run = pattern[-1]
        sizes = [run * itemsize for itemsize in self.itemsizes[side]]
        ns = sum(costs.run_ns(size, partitions, side == OUTPUTS) for size in sizes)
        return math.prod(counts) // run * ns, len(pattern) <= _MOST_DMA_DIMENSIONS


def ladder(top: int) -> Iterator[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, up to `top`."""
    rung = 1
    while rung <= top:
        yield rung
        rung += max(1, 1 << rung.bit_length() >> 2)
