"""Bilinear and trilinear interpolation to twice the size, in overlapping windows.

The *step* from one source to the next has two outputs, each 3/4 of the nearer source and 1/4 of the
farther. A window writes the outputs of its steps, and shares its last source with the next window.
The first and the last also copy their edge. A tile is some planes and a window of each other axis.

    sources     0       1       2       3
    outputs   0   1   2   3   4   5   6   7
    windows   [     first     ]   [ last  ]
"""

from nki_samples._kernels.chip import PARTITIONS, check_data, core_count, core_index, itemsize
from nki_samples._kernels.rules import ceil_div, product, size_problem
from nki_samples._kernels.spans import Span, cut, hbm_views, spread
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

TILE_SOURCES = 2048  # at most, in a partition. Scalar fills half of PSUM as Vector reads the other.
LONGEST_ROW = TILE_SOURCES // 6  # so that even a window of two faces has three rows
DMA_SOURCES = 200.0  # One more DMA takes as long as this many more sources in each partition.
MOST_DMAS = 4  # A tile takes several where its partitions differ both in plane and in window.
PLANES_PER_ROW = 32  # With more, two cores halve the planes: half of those still fill partitions.


@nki.jit
def interpolate_bilinear_2x_fwd(src_arr: Tensor, chunk_size: int | None = None) -> Tensor:
    """(N, C, H, W) to (N, C, 2H, 2W). `chunk_size` bounds the source rows in a window."""
    check_arguments(src_arr, 4, chunk_size)
    n, c, h, w = src_arr.shape
    dst_arr = nl.ndarray((n, c, 2 * h, 2 * w), dtype=src_arr.dtype, buffer=nl.shared_hbm)
    double(dst_arr.reshape((n * c, 2 * h, 2 * w)), src_arr.reshape((n * c, h, w)), chunk_size)
    return dst_arr


@nki.jit
def interpolate_trilinear_2x_fwd(src_arr: Tensor, chunk_size: int | None = None) -> Tensor:
    """(N, C, D, H, W) to (N, C, 2D, 2H, 2W). `chunk_size` bounds the source faces in a window."""
    check_arguments(src_arr, 5, chunk_size)
    n, c, d, h, w = src_arr.shape
    dst_arr = nl.ndarray((n, c, 2 * d, 2 * h, 2 * w), dtype=src_arr.dtype, buffer=nl.shared_hbm)
    dst = dst_arr.reshape((n * c, 2 * d, 2 * h, 2 * w))
    double(dst, src_arr.reshape((n * c, d, h, w)), chunk_size)
    return dst_arr


def check_arguments(src: Tensor, rank: int, chunk_size: int | None) -> None:
    if chunk_size != None:
        is_int = isinstance(chunk_size, int)
        assert is_int, f"chunk_size must be a Python int, as int() gives, got {chunk_size}"
        assert chunk_size >= 2, f"chunk_size must be >= 2, got {chunk_size}"
    check_data("src_arr", src, rank)
    problem = size_problem("result", src.shape + (2 ** (rank - 2),), itemsize(src.dtype))
    assert problem == "", f"src_arr must give a result smaller than 4 GiB, got shape {src.shape}"


def window_count(length: int, size: int) -> int:
    if length <= size:
        return 1  # The formula below gives a length of 1 no window, and so no output.
    return ceil_div(length - size, size - 1) + 1


def outputs_of(window: Span) -> Span:
    start = 2 * window.start + 1 - int(window.first_edge)
    count = int(window.first_edge) + 2 * window.steps + int(window.last_edge)
    return Span(start, count, window.copies, 2 * window.pitch)


def double(dst: Tensor, src: Tensor, chunk_size: int | None) -> None:
    """Each trip takes several tiles one stage further, so that DMA and both engines overlap."""
    tiles, axes = choose_tiles(dst, src, chunk_size), len(src.shape) - 1
    data = []  # of each tile, as far as it has come
    for tile in tiles:
        data.append(room_for_sources(tile, src.dtype))
    for trip in range(-MOST_DMAS, len(tiles) + axes):
        for dma in range(MOST_DMAS - 1, -1, -1):  # Two into one tile would wait for each other.
            if 0 <= trip + dma < len(tiles):
                load(data[trip + dma], src, tiles[trip + dma], dma)
        for axis in range(1, axes + 1):
            i = trip - axis
            if 0 <= i < len(tiles):
                if axis == 1:  # Divide by 4 for every axis at the start: then no sum overflows.
                    scaled = room_for_sources(tiles[i], nl.float32)
                    nisa.activation(dst=scaled, op=nl.copy, data=data[i], scale=0.25**axes)
                    data[i] = scaled
                dtype = dst.dtype if axis == axes else nl.float32
                data[i] = double_axis(data[i], tiles[i][axis], dtype)
        if trip >= axes:
            store(dst, tiles[trip - axes], data[trip - axes])


