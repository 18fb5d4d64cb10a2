"""The maximum of each window and its index: the first of equal maxima, or else the last NaN.

Each value brings its index along from pass to pass. The Vector engine rounds integers beyond 24
bits, so in a larger plane indices are moved and compared as the float32 that has their bits.
"""

from nki_samples._kernels.max_pool.values import BY_TAP, mark_maxima, pool
from nki_samples._kernels.passes import TilePass, TileWork, has_gaps, load_work, own_work, pipeline
from nki_samples._kernels.pieces import (
    at_outputs,
    at_sources,
    new_result,
    pieces_of,
    reduce_taps,
    windows_of,
)
from nki_samples._kernels.regions import SOURCES, Group, fetch, in_hbm, room_for, store
from nki_samples._kernels.rules import product
from nki_samples._kernels.shorthands import (
    halves,
    nan_marks,
    sbuf_tile,
    with_both,
    with_scalar,
    with_tile,
)
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

EXACT_INTEGERS = 1 << 24
# A step of `iota` is known to hold this much.
LONGEST_STEP = 32767
NO_KEY = 2.0**127


@nki.jit
def max_pool_with_indices_kernel(
    src: Tensor,
    places: Tensor,
    indices: Tensor,
    table0: Tensor,
    table1: Tensor,
    table2: Tensor,
    shape: tuple,
    dtype: str,
    plan: tuple,
    shifts: Tensor,
    pitches: tuple,
    area: int,
) -> tuple[Tensor, Tensor]:
    """`places` has the index of each source, or is 0 if that grows by `pitches` along the axes.

    Then `shifts`, unless 0, has a column for each group, of what each partition must add to the
    indices of the first. A window without sources gets an index of `area` or more.
    """
    dst = nl.ndarray(shape, dtype=dtype, buffer=nl.shared_hbm)
    winners = nl.ndarray(shape, dtype=nl.int32, buffer=nl.shared_hbm)
    carrier = nl.float32 if area > EXACT_INTEGERS else nl.int32
    columns = shifts if isinstance(shifts, int) else fetch(shifts)
    works = own_work(src, indices, plan, eases=True)
    for step in pipeline(works):
        for entry in step:
            number, stage = entry
            work = works[number]
            if stage == 0:
                load_work(work, [src], [table0, table1, table2])
                if isinstance(places, int):
                    work.data.append(counted(work, pitches, carrier))
                else:
                    work.data.append(loaded(work, places, carrier))
            else:
                each, values, found = work.passes[stage - 1], work.data[0], work.data[1]
                if each.form == BY_TAP:
                    work.data = compare_taps(values, found, each, area)
                else:
                    work.data = search_windows(values, found, each, area)
            if stage == len(work.passes):
                found = work.data[1].view(nl.int32)
                if not isinstance(columns, int):
                    shift(found, columns, work.tile.group)
                store(dst, work.tile, work.data[0])
                store(winners, work.tile, found)
    return dst, winners


def counted(work: TileWork, pitches: tuple, carrier: str) -> Tensor:
    """The index of each source, as it is in the first block."""
    counts = work.counts
    found = sbuf_tile((work.tile.group.partitions, product(counts)), carrier)
    inner = max(len(counts) - 4, 0)  # the first axis that one instruction covers
    for axis in range(len(counts)):
        if pitches[axis] > LONGEST_STEP and counts[axis] > 1:
            inner = axis + 1
    pattern, offset = [], 0
    for axis in range(len(counts)):
        offset += work.starts[axis] * pitches[axis]
        if axis >= inner:
            pattern.append([min(pitches[axis], LONGEST_STEP), counts[axis]])
    lines = product(counts[:inner])
    size = found.shape[1] // lines
    for line in range(lines):
        rest, beyond = line, 0
        for axis in range(inner - 1, -1, -1):
            rest, at = divmod(rest, counts[axis])
            beyond += at * pitches[axis]
        dst = found.view(nl.int32)[:, line * size : (line + 1) * size]
        nisa.iota(dst=dst, pattern=pattern if size > 1 else [[0, 1]], offset=offset + beyond)
    return found


def loaded(work: TileWork, places: Tensor, carrier: str) -> Tensor:
    """The index of each source. The tile is of `carrier`, as NKI 0.3 gives a view no `ap`."""
    group = work.tile.group
    view = in_hbm(places, group, group.addresses[SOURCES], SOURCES, work.starts, work.counts)
    partitions, size = view.shape[0], product(work.counts)
    found = room_for(partitions, size, carrier)
    nisa.dma_copy(dst=found.ap(pattern=[[size, partitions], [1, size]], dtype=nl.int32), src=view)
    return found


