"""Takes tiles through their passes, as `_operators/passes/` has planned them.

A *pass* makes each output along one axis from the sources in its window. Its outputs come in
*runs*, (first output, outputs, first source, stencil): they lie `period` apart, and their windows
start `advance` apart. A *stencil* is the start and stop of each series of adjacent taps in such a
window, and then their weights, unless a table has those. An output without taps is in no run.

Resizing, average pooling and max pooling differ only in what they do with the taps.
"""

from dataclasses import dataclass
from typing import Any

from nki_samples._kernels.regions import SPARE_SOURCES, Tile, eased, load, load_table, own_tiles
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._runtime.nki import Tensor, nl

MOST_TABLES = 3
NO_TABLE = -1
TILES_UNDER_WAY = 3  # More would not fit.


@dataclass
class TileRun(nl.NKIObject):
    """What a run has of one tile."""

    output: int  # the first, counted in the tile
    outputs: int
    source: int  # counted along the whole axis
    period: int
    advance: int
    series: tuple
    span: int  # the stop of the last series
    weights: tuple  # one for each tap, one for all, or none


@dataclass
class TilePass(nl.NKIObject):
    """From (outer, length, inner) sources in each partition to (outer, count, inner) outputs."""

    axis: int
    form: str  # which instructions it takes
    options: tuple  # of that form
    limits: tuple  # of a piece
    table: int  # which of the kernel's has a row of weights for each output
    masked: bool  # whether some taps have a weight of zero there, and are to be left out
    dilation: int  # from one tap to the next
    runs: list[TileRun]
    partitions: int
    count: int
    first_source: int = 0
    length: int = 0
    outer: int = 0
    inner: int = 0
    source_strides: tuple = ()  # along outer, the axis and inner
    output_strides: tuple = ()
    weights: Any = 0  # its rows of the table, in SBUF


@dataclass
class TileWork(nl.NKIObject):
    """A tile on its way through SBUF."""

    tile: Tile
    starts: list[int]  # of its sources, along each axis
    counts: list[int]
    passes: list[TilePass]
    data: list[Tensor]  # as far as it has come


def own_work(src: Tensor, indices: Tensor, plan: tuple, eases: bool) -> list[TileWork]:
    """This core's tiles. Each finds its sources by going back through its region's passes."""
    regions, orders, passes, stencils = plan
    tiles, works = own_tiles(regions, indices), []
    for tile in eased(tiles) if eases else tiles:
        work = TileWork(tile, list(tile.starts), list(tile.counts), [], [])
        order = orders[tile.group.region]
        unread: list = []
        for stage in range(len(order) - 1, -1, -1):
            each = go_back(work, passes[order[stage]], stencils, src.shape, unread)
            work.passes = [each] + work.passes
        works.append(work)
    return works


def go_back(
    work: TileWork, planned: tuple, stencils: tuple, shape: tuple, unread: list
) -> TilePass:
    """Move the work's `starts` and `counts` from a pass's outputs to its sources.

    Along the axes in `unread` no later pass needs anything, so there the tile may be anywhere.
    """
    axis, table, masked, form, options, limits, dilation, length, rhythms = planned
    group, count, runs = work.tile.group, work.counts[axis], []
    for rhythm in () if axis in unread else rhythms:
        runs.extend(clip(rhythm, stencils, work.starts[axis], count))
    if len(runs) == 0:
        unread.append(axis)
    start, stop = reach(runs, dilation)
    if (length - stop + start) * product(shape[axis + 1 :]) <= SPARE_SOURCES and not group.cut[
        axis
    ]:
        start, stop = 0, length
    work.starts[axis] = start
    work.counts[axis] = stop - start

    partitions = group.partitions
    each = TilePass(axis, form, options, limits, table, masked, dilation, runs, partitions, count)
    each.first_source = start
    each.length = stop - start
    each.outer = product(work.counts[:axis])
    each.inner = product(work.counts[axis:]) // each.length
    each.source_strides = (each.length * each.inner, each.inner, 1)
    each.output_strides = (count * each.inner, each.inner, 1)
    return each


def clip(rhythm: tuple, stencils: tuple, start: int, size: int) -> list[TileRun]:
    """What some runs of one period and advance have of `size` outputs from `start` on."""
    period, advance, runs = rhythm
    kept = []
    for run in runs:
        output, outputs, source, stencil = run
        series, weights = stencils[stencil]
        skipped = ceil_div(max(start - output, 0), period)
        outputs = min(outputs, ceil_div(max(start + size - output, 0), period)) - skipped
        if outputs > 0:
            output, source = output + skipped * period - start, source + skipped * advance
            kept.append(
                TileRun(output, outputs, source, period, advance, series, series[-1], weights)
            )
    return kept


def reach(runs: list[TileRun], dilation: int) -> tuple[int, int]:
    """The start and stop of the sources that `runs` read; at least one, so that a tile exists."""
    if len(runs) == 0:
        return 0, 1
    start, stop = runs[0].source, 1
    for run in runs:
        last = run.source + (run.outputs - 1) * run.advance + (run.span - 1) * dilation
        start, stop = min(start, run.source), max(stop, last + 1)
    return start, stop


def has_gaps(each: TilePass) -> bool:
    """Whether some outputs have no taps."""
    covered = 0
    for run in each.runs:
        covered += run.outputs
    return covered < each.count


def pipeline(works: list[TileWork]) -> list[list[tuple]]:
    """Steps, each with the (number, stage) of some works. Stage 0 loads, and n makes the nth pass.

    While one tile is loaded, the one before has its first pass, and the one before that its
    second. That way no engine waits for what another has only just begun.
    """
    depth = len(works[0].passes)
    lag, steps = ceil_div(depth, TILES_UNDER_WAY), []
    for step in range((len(works) - 1) * lag + depth + 1):
        under_way = []
        for stage in range(step % lag, min(step, depth) + 1, lag):
            if (step - stage) // lag < len(works):
                under_way.append(((step - stage) // lag, stage))
        steps.append(under_way)
    return steps


def load_work(work: TileWork, tensors: list[Tensor], tables: list) -> None:
    """Its part of each tensor, and each pass's weights."""
    for tensor in tensors:
        work.data.append(load(tensor, work.tile.group, work.starts, work.counts))
    for each in work.passes:
        if each.table != NO_TABLE:
            each.weights = load_table(tables[each.table], work.tile, each.axis)
