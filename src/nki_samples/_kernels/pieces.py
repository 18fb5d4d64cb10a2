"""Cuts the runs of a pass into *pieces*, each small and regular enough for one instruction."""

from dataclasses import dataclass
from typing import Any

from nki_samples._kernels.intervals import even_limit, intervals
from nki_samples._kernels.passes import TilePass, TileRun, has_gaps
from nki_samples._kernels.regions import room_for
from nki_samples._kernels.shorthands import sbuf_tile
from nki_samples._runtime.nki import Tensor, nisa, nl

HALF_OF_PSUM = 2048  # float32 elements
MAX_OPERAND = 65535
# The rounding errors of a longer sum in float32 could add up to more than 2e-5.
LONGEST_SUM = 256


@dataclass
class Piece(nl.NKIObject):
    of: TilePass
    run: TileRun
    starts: tuple  # along outer, the run and inner
    shape: tuple  # the partitions, and its outputs along those


def piece_shape(limits: tuple, outer: int, outputs: int, inner: int) -> tuple[int, int, int]:
    """`limits` are on its outputs, on those along the run, and on the dimensions that it has."""
    most, most_steps, dimensions = limits
    inners = even_limit(inner, most)
    steps = even_limit(outputs, min(most // inners, most_steps))
    if dimensions == 3 or inners == 1 or steps == 1:
        return even_limit(outer, most // inners // steps), steps, inners
    outers = even_limit(outer, most // inners)
    return (outers, 1, inners) if outers > steps else (1, steps, inners)


def pieces_of(each: TilePass) -> list[Piece]:
    pieces = []
    for run in each.runs:
        outers, steps, inners = piece_shape(each.limits, each.outer, run.outputs, each.inner)
        for lines in intervals(0, each.outer, outers):
            for outputs in intervals(0, run.outputs, steps):
                for columns in intervals(0, each.inner, inners):
                    starts = (lines.start, outputs.start, columns.start)
                    shape = (each.partitions, lines.size, outputs.size, columns.size)
                    pieces.append(Piece(each, run, starts, shape))
    return pieces


def new_result(each: TilePass, dtype: str, without_taps: float) -> Tensor:
    """Room for what a pass makes, in which any output without taps already has its value."""
    result = room_for(each.partitions, each.outer * each.count * each.inner, dtype)
    if has_gaps(each):
        live = result[0 : each.partitions, :]
        nisa.memset(dst=live, value=without_taps, engine=nisa.engine.gpsimd)
    return result


def at_sources(piece: Piece, tile: Tensor, tap: int, taps: int = 0) -> Tensor:
    """Tap `tap` of each output; or `taps` taps from there on, as one more dimension."""
    each, run = piece.of, piece.run
    outer, along, inner = each.source_strides
    first = run.source - each.first_source + tap * each.dilation
    strides = (outer, run.advance * along, inner, each.dilation * along)
    return walk(piece, tile, first * along, strides, taps, tile.dtype)


def at_outputs(piece: Piece, tile: Tensor, taps: int = 0) -> Tensor:
    """Each output, once or as often as `taps`."""
    outer, along, inner = piece.of.output_strides
    strides = (outer, piece.run.period * along, inner, 0)
    return walk(piece, tile, piece.run.output * along, strides, taps, tile.dtype)


def at_weights(piece: Piece, tap: int, taps: int = 0, dtype: str = nl.float32) -> Tensor:
    """Those of the pass's table. As uint32 they are predicates."""
    table, run = piece.of.weights, piece.run
    slots = table.shape[1] // piece.of.count
    return walk(piece, table, run.output * slots + tap, (0, run.period * slots, 0, 1), taps, dtype)


def windows_of(piece: Piece, tile: Tensor, tap: int, taps: int, fill: float) -> Tensor:
    """`at_sources`, but with `fill` in the place of each tap that a masked pass leaves out."""
    sources = at_sources(piece, tile, tap, taps)
    if not piece.of.masked:
        return sources
    kept = sbuf_tile(sources.shape, sources.dtype)
    present = at_weights(piece, tap, taps, nl.uint32)
    nisa.memset(dst=kept, value=fill, engine=nisa.engine.gpsimd)
    nisa.tensor_copy_predicated(dst=kept, src=sources, predicate=present)
    return kept


def reduce_taps(dst: Tensor, op: Any, windows: Tensor) -> None:
    nisa.tensor_reduce(dst=dst, op=op, data=windows, axis=(len(windows.shape) - 1,))


def walk(
    piece: Piece, tile: Tensor, offset: int, strides: tuple, taps: int, dtype: str = nl.float32
) -> Tensor:
    """`strides` lead along outer, the run and inner from `offset`, and then from tap to tap."""
    pattern = [[tile.shape[1], piece.shape[0]]]
    for dimension in range(3):
        offset += piece.starts[dimension] * strides[dimension]
        if piece.shape[dimension + 1] > 1:
            pattern.append([strides[dimension], piece.shape[dimension + 1]])
    if len(pattern) == 1:
        pattern.append([1, 1])
    if taps > 0:
        pattern.append([strides[3] if taps > 1 else 1, taps])
    return tile.ap(pattern=pattern, offset=offset, dtype=dtype)