def shift(found: Tensor, columns: Tensor, group: Group) -> None:
    live, size = group.partitions, found.shape[1]
    own = found[0:live, :]
    if columns.dtype == nl.int32:  # GpSimd adds these, slowly but exactly.
        column = columns.ap(pattern=[[columns.shape[1], live], [0, size]], offset=group.number)
        nisa.tensor_tensor(dst=own, data1=own, data2=column, op=nl.add)
    else:
        column = columns[0:live, group.number : group.number + 1]
        nisa.tensor_scalar(dst=own, data=own, op0=nl.add, operand0=column)


def compare_taps(values: Tensor, found: Tensor, each: TilePass, area: int) -> list[Tensor]:
    """A later tap wins if it is greater or a NaN, so its index must be the later one too."""
    maxima, winners = new_result(each, values.dtype, float("-inf")), new_winners(each, found, area)
    pieces = pieces_of(each)
    for piece in pieces:
        for pair in ((maxima, values), (winners, found)):
            dst, src = at_outputs(piece, pair[0]), at_sources(piece, pair[1], 0)
            nisa.tensor_copy(dst=dst, src=src, engine=nisa.engine.gpsimd)

    marks = nan_marks(values[0 : each.partitions, :])
    for piece in pieces:
        best, winner = at_outputs(piece, maxima), at_outputs(piece, winners)
        for tap in range(1, piece.run.span):
            # A word of two flags, which is not zero if either is: greater, and zero times the mark.
            flags = sbuf_tile((each.partitions, product(piece.shape[1:])), nl.uint32)
            greater, is_nan = halves(flags, 0, 2, nl.bfloat16), halves(flags, 1, 2, nl.bfloat16)
            candidates, wins = at_sources(piece, values, tap), flags.reshape(best.shape)
            nisa.activation(dst=is_nan, op=nl.copy, data=at_sources(piece, marks, tap), scale=0.0)
            nisa.tensor_tensor(dst=greater, data1=candidates, data2=best, op=nl.greater)
            nisa.tensor_copy_predicated(dst=best, src=candidates, predicate=wins)
            nisa.tensor_copy_predicated(
                dst=winner, src=at_sources(piece, found, tap), predicate=wins
            )
    return [maxima, winners]


def search_windows(values: Tensor, found: Tensor, each: TilePass, area: int) -> list[Tensor]:
    """The least key wins among taps that are not below the maximum, in whatever order they lie.

    A number's key is its index, and a NaN's is the negative of that.
    """
    live = each.partitions
    marks = nan_marks(values[0:live, :])
    sums, maxima = pool([marks, values], each)
    half_signs = with_scalar(marks, nl.greater, -1.0, nl.bfloat16, nl.subtract, 0.5)
    keys = with_both(half_signs, nl.multiply, 2.0, nl.multiply, found[0:live, :])
    winners = new_winners(each, found, area)
    for piece in pieces_of(each):
        taps = piece.run.span
        windows, best = at_sources(piece, values, 0, taps), at_outputs(piece, maxima, taps)
        below = with_tile(windows, nl.less, best, nl.bfloat16)
        left = sbuf_tile(below.shape, nl.float32)
        select(left, windows_of(piece, keys, 0, taps, NO_KEY), below, NO_KEY)
        reduce_taps(at_outputs(piece, winners), nl.minimum, left)
    nisa.tensor_scalar(dst=winners[0:live, :], data=winners[0:live, :], op0=nl.abs, operand0=0)
    mark_maxima(maxima, sums, live)
    return [maxima, winners]


def new_winners(each: TilePass, like: Tensor, area: int) -> Tensor:
    size = each.outer * each.count * each.inner
    winners = room_for(each.partitions, size, like.dtype)
    if has_gaps(each):  # A constant of `memset` might pass through float32.
        live = winners.view(nl.int32)[0 : each.partitions, :]
        nisa.iota(dst=live, pattern=[[0, size]], offset=area)
    return winners


def select(dst: Tensor, data: Tensor, misses: Tensor, fill: float) -> None:
    """`data`, but `fill` where `misses` is not zero. The quicker way takes two free dimensions."""
    flags = misses.view(nl.uint16)
    if len(dst.shape) <= 3:
        nisa.select_reduce(dst=dst, predicate=flags, on_true=data, on_false=fill, reverse_pred=True)
    else:
        fills = sbuf_tile(dst.shape, dst.dtype)
        nisa.memset(dst=fills, value=fill, engine=nisa.engine.gpsimd)
        nisa.tensor_copy(dst=dst, src=data, engine=nisa.engine.vector)
        nisa.tensor_copy_predicated(dst=dst, src=fills, predicate=flags)
