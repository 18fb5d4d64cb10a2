"""Plans one launch for the Vector and Scalar engines, where a NaN stays in its windows.

The tiler chooses the tiles. This tells it what a tile costs, with the passes in their best order
and each in its quickest way, and then spells out those passes for the kernel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import permutations
from typing import Any

from nki_samples._kernels.resample.vector import MOST_PASSES, NO_TABLE
from nki_samples._kernels.resample.vector_pieces import COPY
from nki_samples._operators import costs
from nki_samples._operators.axis import Axis
from nki_samples._operators.resample.outline import Outline, Stencil
from nki_samples._operators.resample.passes import Pass, passes
from nki_samples._operators.tiles import Shape, Tiling, Work, tile

# The most weights that one pass has in a partition.
_MOST_WEIGHTS = 12 << 10
# What SBUF must have left for the pieces' scratch, and for the indices.
_SCRATCH_BYTES = 24 << 10

Order = list[tuple[int, Pass]]  # the axis and the way of each pass


def plan(
    axes: Sequence[Axis], source_dtype: str, dtype: str, chip: str, cores: int
) -> tuple[float, tuple[Any, ...]] | None:
    """The time and the kernel's arguments. None if no tile fits, or there are too many constants.

    Each of `axes` is `Unchanged` or an `Outline`.
    """
    itemsizes = costs.ITEMSIZES[source_dtype], costs.ITEMSIZES[dtype]
    planner = _Passes(axes, itemsizes, costs.SBUF_BYTES[chip])
    if tiling := tile(axes, planner.work, itemsizes[:1], itemsizes[1:], cores):
        shape = tuple(axis.output_length for axis in axes)
        constants = shape, dtype, tiling.regions, *planner.spelled(tiling)
        if costs.count_constants(constants) + MOST_PASSES < costs.MAX_CONSTANTS:
            tables = [planner.outlines[axis].table() for axis in planner.tabled]
            absent = [0] * (MOST_PASSES - len(tables))
            return tiling.ns, (tiling.indices, *tables, *absent, *constants)
    return None


class _Passes:
    def __init__(self, axes: Sequence[Axis], itemsizes: tuple[int, int], sbuf_bytes: int) -> None:
        self.outlines = {at: axis for at, axis in enumerate(axes) if isinstance(axis, Outline)}
        self.itemsizes, self.sbuf_bytes = itemsizes, sbuf_bytes
        self.ways = cache(lambda axis, block: list(passes(self.outlines[axis], block)))
        self.tabled: dict[int, int] = {}  # the axes that need their table, and its number
        self.quickest = cache(self._quickest)

    def work(self, blocks: tuple[range, ...], sources: Shape, outputs: Shape) -> Work:
        return self._best(blocks, sources, outputs)[0]

    def _best(
        self, blocks: tuple[range, ...], sources: Shape, outputs: Shape
    ) -> tuple[Work, Order]:
        options = [self._in_order(a, blocks, sources, outputs) for a in permutations(self.outlines)]
        return min(options, key=lambda option: (not option[0].fits, option[0].ns))

    def _in_order(
        self, axes: tuple[int, ...], blocks: tuple[range, ...], sources: Shape, outputs: Shape
    ) -> tuple[Work, Order]:
        extents, (itemsize, result_itemsize) = list(sources), self.itemsizes
        held = 2 * (math.prod(sources) * itemsize + math.prod(outputs) * result_itemsize)
        ns, tables, fits, order = 0.0, 0, math.prod(sources) <= costs.MAX_TILE, []
        for axis in axes:
            extents[axis] = outputs[axis]
            space = math.prod(extents[:axis]), outputs[axis], math.prod(extents[axis + 1 :])
            cycles, way = self.quickest(axis, blocks[axis], *space, itemsize)
            if way is None:
                return Work(math.inf, False), []
            order.append((axis, way))
            ns += cycles * costs.CYCLE_NS
            itemsize = itemsize if way.form == COPY else 4
            held += math.prod(extents) * itemsize * 3 // 2 * (axis != axes[-1])
            weights = way.slots * outputs[axis]
            fits &= math.prod(extents) <= costs.MAX_TILE and weights <= _MOST_WEIGHTS
            # Tiles that follow each other along an earlier axis share their weights.
            shared = outputs[:axis] != tuple(map(len, blocks[:axis]))
            if weights and not shared and outputs[axis] < way.outline.output_length:
                ns, tables = ns + costs.run_ns(4 * weights) / 2, tables + 1
            held += 4 * weights * (1 + (outputs[axis] < way.outline.output_length))
        return Work(ns, fits and held + _SCRATCH_BYTES <= self.sbuf_bytes, tables), order

    def _quickest(self, axis: int, block: range, *tile: int) -> tuple[float, Pass | None]:
        timed = [(way.cycles(*tile), way) for way in self.ways(axis, block)]
        return min(timed, key=lambda option: option[0], default=(math.inf, None))

    def spelled(self, tiling: Tiling) -> tuple[tuple[Any, ...], ...]:
        """Each region's passes by their numbers, those passes, and their stencils."""
        numbers: dict[tuple[int, Pass], int] = {}
        orders = []
        for region in tiling.planned:
            blocks = tuple(each.first for each in region.box)
            _, order = self._best(blocks, region.sources, region.shape)
            orders.append(tuple(numbers.setdefault(each, len(numbers)) for each in order))
        stencils: dict[Stencil, int] = {}
        spelled = []
        for axis, way in numbers:
            own = way.outline.stencils
            table = self.tabled.setdefault(axis, len(self.tabled)) if way.slots else NO_TABLE
            runs, repeats = (
                tuple(
                    (*run[:3], stencils.setdefault(own[run.stencil], len(stencils))) for run in of
                )
                for of in (way.runs, way.repeats)
            )
            masked = way.outline.masked
            spelled.append((axis, table, way.form, masked, way.period, way.advance, runs, repeats))
        return tuple(orders), tuple(spelled), tuple(map(tuple, stencils))
