"""The maximum of each window.

`maximum` may drop a NaN, so NaNs travel beside the values as *marks*. A mark is the sigmoid of a
value, and so is finite unless the value is NaN. Marks are summed over the same windows, and zero
times their sum is subtracted from the maximum. The Scalar engine makes the marks but never copies
a value, since it may flush a subnormal.

A pass takes `data`, which is [values] or [marks, values]. Their instructions take turns, so that
none waits for the one before.
"""

from typing import Any

from nki_samples._kernels.chip import itemsize
from nki_samples._kernels.intervals import intervals
from nki_samples._kernels.passes import TilePass, load_work, own_work
from nki_samples._kernels.pieces import (
    HALF_OF_PSUM,
    at_outputs,
    at_sources,
    new_result,
    pieces_of,
    reduce_taps,
    windows_of,
)
from nki_samples._kernels.regions import store
from nki_samples._kernels.shorthands import nan_marks, psum_tile, sbuf_tile
from nki_samples._kernels.versions import is_trn2
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

# The forms of a pass. An instruction takes one tap of every window, or else whole windows. For
# those, the pass before may have turned its result, so that the taps are neighbours.
BY_TAP, BY_WINDOW, TURNED = "by tap", "by window", "turned"


@nki.jit
def max_pool_kernel(
    src: Tensor,
    indices: Tensor,
    table0: Tensor,
    table1: Tensor,
    table2: Tensor,
    shape: tuple,
    dtype: str,
    plan: tuple,
    finite: bool,
) -> Tensor:
    """With `finite`, one sum of marks serves all that a partition has of a tile."""
    dst = nl.ndarray(shape, dtype=dtype, buffer=nl.shared_hbm)
    works, marks = own_work(src, indices, plan, eases=True), []
    # Loads and marks are one tile ahead, as the Scalar engine also has the last word on each.
    for number in range(len(works) + 1):
        if number < len(works):
            load_work(works[number], [src], [table0, table1, table2])
            values = works[number].data[0][0 : works[number].tile.group.partitions, :]
            marks.append(total_mark(values) if finite else nan_marks(values))
        if number > 0:
            work = works[number - 1]
            data = work.data if finite else [marks[number - 1]] + work.data
            at_once = tile_exactly(work.passes)
            data = pool_at_once(data, work.passes) if at_once else pool_in_turn(data, work.passes)
            if finite:
                spread_nans(data[0], marks[number - 1], at_once or not is_trn2())
            else:
                mark_maxima(data[1], data[0], work.tile.group.partitions)
            store(dst, work.tile, data[-1])
    return dst


def total_mark(values: Tensor) -> Tensor:
    """Zero times the sum of each partition's marks."""
    marks, total = sbuf_tile(values.shape, nl.bfloat16), sbuf_tile((values.shape[0], 1), nl.float32)
    nisa.activation_reduce(
        dst=marks, op=nl.sigmoid, data=values, reduce_op=nl.add, reduce_res=total
    )
    nisa.activation(dst=total, op=nl.copy, data=total, scale=0.0)
    return total


def mark_maxima(maxima: Tensor, sums: Tensor, live: int) -> None:
    """An operand in PSUM doubles the speed of the Vector engine."""
    for part in intervals(0, maxima.shape[1], HALF_OF_PSUM):
        zeros, own = psum_tile((live, part.size)), maxima[0:live, part.start : part.stop]
        nisa.activation(dst=zeros, op=nl.copy, data=sums[0:live, part.start : part.stop], scale=0.0)
        nisa.tensor_tensor(dst=own, data1=own, data2=zeros, op=nl.subtract)


def spread_nans(maxima: Tensor, total: Tensor, on_vector: bool) -> None:
    """Fill each partition whose `total` is NaN with NaNs."""
    live, size = total.shape[0], maxima.shape[1]
    if on_vector:
        own, engine = maxima[0:live, :], nisa.engine.vector
        nisa.tensor_scalar(dst=own, data=own, op0=nl.subtract, operand0=total, engine=engine)
    else:
        # Scalar is exact on the top 16 bits as an integer, and a sum that saturates is a NaN.
        halves = itemsize(maxima.dtype) // 2
        pattern = [[halves * size, live], [halves, size]]
        own = maxima.ap(pattern=pattern, offset=halves - 1, dtype=nl.uint16)
        much, engine = sbuf_tile((live, 1), nl.float32), nisa.engine.scalar
        nisa.activation(dst=much, op=nl.copy, data=total.view(nl.uint32))
        nisa.tensor_scalar(dst=own, data=own, op0=nl.add, operand0=much, engine=engine)


def pool_in_turn(data: list[Tensor], passes: list[TilePass]) -> list[Tensor]:
    for stage in range(1, len(passes)):
        before, each = passes[stage - 1], passes[stage]
        if each.form == TURNED:  # Between the two, the lines of the first lie innermost.
            before.output_strides = (1, before.inner * before.outer, before.outer)
            each.source_strides = (each.length, 1, before.outer)
    for each in passes:
        data = pool(data, each)
    return data


def pool(data: list[Tensor], each: TilePass) -> list[Tensor]:
    results = new_results(data, each)
    for piece in pieces_of(each):
        taps = piece.run.span
        by_tap = each.form == BY_TAP and taps > 1
        for tap in range(1, taps if by_tap else 2):
            for which in range(len(data)):
                op, nothing = operator_for(data, which)
                dst = at_outputs(piece, results[which])
                if by_tap:
                    so_far = dst if tap > 1 else at_sources(piece, data[which], 0)
                    further = at_sources(piece, data[which], tap)
                    nisa.tensor_tensor(dst=dst, data1=so_far, data2=further, op=op)
                else:
                    reduce_taps(dst, op, windows_of(piece, data[which], 0, taps, nothing))
    return results


def tile_exactly(passes: list[TilePass]) -> bool:
    """Whether two passes have equal windows side by side, which one reduction can take."""
    rows = passes[-1]
    exactly = len(passes) == 2 and rows.form == TURNED
    for each in passes:
        exactly = exactly and len(each.runs) == 1 and not each.masked
        for run in each.runs:
            exactly = exactly and run.outputs == each.count and run.advance == run.span
            exactly = exactly and run.source == each.first_source
    for run in rows.runs:  # The rows of one plane must lead on to those of the next.
        exactly = exactly and rows.length == rows.count * run.advance
    return exactly


def pool_at_once(data: list[Tensor], passes: list[TilePass]) -> list[Tensor]:
    columns, rows = passes
    results, height, width = new_results(data, rows), rows.runs[0].advance, columns.runs[0].advance
    for which in range(len(data)):
        pattern = [[data[which].shape[1], rows.partitions]]
        pattern.extend([[height * columns.length, rows.outer * rows.count], [width, columns.count]])
        windows = data[which].ap(pattern=pattern + [[columns.length, height], [1, width]])
        op, dst = operator_for(data, which)[0], results[which][0 : rows.partitions, :]
        nisa.tensor_reduce(dst=dst, op=op, data=windows, axis=(3, 4))
    return results


def new_results(data: list[Tensor], each: TilePass) -> list[Tensor]:
    results = []
    for which in range(len(data)):
        results.append(new_result(each, data[which].dtype, operator_for(data, which)[1]))
    return results


def operator_for(data: list[Tensor], which: int) -> tuple[Any, float]:
    """And what it makes of no taps."""
    return (nl.maximum, float("-inf")) if which == len(data) - 1 else (nl.add, 0.0)
