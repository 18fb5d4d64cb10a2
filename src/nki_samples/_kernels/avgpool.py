"""Average pooling over square pools that do not overlap.

As in AWS's pooling tutorial, one reduction over a strided view sums many pools. Here the input has
any size, so it goes through SBUF in tiles, each a span of the outputs along every axis.

A sum of finite values can overflow where their mean does not. So the sources are first divided by
a power of two, which is exact, and the sums are multiplied by what then remains of 1 / area.
"""

from nki_samples._kernels.chip import PARTITIONS, check_data, core_count, itemsize
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._kernels.spans import Span, hbm_view, my_half, narrow, spread
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

TILE_SOURCES = 8192  # in one partition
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
    shrink, rest = scales(pool_size * pool_size, dtype)
    # A pool that is larger than a tile is summed in pieces. Any other is one piece.
    width = min(pool_size, MOST_TERMS)
    height, turn = TILE_SOURCES // width, 0

    for tile in choose_tiles(dst, src, pool_size):
        strips = []
        for top in range(0, pool_size, height):
            rows, pieces = Span(top, min(top + height, pool_size)), []
            for left in range(0, pool_size, width):
                columns, turn = Span(left, min(left + width, pool_size)), turn + 1
                data, pools = load(src, tile, pool_size, rows, columns)
                multiply(data, shrink, turn)
                pieces.append(sum_pools(pools))
            strips.append(total(pieces))
        sums = total(strips)
        means = nl.ndarray(sums.shape, dtype=dtype, buffer=nl.sbuf)
        nisa.tensor_scalar(dst=means, data=sums, op0=nl.multiply, operand0=rest)
        nisa.dma_copy(dst=hbm_view(dst, tile), src=means)
    return out_tensor


def load(
    src: Tensor, tile: list[Span], pool_size: int, rows: Span, columns: Span
) -> tuple[Tensor, Tensor]:
    """These rows and columns of each pool: as loaded, and as (partition, y, x, row, column)."""
    down, along = sources(tile[1], pool_size, rows), sources(tile[2], pool_size, columns)
    height, width = rows.stop - rows.start, columns.stop - columns.start
    if src.shape[2] - (along.stop - along.start) < width and width == pool_size:
        along.stop = src.shape[2]  # With the leftover columns, the rows join into one DMA run.
    view = hbm_view(src, [tile[0], down, along])
    partitions, size, row = view.shape[0], product(view.shape[1:]), along.stop - along.start
    data = nl.ndarray((partitions, size), dtype=src.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=data, src=view)
    pools = [[size, partitions], [height * row, size // (height * row)], [width, row // width]]
    return data, data.ap(pattern=pools + [[row, height], [1, width]])


def sources(pools: Span, pool_size: int, within: Span) -> Span:
    start, stop = pools.start * pool_size + within.start, (pools.stop - 1) * pool_size + within.stop
    return Span(start, stop, pools.partitions, pools.pitch * pool_size)


def multiply(data: Tensor, scale: float, turn: int) -> None:
    """In bfloat16 two engines take turns, since neither alone keeps up with the loads."""
    if scale < 1 and data.dtype == nl.bfloat16 and turn % 2 == 0:
        nisa.tensor_scalar(dst=data, data=data, op0=nl.multiply, operand0=scale)
    elif scale < 1:
        nisa.activation(dst=data, op=nl.copy, data=data, scale=scale)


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
        nisa.tensor_tensor(dst=terms[0], data1=terms[0], data2=term, op=nl.add)
    return terms[0]


def scales(area: int, dtype: str) -> tuple[float, float]:
    """For the sources and for their sums. float16 is summed in float32, where it has room."""
    power = 1.0
    while power < area and dtype != nl.float16:
        power *= 2
    rest = power / area
    # Close above 1, a scale that was rounded up could take the largest float32 to infinity.
    return 1 / power, rest - 2.0**-23 if 1 < rest < 1.28 else rest


def choose_tiles(dst: Tensor, src: Tensor, pool_size: int) -> list[list[Span]]:
    planes, height, width = dst.shape
    axis, seam = seam_between_cores(dst)
    mine = my_half([Span(0, planes), Span(0, height), Span(0, width)], axis, seam)
    room = most_pools(product(dst.shape), width, pool_size)
    tiles = []
    for part in spread([mine], dst, src):
        tiles.extend(cut_into_tiles(part, room))
    return tiles


def seam_between_cores(dst: Tensor) -> tuple[int, int]:
    """An axis and a place near its middle. Two cores must never write parts of one 4-byte word."""
    planes, height, width = dst.shape
    word = 4 // itemsize(dst.dtype)
    if planes > 1:
        # Half of 65 to 255 planes would leave partitions idle, and a few may not halve evenly.
        prefer_rows = 64 < planes < 256 or (planes < 64 and planes % 4 > 0)
        axis = 1 if prefer_rows and height > 2 and height * width % word == 0 else 0
    else:  # Half of a few rows would leave partitions idle too.
        axis = 2 if height == 1 or (height <= PARTITIONS and width % (2 * word) == 0) else 1
    step = 1 if product(dst.shape[axis + 1 :]) % word == 0 else 2
    return axis, (dst.shape[axis] + step) // (2 * step) * step


def cut_into_tiles(part: list[Span], room: int) -> list[list[Span]]:
    """Of at most `room` pools a partition. The last axis is served first, for long DMA runs."""
    tiles = [part]
    for axis in (2, 1, 0):
        span = part[axis]
        trips = ceil_div(span.stop - span.start, room)
        size = ceil_div(span.stop - span.start, trips)
        smaller = []
        for start in range(span.start, span.stop, size):
            for tile in tiles:
                smaller.append(narrow(tile, axis, start, min(start + size, span.stop)))
        tiles, room = smaller, room // size
    return tiles


def most_pools(outputs: int, width: int, pool_size: int) -> int:
    """In one partition of a tile. A small input takes about 14 tiles, so that they overlap."""
    area = pool_size * pool_size
    worthwhile = max(TILE_SOURCES // 8 // area, min(256 // pool_size, width))
    wanted = max(outputs // (14 * PARTITIONS * core_count()), worthwhile)
    return max(min(wanted, TILE_SOURCES // area), 1)