def room_for_sources(tile: list[Span], dtype: str) -> Tensor:
    partitions, sources = tile[0].copies, 1
    for window in tile[1:]:
        partitions, sources = partitions * window.copies, sources * (window.steps + 1)
    return nl.ndarray((partitions, tile[0].steps, sources), dtype=dtype, buffer=nl.sbuf)


def load(data: Tensor, src: Tensor, tile: list[Span], dma: int) -> None:
    views = hbm_views(src, tile, overlap=1)
    share = views[0].shape[0]
    if dma < len(views):
        nisa.dma_copy(dst=data[dma * share : (dma + 1) * share], src=views[dma])


def double_axis(data: Tensor, window: Span, dtype: str) -> Tensor:
    """Weighs by 3 and 1. Tiles are (partitions, lines, rest), with the finished axes as lines."""
    partitions, lines, rest = data.shape
    inner, outputs = rest // (window.steps + 1), outputs_of(window).steps
    sources = data.reshape((partitions, lines, window.steps + 1, inner))
    result = nl.ndarray((partitions, lines, outputs, inner), dtype=dtype, buffer=nl.sbuf)
    if window.first_edge:
        nisa.activation(dst=result[:, :, :1], op=nl.copy, data=sources[:, :, :1], scale=4.0)
    if window.last_edge:
        nisa.activation(dst=result[:, :, -1:], op=nl.copy, data=sources[:, :, -1:], scale=4.0)
    if window.steps > 0:
        for line in range(0, lines, TILE_SOURCES // rest):
            once = sources[:, line : min(line + TILE_SOURCES // rest, lines)]
            thrice = nl.ndarray(once.shape, dtype=nl.float32, buffer=nl.psum)  # which adds faster
            nisa.activation(dst=thrice, op=nl.copy, data=once, scale=3.0)
            pattern = [[lines * outputs * inner, partitions], [outputs * inner, once.shape[1]]]
            pattern.extend([[2 * inner, window.steps], [1, inner]])  # every second output
            offset = (line * outputs + int(window.first_edge)) * inner
            lower = result.ap(pattern=pattern, offset=offset)
            upper = result.ap(pattern=pattern, offset=offset + inner)
            nisa.tensor_tensor(dst=lower, data1=thrice[:, :, :-1], data2=once[:, :, 1:], op=nl.add)
            nisa.tensor_tensor(dst=upper, data1=once[:, :, :-1], data2=thrice[:, :, 1:], op=nl.add)
    return result.reshape((partitions, lines * outputs, inner))


def store(dst: Tensor, tile: list[Span], result: Tensor) -> None:
    outputs = [tile[0]]
    for window in tile[1:]:
        outputs.append(outputs_of(window))
    views = hbm_views(dst, outputs)
    share = views[0].shape[0]
    for dma in range(len(views)):
        nisa.dma_copy(dst=views[dma], src=result[dma * share : (dma + 1) * share])


def choose_tiles(dst: Tensor, src: Tensor, chunk_size: int | None) -> list[list[Span]]:
    whole, tiles = [Span(0, src.shape[0])], []
    for length in src.shape[1:]:
        whole.append(Span(0, length - 1, first_edge=True, last_edge=True))
    axis = 1 if src.shape[1] >= src.shape[-2] else 2  # Cores halve faces or rows, never columns.
    if src.shape[0] > PLANES_PER_ROW * (src.shape[axis] - 2):
        axis = 0
    halves = cut([whole], axis, min(core_count(), whole[axis].steps))
    work = product(src.shape) // (PARTITIONS * core_count()) + DMA_SOURCES
    for part in spread(halves[core_index() % len(halves)], src, dst, MOST_DMAS):
        # Small tiles start and finish sooner, but large ones take fewer DMAs. The root balances.
        dmas = min(part[0].copies, max(part[1].copies, part[2].copies))
        room = min(int((work * DMA_SOURCES * dmas) ** 0.5), TILE_SOURCES)
        tiles.extend(cut_into_windows(part, room, chunk_size))
    return tiles


def cut_into_windows(part: list[Span], room: int, chunk_size: int | None) -> list[list[Span]]:
    tiles, last = [part], len(part) - 1
    for axis in range(last, 0, -1):  # A volume grows twice as much, so its windows get half.
        size = LONGEST_ROW if axis == last else max(room // (last - 1), 2)
        if axis == 1 and chunk_size != None:
            size = min(size, chunk_size)
        tiles = cut(tiles, axis, window_count(part[axis].steps + 1, size))
        room = room // (tiles[0][axis].steps + 1)
    columns = tiles[0][last]
    if not (columns.first_edge and columns.last_edge):
        room = 1  # Parts of rows from several volumes would need a DMA of five dimensions.
    return cut(tiles, 0, ceil_div(part[0].steps, max(room, 1)))
