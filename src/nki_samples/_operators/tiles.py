"""The tiler: spreads a windowed operator over cores, partitions and tiles.

`tile_cuts.py` fills the partitions with equal blocks of each `Axis`, and `tile_shapes.py` sizes the
tiles. Both go by an estimate of time, and change no result. This file shares the tiles between the
cores, and spells out the plan for `_kernels/regions.py`, which defines its words.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.regions import ANY_CORE, OUTPUTS, SOURCES
from nki_samples._operators.axis import MOST_REGIONS, Axis, Blocks, Integers, Unchanged
from nki_samples._operators.shapes import Shape
from nki_samples._operators.tile_cuts import Cutter
from nki_samples._operators.tile_shapes import Box, Region, Shaper, Work, Worker, total_ns

__all__ = ["Tiling", "Work", "tile"]


@dataclass(frozen=True)
class Tiling:
    """`regions` and `indices` are the arguments of `own_tiles`."""

    ns: float
    planned: list[Region]
    regions: tuple[Any, ...]
    indices: NDArray[np.int32] | int

    def per_partition(self, value: Callable[[list[Integers]], Integers]) -> NDArray[np.int32]:
        """A column for each group, from how far the blocks' sources are shifted along each axis."""
        return np.hstack([_columns(r, value(_shifts(r.box)[1]), 0) for r in self.planned])


def tile(
    axes: Sequence[Axis], work: Worker, source_itemsizes: Shape, output_itemsizes: Shape, cores: int
) -> Tiling | None:
    """None if no tile fits. There is an itemsize for each tensor that is loaded or stored."""
    shaper = Shaper(axes, work, (source_itemsizes, output_itemsizes), cores)
    whole = tuple(Blocks.one(range(axis.output_length)) for axis in axes)
    if not (regions := Cutter(shaper, MOST_REGIONS).regions(whole)):
        return None
    if cores == 1 or _can_take_turns(regions, shaper):
        return _spelled({ANY_CORE: regions}, shaper)

    shaper = Shaper(axes, work, shaper.itemsizes, 1)
    tilings = (_in_two(seam, shaper) for seam in _seams(shaper.lengths[OUTPUTS], shaper.word))
    return min(filter(None, tilings), key=lambda tiling: tiling.ns, default=None)


def _in_two(seam: int, shaper: Shaper) -> Tiling | None:
    """One core makes the outputs before `seam`, and the other the rest."""
    lengths, shares = shaper.lengths[OUTPUTS], {}
    total = math.prod(lengths)
    for core, part in enumerate([(0, seam), (seam, total)] if seam < total else [(0, total)] * 2):
        boxes = [tuple(map(Blocks.one, box)) for box in _boxes(lengths, *part)]
        found = list(map(Cutter(shaper, max(4, MOST_REGIONS // len(boxes))).regions, boxes))
        if not all(found):
            return None
        shares[core] = [region for regions in found for region in regions]
    return _spelled(shares, shaper)


def _can_take_turns(regions: Sequence[Region], shaper: Shaper) -> bool:
    """Each core must store something, and two cores must never write parts of one word."""
    lengths, seams = shaper.lengths[OUTPUTS], []
    for region in regions:
        axis = max((axis for axis, n in enumerate(region.shape) if n < lengths[axis]), default=0)
        first, pitch = region.box[axis].first, math.prod(lengths[axis + 1 :])
        seams += [n * pitch for n in (first.start, first.stop, region.shape[axis], lengths[axis])]
        seams.append(int(np.gcd.reduce(shaper.offsets(region.box, OUTPUTS))))
    return sum(region.tiles for region in regions) > 1 and math.gcd(*seams) % shaper.word == 0


def _seams(lengths: Sequence[int], word: int) -> Iterator[int]:
    """Between words, near the middle: between planes, then rows, and so on until one is fair."""
    total = math.prod(lengths)
    for axis in range(len(lengths)):
        unit = math.lcm(math.prod(lengths[axis + 1 :]), word)
        seam = max(1, round(total / 2 / unit)) * unit
        if seam < total or axis == len(lengths) - 1:
            yield seam
        if abs(2 * seam - total) <= total / 8:
            return


def _boxes(lengths: Sequence[int], start: int, stop: int) -> Iterator[tuple[range, ...]]:
    """That cover the elements from `start` to `stop` of a row-major array."""
    pitch = math.prod(lengths[1:])
    while start < stop:
        line, offset = divmod(start, pitch)
        if offset == 0 and stop - start >= pitch:
            yield range(line, stop // pitch), *map(range, lengths[1:])
            start = stop // pitch * pitch
        else:
            for box in _boxes(lengths[1:], offset, min(pitch, stop - line * pitch)):
                yield range(line, line + 1), *box
            start = (line + 1) * pitch


def _columns(region: Region, values: Integers, spare: int) -> NDArray[np.int32]:
    """A value for each block, as a column for each group."""
    padded = np.pad(values, (0, -len(values) % region.abreast), constant_values=spare)
    columns = padded.reshape(-1, region.abreast).T.astype(np.int32)
    return np.pad(columns, ((0, PARTITIONS - region.abreast), (0, 0)), constant_values=spare)


def _shifts(box: Box) -> tuple[list[Integers], list[Integers]]:
    """For each axis, how far every block's outputs lie beyond the first's; and its sources."""
    places = np.indices([len(blocks) for blocks in box]).reshape(len(box), -1)
    outputs = [blocks.outputs[at] for blocks, at in zip(box, places, strict=True)]
    return outputs, [blocks.sources[at] for blocks, at in zip(box, places, strict=True)]


def _spelled(shares: dict[int, list[Region]], shaper: Shaper) -> Tiling:
    planned = [(core, region) for core, regions in shares.items() for region in regions]
    spelled, tables, needs_indices = [], [], False
    for core, region in planned:
        box, addresses, columns = region.box, [], []
        cut = [axis for axis, blocks in enumerate(box) if len(blocks) > 1]
        # Spare partitions load the first block again, and store nothing.
        for side, spare in ((SOURCES, 0), (OUTPUTS, -1)):
            row = math.prod(shaper.lengths[side][max(cut, default=0) + 1 :])
            step = shaper.even_step(box, side)
            offsets = shaper.offsets(box, side) // row
            # The compiler wants a store from each core. Of a single word, the second skips all.
            if side == OUTPUTS and core == 1 and math.prod(shaper.lengths[side]) <= shaper.word:
                step, offsets = None, np.full_like(offsets, spare)
            addresses.append((row, True) if step is None else (step, False))
            columns.append(_columns(region, offsets, spare))
            needs_indices |= step is None
        columns += [_columns(region, shifts, 0) for shifts in _shifts(box)[0]]
        needs_indices |= not all(isinstance(shaper.axes[axis], Unchanged) for axis in cut)
        tables.append(np.stack(columns, axis=2).reshape(PARTITIONS, -1))
        sizes = zip(box, region.shape, strict=True)
        spans = tuple((blocks.first.start, blocks.first.stop, size) for blocks, size in sizes)
        count, varies = math.prod(map(len, box)), tuple(len(blocks) > 1 for blocks in box)
        spelled.append((core, count, region.abreast, spans, varies, tuple(addresses)))
    ns, indices = max(map(total_ns, shares.values())), np.hstack(tables) if needs_indices else 0
    return Tiling(ns, [region for _, region in planned], tuple(spelled), indices)
