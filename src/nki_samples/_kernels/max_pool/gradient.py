"""The gradient of max pooling, which goes back through the same passes, transposed.

Each gradient has an *offset*, which says where in its window the maximum lay. Each source of the
pooling holds a range of those, and its weight is one more than the first. It takes the gradient if
the offset lies in that range, and passes on what is left of the offset. Gradients that meet at a
source have the same one, since they all chose that source's own maximum. A source that none chose
has an offset outside its window. Gradients are selected and never multiplied, as zero times
infinity is NaN.
"""

from nki_samples._kernels.max_pool.indices import select
from nki_samples._kernels.max_pool.values import BY_TAP
from nki_samples._kernels.passes import NO_TABLE, TilePass, load_work, own_work, pipeline
from nki_samples._kernels.pieces import (
    Piece,
    at_outputs,
    at_sources,
    at_weights,
    new_result,
    pieces_of,
    reduce_taps,
)
from nki_samples._kernels.regions import load, load_table, own_tiles, store
from nki_samples._kernels.rules import product
from nki_samples._kernels.shorthands import multiply_add, psum_tile, sbuf_tile, with_tile
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

# Offsets below this are divided exactly, by a multiplication in float32.
LONGEST_OFFSET = 1 << 22


@nki.jit
def window_offsets_kernel(
    winners: Tensor,
    indices: Tensor,
    origins0: Tensor,
    origins1: Tensor,
    origins2: Tensor,
    regions: tuple,
    pitches: tuple,
    weights: tuple,
    reweighs: bool,
    large: bool,
) -> Tensor:
    """Offsets from the `winners` of (planes, ..., channels), and each axis's column of origins.

    A step along each axis adds its pitch to an index, and its weight to an offset. They are the
    same unless it `reweighs`. Only GpSimd subtracts the indices of a `large` plane exactly.
    """
    dst = nl.ndarray(winners.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    columns, last = [origins0, origins1, origins2], len(winners.shape) - 2
    engine = nisa.engine.unknown if large else nisa.engine.vector
    for tile in own_tiles(regions, indices):
        loaded, live = load(winners, tile.group, tile.starts, tile.counts), tile.group.partitions
        result, rest, digits = sbuf_tile(loaded.shape, nl.float32), loaded[0:live, :], []
        left = nl.ndarray(rest.shape, dtype=nl.int32, buffer=nl.sbuf if large else nl.psum)
        for axis in range(1, last + 1):
            count, inner = tile.counts[axis], product(tile.counts[axis + 1 :])
            pattern = [[count, live], [0, product(tile.counts[:axis])], [1, count], [0, inner]]
            origins = load_table(columns[axis - 1], tile, axis).ap(pattern=pattern)
            nisa.tensor_tensor(dst=left, data1=rest, data2=origins, op=nl.subtract, engine=engine)
            rest = left
            if reweighs and axis < last:
                digits.append(quotient(left, pitches[axis], nl.int32))
                multiply_add(left, digits[axis - 1], float(-pitches[axis]), left)
        total = result[0:live, :]
        nisa.activation(dst=total, op=nl.copy, data=left, scale=float(weights[last]))
        for number in range(len(digits)):
            multiply_add(total, digits[number], float(weights[number + 1]), total)
        store(dst, tile, result)
    return dst


def quotient(offsets: Tensor, divisor: int, dtype: str) -> Tensor:
    """Rounded down, by a cast that rounds to the nearest and saturates."""
    result, scale = sbuf_tile(offsets.shape, dtype), 1.0 / divisor
    nisa.activation(dst=result, op=nl.copy, data=offsets, scale=scale, bias=0.5 * scale - 0.5)
    return result


@nki.jit
def max_pool_gradient_kernel(
    grad: Tensor,
    offsets: Tensor,
    indices: Tensor,
    table0: Tensor,
    table1: Tensor,
    table2: Tensor,
    shape: tuple,
    dtype: str,
    plan: tuple,
    last: bool,
) -> tuple:
    """The gradients, and their offsets unless this is the `last` launch.

    A table has the first offset that each tap holds, in the place of its weight.
    """
    results = [nl.ndarray(shape, dtype=dtype, buffer=nl.shared_hbm)]
    if not last:
        results.append(nl.ndarray(shape, dtype=nl.float32, buffer=nl.shared_hbm))
    works = own_work(grad, indices, plan, eases=False)
    for step in pipeline(works):
        for entry in step:
            number, stage = entry
            work = works[number]
            if stage == 0:
                load_work(work, [grad, offsets], [table0, table1, table2])
            elif stage < len(work.passes):  # Sums stay in float32, to be rounded once.
                work.data = route(work.data, work.passes[stage - 1], nl.float32, True)
            else:
                made = route(work.data, work.passes[stage - 1], dtype, not last)
                for which in range(len(results)):
                    store(results[which], work.tile, made[which])
    return tuple(results)


def route(data: list[Tensor], each: TilePass, dtype: str, goes_on: bool) -> list[Tensor]:
    """From gradients and offsets to their sums and, if it `goes_on`, what is left of those."""
    results = [new_result(each, dtype, 0.0)]
    if goes_on:
        results.append(new_result(each, nl.float32, -1.0))
    for piece in pieces_of(each):
        outputs = []
        for result in results:
            outputs.append(at_outputs(piece, result))
        if each.form == BY_TAP:
            route_taps(piece, data[0], data[1], outputs)
        else:
            route_windows(piece, data[0], data[1], outputs)
    return results


def route_taps(piece: Piece, grad: Tensor, offsets: Tensor, outputs: list[Tensor]) -> None:
    """A tap holds `width` offsets. Where those of two overlap, the last holds more: `cover`."""
    width, last, cover = piece.of.options
    taps, shape, goes_on = piece.run.span, outputs[0].shape, len(outputs) > 1
    total = outputs[0] if taps == 1 else psum_tile(shape)  # which doubles the speed of additions
    # In the last pass of all a tap holds one offset, so any rest but zero is a miss.
    rests, rest_dtype = [], nl.float32 if goes_on else nl.int16
    for tap in range(taps):
        is_last, own, held = tap == taps - 1, at_sources(piece, offsets, tap), width
        rests.append(outputs[1] if goes_on and is_last else sbuf_tile(shape, rest_dtype))
        if piece.of.table != NO_TABLE:
            firsts = at_weights(piece, tap)
            nisa.tensor_tensor(dst=rests[tap], data1=own, data2=firsts, op=nl.subtract)
        else:
            first = int(piece.run.weights[min(tap, len(piece.run.weights) - 1)]) - 1
            nisa.activation(dst=rests[tap], op=nl.copy, data=own, bias=float(-first))
            held = cover if first == last else width
        misses = quotient(rests[tap], held, nl.int16) if goes_on else rests[tap]
        chosen = total if tap == 0 else sbuf_tile(shape, nl.float32)
        select(chosen, at_sources(piece, grad, tap), misses, 0.0)
        if tap > 0:
            if goes_on:
                missed = misses.view(nl.uint16)
                nisa.tensor_copy_predicated(dst=rests[tap], src=rests[tap - 1], predicate=missed)
            dst = outputs[0] if is_last else total
            nisa.tensor_tensor(dst=dst, data1=chosen, data2=total, op=nl.add)


def route_windows(piece: Piece, grad: Tensor, offsets: Tensor, outputs: list[Tensor]) -> None:
    """For an axis that the pooling enlarged, so that many windows hold each source."""
    taps = piece.run.span
    firsts = at_weights(piece, 0, taps)
    rests = with_tile(at_sources(piece, offsets, 0, taps), nl.subtract, firsts, nl.float32)
    misses = quotient(rests, piece.of.options[0], nl.int16)
    chosen = sbuf_tile(rests.shape, nl.float32)
    select(chosen, at_sources(piece, grad, 0, taps), misses, 0.0)
    reduce_taps(outputs[0], nl.add, chosen)
    if len(outputs) > 1:
        select(chosen, rests, misses, -1.0)
        reduce_taps(outputs[1], nl.maximum, chosen)
