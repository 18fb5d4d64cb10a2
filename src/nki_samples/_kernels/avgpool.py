"""Average pooling over square pools that do not overlap.

As in AWS's pooling tutorial, one reduction over a strided view sums all the pools of a tile.
"""

from nki_samples._kernels.chip import check_data, core_count, core_index, itemsize
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._kernels.spans import DMA_ELEMENTS, SHORTEST_RUN, Span, cut, hbm_views, spread
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

MOST_SOURCES = 8192  # of one load, in a partition
FEWEST_BYTES = 4096  # A smaller load would end before the next could be issued.
FEWEST_LOADS = 12  # so that little is left to do after the last
MOST_TERMS = 256  # A longer float32 sum of equal terms would drift.


@nki.jit
def tensor_avgpool_kernel(in_tensor: Tensor, pool_size: int) -> Tensor:
    """(C, H, W) to (C, H // pool_size, W // pool_size), as `F.avg_pool2d(x, pool_size)`."""
    is_int = isinstance(pool_size, int)
    assert is_int, f"pool_size must be a Python int, as int() gives, got {pool_size}"
    assert pool_size >= 1, f"pool_size must be >= 1, got {pool_size}"
    check_data("in_tensor", in_tensor, 3)
    c, h, w = in_tensor.shape
    assert pool_size <= min(h, w), f"pool_size must fit the {h} x {w} image, got {pool_size}"
    dtype = in_tensor.dtype
    out_tensor = nl.ndarray((c, h // pool_size, w // pool_size), dtype=dtype, buffer=nl.shared_hbm)

    if h % pool_size == 0:  # No row is left over, so the channels are one tall image.
        c, h = 1, c * h
    src, dst = in_tensor.reshape((c, h, w)), out_tensor.reshape((c, h // pool_size, w // pool_size))
    for part in spread(my_half(dst, src, pool_size), dst, src, most_dmas=1):
        wanted = pools_in(part) * pool_size * pool_size // FEWEST_LOADS
        if dst.shape[2] * itemsize(dtype) == 2:  # Lone 16-bit outputs are slow to store: take four.
            wanted = max(wanted, 4 * min(pool_size * pool_size, MOST_SOURCES))
        room = min(max(wanted, FEWEST_BYTES // itemsize(dtype)), MOST_SOURCES)
        for tile in cut_into_tiles(part, room, pool_size):
            nisa.dma_copy(dst=hbm_views(dst, tile)[0], src=average(src, tile, pool_size, room))
    return out_tensor


def average(src: Tensor, tile: list[Span], pool_size: int, room: int) -> Tensor:
    """A tile with more sources than `room` goes in pieces: some rows and columns of each pool."""
    width = min(pool_size, MOST_TERMS)
    height, down = room // (pools_in(tile) * width), []
    for top in range(0, pool_size, height):
        rows, across = Span(top, min(height, pool_size - top)), []
        for left in range(0, pool_size, width):
            columns = Span(left, min(width, pool_size - left))
            across.append(sum_pools(load(src, tile, pool_size, rows, columns)))
        down.append(total(across))
    sums = total(down)
    means = nl.ndarray(sums.shape, dtype=src.dtype, buffer=nl.sbuf)
    nisa.activation(dst=means, op=nl.copy, data=sums, scale=1.0 / (pool_size * pool_size))
    return means


def load(src: Tensor, tile: list[Span], side: int, rows: Span, columns: Span) -> Tensor:
    """These rows and columns of each pool, as (partition, y, x, row, column)."""
    down, along = sources(tile[1], side, rows), sources(tile[2], side, columns)
    height, width = rows.steps, columns.steps
    if src.shape[2] - along.steps < width and width == side:
        along.steps = src.shape[2]  # With the leftover columns, the rows join into one DMA run.
    view = hbm_views(src, [tile[0], down, along])[0]
    partitions, size, row = view.shape[0], product(view.shape[1:]), along.steps
    data = nl.ndarray((partitions, size), dtype=src.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=data, src=view)
    pools = [[size, partitions], [height * row, size // (height * row)], [width, row // width]]
    return data.ap(pattern=pools + [[row, height], [1, width]])


def sources(pools: Span, side: int, within: Span) -> Span:
    count = (pools.steps - 1) * side + within.steps
    return Span(pools.start * side + within.start, count, pools.copies, pools.pitch * side)


def sum_pools(pools: Tensor) -> Tensor:
    # From and to bfloat16 a reduction is twice as fast, and only the finished sum is rounded.
    dtype = nl.bfloat16 if pools.dtype == nl.bfloat16 else nl.float32
    axes = [3, 4]
    if product(pools.shape[3:]) > MOST_TERMS:  # Then sum along the rows first.
        rows = nl.ndarray(pools.shape[:4], dtype=dtype, buffer=nl.sbuf)
        nisa.tensor_reduce(dst=rows, op=nl.add, data=pools, axis=(4,))
        pools, axes, dtype = rows, [3], nl.float32
    sums = nl.ndarray(pools.shape[:3], dtype=dtype, buffer=nl.sbuf)
    nisa.tensor_reduce(dst=sums, op=nl.add, data=pools, axis=tuple(axes))
    return sums


def total(terms: list[Tensor]) -> Tensor:
    for term in terms[1:]:
        sums = nl.ndarray(term.shape, dtype=nl.float32, buffer=nl.sbuf)
        nisa.tensor_tensor(dst=sums, data1=terms[0], data2=term, op=nl.add)
        terms[0] = sums
    return terms[0]


def pools_in(part: list[Span]) -> int:
    return part[0].steps * part[1].steps * part[2].steps


def cut_into_tiles(part: list[Span], room: int, side: int) -> list[list[Span]]:
    """For long DMA runs, pools lie side by side while four whole rows of each would fit."""
    tiles, most = [part], room // (side * min(side, 4)) if side <= MOST_TERMS else 1
    for axis in (2, 1, 0):
        tiles = cut(tiles, axis, ceil_div(part[axis].steps, max(most, 1)))
        room = room // tiles[0][axis].steps
        most = room // (side * side)
    return tiles


def my_half(dst: Tensor, src: Tensor, pool_size: int) -> list[Span]:
    """Two cores halve whichever axis leaves a partition the least to do."""
    whole = [Span(0, dst.shape[0]), Span(0, dst.shape[1]), Span(0, dst.shape[2])]
    mine, least = whole, 0.0  # With no seam both cores take all, since each must store something.
    for axis in range(3):
        length, seam = dst.shape[axis], find_seam(dst, axis)
        if core_count() > 1 and seam > 0:
            time = 0.0
            for part in spread(cut([whole], axis, 2)[0], dst, src, most_dmas=1):
                time += pools_in(part) * pool_size * pool_size + DMA_ELEMENTS
            time *= 1 + SHORTEST_RUN / product(src.shape[axis:]) / 2  # Halves have shorter runs.
            if least == 0.0 or time < least:
                mine, least = list(whole), time
                mine[axis] = Span(0, seam) if core_index() == 0 else Span(seam, length - seam)
    return mine


def find_seam(dst: Tensor, axis: int) -> int:
    """Near the middle of an axis, or 0 if two cores would write parts of one 4-byte word there."""
    length = dst.shape[axis]
    if itemsize(dst.dtype) == 4 or product(dst.shape[axis + 1 :]) % 2 == 0:
        return length // 2
    if length % 2 == 1 and product(dst.shape[:axis]) > 1:
        return 0  # They would also meet where one run through the axis ends and the next begins.
    return (length + 1) // 4 * 2
