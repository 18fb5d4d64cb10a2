"""The instructions that give each output of a piece the weighted sum of its taps.

The Vector engine takes two cycles an element to read two operands from SBUF, but one if either is
in PSUM, so sums and weights are put there. Only taps are multiplied, never a source of weight zero.
"""

from dataclasses import dataclass

from nki_samples._kernels.intervals import Interval, intervals
from nki_samples._kernels.pieces import (
    HALF_OF_PSUM,
    LONGEST_SUM,
    Piece,
    at_outputs,
    at_sources,
    at_weights,
    reduce_taps,
    walk,
    windows_of,
)
from nki_samples._kernels.rules import product
from nki_samples._kernels.shorthands import multiply_add, psum_tile, sbuf_tile, with_tile
from nki_samples._runtime.nki import Tensor, nisa, nl

# The forms of a pass.
COPY = "copy"
TAPS = "taps"  # a multiply-add a tap, with one weight for the whole instruction
PRODUCTS = "products"  # a product and an addition a tap, with a weight for each output
SUM = "sum"  # a reduction of whole windows, for equal weights
DOT = "dot"  # a product of whole windows, and a reduction


@dataclass
class WeightedSum(nl.NKIObject):
    piece: Piece
    sources: Tensor
    result: Tensor


def is_small(piece: Piece) -> bool:
    """Whether PSUM has room for several such pieces."""
    return product(piece.shape[1:]) <= HALF_OF_PSUM // 2


def compute(sums: list[WeightedSum]) -> None:
    """An instruction that needs the result of the one before stalls, so small pieces overlap."""
    waiting: list = []
    unadded: list = []
    for each in sums:
        piece, earlier = each.piece, unadded
        outputs, unadded = at_outputs(piece, each.result), []
        if piece.of.form == COPY:
            copy_tap(piece, each.sources, outputs)
        elif piece.of.form == PRODUCTS:
            unadded = add_products(piece, each.sources, outputs)
        elif piece.of.form == TAPS:
            waiting.append(each)
            if len(waiting) == 2 or piece.run.span <= 2 or not is_small(piece):
                add_taps(waiting)
                waiting = []
        else:
            sum_windows(piece, each.sources, outputs)
        add(earlier)
    add_taps(waiting)
    add(unadded)


def copy_tap(piece: Piece, sources: Tensor, outputs: Tensor) -> None:
    """Keeps every bit. In a masked pass it is the one tap that has a weight, if there is one."""
    if not piece.of.masked:
        source = at_sources(piece, sources, piece.run.series[0])
        nisa.tensor_copy(dst=outputs, src=source, engine=nisa.engine.vector)
        return
    nisa.memset(dst=outputs, value=0, engine=nisa.engine.vector)
    for tap in range(piece.run.span):
        present = at_weights(piece, tap, dtype=nl.uint32)
        source = at_sources(piece, sources, tap)
        nisa.tensor_copy_predicated(dst=outputs, src=source, predicate=present)


def add_taps(sums: list[WeightedSum]) -> None:
    """One multiply-add a tap. The pieces take turns, so that neither waits for its own last sum."""
    all_taps, totals, longest = [], [], 0
    for each in sums:
        all_taps.append(series_of(each.piece, 1))
        totals.append(psum_tile(at_outputs(each.piece, each.result).shape))
        longest = max(longest, len(all_taps[-1]))
    for turn in range(longest):
        for index in range(len(sums)):
            each, total, taps = sums[index], totals[index], all_taps[index]
            if turn >= len(taps):
                continue
            piece, tap, listed = each.piece, taps[turn].start, each.piece.run.weights
            if len(listed) > 0:
                weight = listed[min(turn, len(listed) - 1)]
            else:  # The piece has one output along the axis, and so one weight a partition.
                weight = at_weights(one_line(piece), tap)
            source = at_sources(piece, each.sources, tap)
            result = at_outputs(piece, each.result) if turn == len(taps) - 1 else total
            if turn == 0:
                nisa.activation(dst=result, op=nl.copy, data=source, scale=weight)
            else:
                multiply_add(result, source, weight, total)


