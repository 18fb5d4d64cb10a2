"""Plans one launch, which has at most one pass along each axis.

The tiler chooses the tiles. This tells it what a tile costs, with each pass in its quickest way,
and then spells out those ways for `_kernels/passes.py`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import permutations
from typing import Any, NamedTuple

from nki_samples._kernels.passes import MOST_TABLES, NO_TABLE
from nki_samples._operators import costs
from nki_samples._operators.axis import Axis, Unchanged
from nki_samples._operators.launches import IMPOSSIBLE, Timed
from nki_samples._operators.passes.arithmetic import Arithmetic, Pass
from nki_samples._operators.passes.band import Band
from nki_samples._operators.passes.outline import Outline, Stencil
from nki_samples._operators.passes.ways import Way, ways
from nki_samples._operators.tiles import Shape, Tiling, Work, tile
from nki_samples._runtime.backend import chip, core_count

# The most weights that one pass has in a partition.
_MOST_WEIGHTS = 12 << 10
# What SBUF must have left for the pieces' scratch, and for the indices.
_SCRATCH_BYTES = 24 << 10


class _Step(NamedTuple):
    axis: int
    band: Band
    way: Way


class PassLaunch:
    tiling: Tiling
    #: The kernel's, after its arrays: the indices, the tables, its shape and dtype, and the plan.
    arguments: tuple[Any, ...]

    def __init__(
        self, arithmetic: Arithmetic, passes: Sequence[Pass], outlines: Sequence[Outline]
    ) -> None:
        self.arithmetic, self.passes = arithmetic, passes
        self.dtypes = passes[0].source_dtypes, passes[-1].result_dtypes
        self.itemsizes = [tuple(costs.ITEMSIZES[dtype] for dtype in own) for own in self.dtypes]
        self.shape, places = _joined(passes)
        self.outlines = dict(zip(places, outlines, strict=True))
        self._ways, self._quickest = cache(self._list_ways), cache(self._find_quickest)
        self._steps = cache(arithmetic.steps)

    def timed(self) -> Timed:
        """Impossible if no tile fits, or there are too many constants."""
        axes: list[Axis] = [
            self.outlines.get(at) or Unchanged(n) for at, n in enumerate(self.shape)
        ]
        tiling = tile(axes, lambda *tile: self._best(*tile)[0], *self.itemsizes, core_count())
        if tiling is None:
            return IMPOSSIBLE
        tabled, plan = self._spelled(tiling)
        if costs.count_constants(plan) > costs.MAX_CONSTANTS - 30:  # The kernel has a few more.
            return IMPOSSIBLE
        tables = [self.outlines[axis].table() for axis in tabled]
        absent, shape = [0] * (MOST_TABLES - len(tables)), tuple(a.output_length for a in axes)
        self.tiling = tiling
        self.arguments = tiling.indices, *tables, *absent, shape, self.dtypes[1][0], plan
        return Timed(tiling.ns + costs.LAUNCH_NS, [self.arithmetic.call(self)])

    def _best(
        self, blocks: tuple[range, ...], sources: Shape, outputs: Shape
    ) -> tuple[Work, list[_Step]]:
        orders = permutations(self.outlines) if self.arithmetic.commutes else [tuple(self.outlines)]
        options = [self._in_order(axes, blocks, sources, outputs) for axes in orders]
        return min(options, key=lambda option: (not option[0].fits, option[0].ns))

    def _in_order(
        self, axes: tuple[int, ...], blocks: tuple[range, ...], sources: Shape, outputs: Shape
    ) -> tuple[Work, list[_Step]]:
        extents, itemsize = list(sources), self.itemsizes[0][0]
        carried = 4 * len(self.arithmetic.carried)
        # One tile is being loaded while another is read, and likewise for the stores.
        held = 2 * math.prod(sources) * sum(self.itemsizes[0])
        held += 2 * math.prod(outputs) * sum(self.itemsizes[1])
        ns, tables, fits, between, steps = 0.0, 0, math.prod(sources) <= costs.MAX_TILE, [], []
        for axis in axes:
            outline = self.outlines[axis]
            bands = self._steps(self.passes[list(self.outlines).index(axis)].band)
            for band in bands:
                read = math.prod(extents)
                extents[axis] = outputs[axis]
                if band is not bands[-1]:
                    share = band.output_length / max(outline.source_length, outline.output_length)
                    extents[axis] = math.ceil(share * max(sources[axis], outputs[axis]))
                block = blocks[axis] if len(bands) == 1 else range(band.output_length)
                space = math.prod(extents[:axis]), extents[axis], math.prod(extents[axis + 1 :])
                cycles, way = self._quickest(axis, band, block, *space, itemsize)
                if way is None:
                    return Work(math.inf, False), []
                steps.append(_Step(axis, band, way))
                ns += cycles * costs.CYCLE_NS
                itemsize = 4 if self.arithmetic.adds(band) else itemsize
                is_last = axis == axes[-1] and band is bands[-1]
                made = 0 if is_last else math.prod(extents) * (itemsize + carried) * 3 // 2
                between.append(made + read * way.form.scratch)
                fits &= math.prod(extents) <= costs.MAX_TILE
            if steps[-1].way.form.tabled:
                weights, is_cut = (
                    outline.widest * outputs[axis],
                    outputs[axis] < outline.output_length,
                )
                fits &= weights <= _MOST_WEIGHTS
                held += 4 * weights * (1 + is_cut)
                # Tiles that follow each other along an earlier axis share their weights.
                if is_cut and outputs[:axis] == tuple(map(len, blocks[:axis])):
                    ns, tables = ns + costs.run_ns(4 * weights) / 2, tables + 1
        held += sum(sorted(between)[-3:])  # The kernel works on three tiles at a time.
        return Work(ns, fits and held + _SCRATCH_BYTES <= costs.SBUF_BYTES[chip()], tables), steps

    def _find_quickest(
        self,
        axis: int,
        band: Band,
        block: range,
        outer: int,
        outputs: int,
        inner: int,
        itemsize: int,
    ) -> tuple[float, Way | None]:
        tile = outer, outputs, inner, band.dilation * inner * itemsize, itemsize
        timed = [(way.cycles(*tile), way) for way in self._ways(axis, band, block)]
        return min(timed, key=lambda option: option[0], default=(math.inf, None))

    def _list_ways(self, axis: int, band: Band, block: range) -> list[Way]:
        number = list(self.outlines).index(axis)
        is_whole = band == self.passes[number].band
        outline = self.outlines[axis] if is_whole else self.arithmetic.outline(band)
        assert outline
        return list(ways(outline, block, self.arithmetic.forms(outline, self.passes, number)))

    def _spelled(self, tiling: Tiling) -> tuple[list[int], tuple[Any, ...]]:
        """The axes that need their table, and the plan that `own_work` takes."""
        numbers: dict[_Step, int] = {}
        orders = []
        for region in tiling.planned:
            blocks = tuple(each.first for each in region.box)
            _, steps = self._best(blocks, region.sources, region.shape)
            orders.append(tuple(numbers.setdefault(step, len(numbers)) for step in steps))
        tabled = sorted({step.axis for step in numbers if step.way.form.tabled})
        stencils: dict[Stencil, int] = {}
        passes = []
        for axis, band, way in numbers:
            rhythms = []
            for period, advance, runs in (1, 0, way.repeats), (way.period, way.advance, way.runs):
                own = ((*run[:3], stencils.setdefault(run.stencil, len(stencils))) for run in runs)
                rhythms.append((period, advance, tuple(own)))
            form, masked = way.form, self.outlines[axis].masked
            table = tabled.index(axis) if form.tabled else NO_TABLE
            how = form.name, form.options, form.limits, table, masked
            passes.append((axis, *how, band.dilation, band.source_length, tuple(rhythms)))
        return tabled, (tiling.regions, tuple(orders), tuple(passes), tuple(map(tuple, stencils)))


def _joined(passes: Sequence[Pass]) -> tuple[Shape, list[int]]:
    """The shape with neighbouring axes that have no pass as one, and each pass's place in it."""
    changed = [each.axis for each in passes]
    if len(passes[-1].result_dtypes) > len(passes[0].source_dtypes):  # It numbers the sources.
        return passes[0].shape, changed
    shape, places = [1], {}
    for axis, length in enumerate(passes[0].shape):
        if axis in changed:
            places[axis] = len(shape)
            shape.append(length)
        elif len(shape) - 1 not in places.values():
            shape[-1] *= length
        elif length > 1:
            shape.append(length)
    return tuple(shape), [places[axis] for axis in changed]
