"""Plans one launch, which has at most one pass along each axis.

The tiler chooses the tiles. This tells it what a tile costs, with each pass in its quickest way,
and then spells out those ways for `_kernels/passes.py`.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations
from typing import Any, NamedTuple

from nki_samples._kernels.passes import MOST_TABLES, NO_TABLE, TILES_UNDER_WAY
from nki_samples._operators import costs
from nki_samples._operators.axis import Axis, Unchanged
from nki_samples._operators.launches import IMPOSSIBLE, Timed
from nki_samples._operators.passes.arithmetic import Arithmetic, Pass, Planned
from nki_samples._operators.passes.band import Band
from nki_samples._operators.passes.outline import Outline, Stencil, outline_of
from nki_samples._operators.passes.ways import Way, ways
from nki_samples._operators.shapes import Shape
from nki_samples._operators.tiles import Tiling, Work, tile
from nki_samples._runtime.backend import chip, core_count

# The most weights that one pass has in a partition.
_MOST_WEIGHTS = 12 << 10
# What SBUF must have left for the pieces' scratch, and for the indices.
_SCRATCH_BYTES = 24 << 10
# What a kernel may take beside its shape and its plan.
_OWN_CONSTANTS = 16

_Blocks = tuple[range, ...]  # the first block's outputs along each axis


class _TileStep(NamedTuple):
    """A pass, or one of its steps, on one tile."""

    axis: int
    band: Band
    way: Way | None  # None if it has too many runs
    cycles: float
    sources: int  # in a partition
    outputs: int
    itemsize: int  # of the outputs


class PassPlanner:
    def __init__(
        self, arithmetic: Arithmetic, passes: Sequence[Pass], outlines: Sequence[Outline]
    ) -> None:
        self.arithmetic, self.passes = arithmetic, passes
        self.loaded = costs.itemsizes(passes[0].source_dtypes)
        self.stored = costs.itemsizes(passes[-1].result_dtypes)
        self.shape, places = _joined(passes)
        self.along = dict(zip(places, passes, strict=True))
        self.outlines = dict(zip(places, outlines, strict=True))
        self.steps = {axis: arithmetic.steps(each.band) for axis, each in self.along.items()}
        self._ways, self._quickest = cache(self._list_ways), cache(self._find_quickest)

    def timed(self) -> Timed:
        """Impossible if no tile fits, or there are too many constants."""
        lengths = enumerate(self.shape)
        axes: list[Axis] = [self.outlines.get(axis) or Unchanged(n) for axis, n in lengths]
        tiling = tile(axes, self._work, self.loaded, self.stored, core_count())
        if tiling is None:
            return IMPOSSIBLE
        tabled, plan = self._spelled(tiling)
        shape = tuple(axis.output_length for axis in axes)
        constants = shape, self.passes[-1].result_dtypes[0], plan
        if costs.count_constants(constants) + _OWN_CONSTANTS > costs.MAX_CONSTANTS:
            return IMPOSSIBLE
        tables = [self.outlines[axis].table() for axis in tabled]
        absent = [0] * (MOST_TABLES - len(tables))
        planned = Planned(self.passes, self.shape, tiling, [*tables, *absent], constants)
        return Timed(tiling.ns + costs.LAUNCH_NS, [self.arithmetic.call(planned)])

    def _work(self, blocks: _Blocks, sources: Shape, outputs: Shape) -> Work:
        return self._best(blocks, sources, outputs)[0]

    def _best(
        self, blocks: _Blocks, sources: Shape, outputs: Shape
    ) -> tuple[Work, list[_TileStep]]:
        options = []
        given = tuple(self.along)
        for order in permutations(sorted(given)) if self.arithmetic.commutes else [given]:
            steps = list(self._in_order(order, blocks, sources, outputs))
            options.append((self._weighed(steps, outputs), steps))
        return min(options, key=lambda option: (not option[0].fits, option[0].ns))

    def _in_order(
        self, order: Sequence[int], blocks: _Blocks, sources: Shape, outputs: Shape
    ) -> Iterator[_TileStep]:
        extents, itemsize = list(sources), self.loaded[0]
        for axis in order:
            bands, outline = self.steps[axis], self.outlines[axis]
            # The tile's share of the axis, for the results between steps.
            share = max(
                sources[axis] / outline.source_length, outputs[axis] / outline.output_length
            )
            for band in bands:
                read, is_last = math.prod(extents), band is bands[-1]
                extents[axis] = outputs[axis] if is_last else math.ceil(share * band.output_length)
                block = blocks[axis] if len(bands) == 1 else range(band.output_length)
                space = math.prod(extents[:axis]), extents[axis], math.prod(extents[axis + 1 :])
                cycles, way = self._quickest(axis, band, block, space, itemsize)
                itemsize = 4 if self.arithmetic.adds(band) else itemsize
                yield _TileStep(axis, band, way, cycles, read, math.prod(extents), itemsize)

    def _weighed(self, steps: list[_TileStep], outputs: Shape) -> Work:
        """The time of a tile, and whether it fits."""
        ns = sum(step.cycles for step in steps) * costs.CYCLE_NS
        fits = max(max(step.sources, step.outputs) for step in steps) <= costs.MAX_TILE
        # One tile is being loaded while another is read, and likewise for the stores.
        held = 2 * (steps[0].sources * sum(self.loaded) + steps[-1].outputs * sum(self.stored))
        carried, between, tables = sum(costs.itemsizes(self.arithmetic.carried)), [], 0
        for step in steps:
            if step.way is None:
                return Work(math.inf, False)
            made = 0 if step is steps[-1] else 1.5 * step.outputs * (step.itemsize + carried)
            between.append(made + step.sources * step.way.form.scratch)
            if step.way.form.tabled:
                weights = self.outlines[step.axis].widest * outputs[step.axis]
                fits &= weights <= _MOST_WEIGHTS
                held += 2 * 4 * weights
                ns, tables = ns + costs.run_ns(4 * weights) / 2, tables + 1
        needed = held + sum(sorted(between)[-TILES_UNDER_WAY:]) + _SCRATCH_BYTES
        return Work(ns, fits and needed <= costs.SBUF_BYTES[chip()], tables)

    def _find_quickest(
        self, axis: int, band: Band, block: range, space: tuple[int, int, int], itemsize: int
    ) -> tuple[float, Way | None]:
        timed = [(way.cycles(space, itemsize), way) for way in self._ways(axis, band, block)]
        return min(timed, key=lambda option: option[0], default=(math.inf, None))

    def _list_ways(self, axis: int, band: Band, block: range) -> list[Way]:
        """An axis has the table of its whole pass, so a step must do without."""
        own = self.along[axis]
        is_whole = band == own.band
        outline = self.outlines[axis] if is_whole else outline_of(band, weighed=True)
        assert outline
        forms = self.arithmetic.forms(outline, own, self.passes)
        return list(ways(outline, block, [form for form in forms if is_whole or not form.tabled]))

    def _spelled(self, tiling: Tiling) -> tuple[list[int], tuple[Any, ...]]:
        """The axes that need their table, and the plan that `own_work` takes."""
        numbers: dict[tuple[int, Any], int] = {}
        orders = []
        for region in tiling.planned:
            blocks = tuple(each.first for each in region.box)
            _, steps = self._best(blocks, region.sources, region.shape)
            orders.append(tuple(numbers.setdefault((s.axis, s.way), len(numbers)) for s in steps))
        tabled = sorted({axis for axis, way in numbers if way.form.tabled})
        stencils: dict[Stencil, int] = {}
        passes = []
        for axis, way in numbers:
            table = tabled.index(axis) if way.form.tabled else NO_TABLE
            passes.append((axis, table, self.outlines[axis].masked, *way.spelled(stencils)))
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