def add_products(piece: Piece, sources: Tensor, outputs: Tensor) -> list[tuple]:
    """A product and an addition a tap. A small piece leaves its last addition for later."""
    first, span, steps = piece.run.series[0], piece.run.span, piece.shape[2]
    weights, total = weights_in_psum(piece, 0, span, (0, 1, 0, steps)), psum_tile(outputs.shape)
    unadded: list = []
    for series in series_of(piece, 1):
        tap = series.start
        source = at_sources(piece, sources, tap)
        weight = walk(from_origin(piece), weights, tap * steps, (0, 1, 0, 0), 0)
        result = outputs if tap == span - 1 else total
        term = result if tap == first else sbuf_tile(outputs.shape, nl.float32)
        nisa.tensor_tensor(dst=term, data1=source, data2=weight, op=nl.multiply)
        add(unadded)
        unadded = [] if tap == first else [(result, term, total)]
    if is_small(piece):
        return unadded
    add(unadded)
    return []


def add(additions: list[tuple]) -> None:
    for addition in additions:
        result, term, total = addition
        nisa.tensor_tensor(dst=result, data1=term, data2=total, op=nl.add)


def sum_windows(piece: Piece, sources: Tensor, outputs: Tensor) -> None:
    """Reduce whole windows: times their weights or, if those are equal, before they are scaled."""
    scaled, outputs_each = piece.of.form == SUM, product(piece.shape[1:])
    # From and to bfloat16 a reduction is twice as fast, and only the finished sum is rounded.
    narrow = scaled and sources.dtype == nl.bfloat16 and outputs.dtype == nl.bfloat16
    parts = series_of(piece, piece.run.span if narrow else LONGEST_SUM)
    total = sbuf_tile(outputs.shape, nl.bfloat16 if narrow else nl.float32) if scaled else outputs
    partial = sbuf_tile((piece.shape[0], outputs_each, len(parts)), nl.float32)
    for index in range(len(parts)):
        tap, taps = parts[index].start, parts[index].size
        terms = windows_of(piece, sources, tap, taps, 0)
        if not scaled:
            strides = (0, taps, 0, 1)
            weights = weights_in_psum(piece, tap, taps, strides)
            weights = walk(from_origin(piece), weights, 0, strides, taps)
            terms = with_tile(terms, nl.multiply, weights, nl.float32)
        reduce_taps(total if len(parts) == 1 else partial[:, :, index], nl.add, terms)
    if len(parts) > 1:
        reduce_taps(total, nl.add, partial)
    if scaled:
        nisa.activation(dst=outputs, op=nl.copy, data=total, scale=piece.run.weights[0])


def weights_in_psum(piece: Piece, tap: int, taps: int, strides: tuple) -> Tensor:
    """Those of `taps` taps from `tap` on, laid out by `strides`. They serve all lines alike."""
    line = one_line(piece)
    weights = psum_tile((piece.shape[0], piece.shape[2] * taps))
    listed = at_weights(line, tap, taps)
    nisa.activation(dst=walk(from_origin(line), weights, 0, strides, taps), op=nl.copy, data=listed)
    return weights


def one_line(piece: Piece) -> Piece:
    return Piece(piece.of, piece.run, piece.starts, (piece.shape[0], 1, piece.shape[2], 1))


def from_origin(piece: Piece) -> Piece:
    """For a tile that holds this piece alone."""
    return Piece(piece.of, piece.run, (0, 0, 0), piece.shape)


def series_of(piece: Piece, longest: int) -> list[Interval]:
    """Its taps, in series of at most `longest` adjacent ones."""
    taps, series = piece.run.series, []
    for index in range(0, len(taps), 2):
        series.extend(intervals(taps[index], taps[index + 1], longest))
    return series
