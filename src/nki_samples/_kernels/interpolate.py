"""Bilinear and trilinear interpolation to twice the size, in overlapping windows.

Two outputs lie between each pair of sources, each 3/4 of the nearer and 1/4 of the farther. A
window writes the outputs between its sources, and shares its last source with the next window.
The first and the last also copy their edge. A tile is some planes and a window of each other axis.

    sources     0       1       2       3
    outputs   0   1   2   3   4   5   6   7
    windows   [     first     ]   [ last  ]
"""

from nki_samples._kernels.chip import PARTITIONS, check_data, core_count, itemsize
from nki_samples._kernels.rules import ceil_div, product, size_problem
from nki_samples._kernels.spans import Span, hbm_view, my_half, narrow, spread
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

TILE_SOURCES = 2048  # in one partition: half of PSUM
LONGEST_ROW = 272  # Longer rows are cut, so that a window has several to the one that it shares.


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


def window_count(length: int, size: int, overlap: int) -> int:
    if length <= size:
        return 1  # The formula below gives a length of 1 no window, and so no output.
    return ceil_div(length - size, size - overlap) + 1


def cut_into_windows(tiles: list[list[Span]], axis: int, size: int) -> list[list[Span]]:
    span, smaller = tiles[0][axis], []
    trips = window_count(span.stop - span.start, size, span.overlap)
    for trip in range(trips):
        step = ceil_div(span.stop - span.start - span.overlap, trips)  # The windows are near equal.
        start = span.start + trip * step
        for tile in tiles:
            smaller.append(narrow(tile, axis, start, min(start + step + span.overlap, span.stop)))
    return smaller


def double(dst: Tensor, src: Tensor, chunk_size: int | None) -> None:
    """A tile is loaded on one trip and has one axis doubled a trip, so the engines overlap."""
    tiles, data, last = choose_tiles(dst, src, chunk_size), [], len(src.shape) - 1
    for trip in range(len(tiles) + last):
        if trip < len(tiles):
            data.append(load(src, tiles[trip]))
        for axis in range(1, last + 1):
            number = trip - axis
            if 0 <= number < len(tiles):
                dtype = dst.dtype if axis == last else nl.float32
                data[number] = double_axis(data[number], tiles[number][axis], dtype)
        if trip >= last:
            store(dst, tiles[trip - last], data[trip - last])


def load(src: Tensor, tile: list[Span]) -> Tensor:
    view, planes = hbm_view(src, tile), tile[0].stop - tile[0].start
    shape = (view.shape[0], planes, product(view.shape[1:]) // planes)
    data = nl.ndarray(shape, dtype=src.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=data, src=view)
    return data


def double_axis(data: Tensor, window: Span, dtype: str) -> Tensor:
    """Takes and gives (partitions, lines, rest), where the axes that are done count as lines."""
    partitions, lines, rest = data.shape
    count = window.stop - window.start
    inner = rest // count
    sources = data.reshape((partitions, lines, count, inner))
    start = int(window.first_edge)  # The outputs between sources lie from `start` to `stop`.
    stop = start + 2 * (count - 1)
    outputs = stop + int(window.last_edge)
    result = nl.ndarray((partitions, lines, outputs, inner), dtype=dtype, buffer=nl.sbuf)
    if window.first_edge:
        nisa.activation(dst=result[:, :, 0], op=nl.copy, data=sources[:, :, 0])
    if window.last_edge:
        nisa.activation(dst=result[:, :, stop], op=nl.copy, data=sources[:, :, count - 1])
    if count > 1:
        step = max(4 * LONGEST_ROW // rest, 1)  # Scalar scales some lines as Vector adds others.
        for line in range(0, lines, step):
            some = min(step, lines - line)
            pattern = [[lines * outputs * inner, partitions], [outputs * inner, some]]
            pattern.extend([[2 * inner, count - 1], [1, inner]])  # every second output
            lower = result.ap(pattern=pattern, offset=(line * outputs + start) * inner)
            upper = result.ap(pattern=pattern, offset=(line * outputs + start + 1) * inner)
            blend(lower, upper, sources[:, line : line + some])
    return result.reshape((partitions, lines * outputs, inner))


def blend(lower: Tensor, upper: Tensor, sources: Tensor) -> None:
    near = nl.ndarray(sources.shape, dtype=nl.float32, buffer=nl.sbuf)
    far = nl.ndarray(sources.shape, dtype=nl.float32, buffer=nl.psum)  # Sums with it are faster.
    nisa.activation(dst=near, op=nl.copy, data=sources, scale=0.75)
    nisa.activation(dst=far, op=nl.copy, data=sources, scale=0.25)
    nisa.tensor_tensor(dst=lower, data1=near[:, :, :-1], data2=far[:, :, 1:], op=nl.add)
    nisa.tensor_tensor(dst=upper, data1=far[:, :, :-1], data2=near[:, :, 1:], op=nl.add)


def store(dst: Tensor, tile: list[Span], result: Tensor) -> None:
    outputs = [tile[0]]
    for window in tile[1:]:
        start = 2 * window.start + 1 - int(window.first_edge)
        stop = 2 * window.stop - 1 + int(window.last_edge)
        outputs.append(Span(start, stop, window.partitions, 2 * window.pitch))
    # One DMA, but in a stack of planes a partition with sources from two of them is left out.
    span, first = outputs[1], 0
    for last in range(result.shape[0] + 1):
        place = (span.start + last * span.pitch) % dst.shape[1]
        if last == result.shape[0] or place + span.stop - span.start > dst.shape[1]:
            if first < last:
                nisa.dma_copy(dst=hbm_view(dst, outputs, first, last), src=result[first:last])
            first = last + 1


def choose_tiles(dst: Tensor, src: Tensor, chunk_size: int | None) -> list[list[Span]]:
    planes, height, tiles = src.shape[0], src.shape[1], []
    whole = [Span(0, planes)]
    for length in src.shape[1:]:
        whole.append(Span(0, length, overlap=1, first_edge=True, last_edge=True))
    parts, first, left = [whole], planes - planes % PARTITIONS, planes % PARTITIONS
    # Low planes that are left over fill the partitions only as one stack. Their edges go apart.
    worth_it = product(dst.shape[2:]) >= max(256, 200 * (left // height))  # It adds DMAs.
    if 1 < left < 100 and 4 <= height < PARTITIONS and worth_it:
        low = narrow(whole, 0, first, planes)
        stack = [Span(first, first + 1), Span(0, left * height, overlap=1)] + whole[2:]
        parts = [stack, narrow(low, 1, 0, 1), narrow(low, 1, height - 1, height)]
        parts.extend([narrow(whole, 0, 0, first)] if first > 0 else [])
    for part in parts:
        # Cores halve the rows, unless half of the planes will do. Rows of outputs share no word.
        count, rows = part[0].stop - part[0].start, part[-2].stop - part[-2].start
        outermost = 0 if count > 1 else 1
        axis = outermost if count % 256 == 0 or count > 512 or rows <= 2 else len(part) - 2
        mine = my_half(part, axis, (part[axis].start + part[axis].stop) // 2)
        for piece in spread([mine], src, dst):  # A stack's windows are pairs of sources.
            tiles.extend(cut_to_fit(piece, src, 2 if part[1].stop > height else chunk_size))
    return tiles


def cut_to_fit(part: list[Span], src: Tensor, chunk_size: int | None) -> list[list[Span]]:
    tiles, last = [part], len(part) - 1
    # A small input still takes about six tiles, so that its transfers and arithmetic overlap.
    room = min(max(product(src.shape) // (6 * PARTITIONS * core_count()), 256 * last), TILE_SOURCES)
    for axis in range(last, 0, -1):
        size = LONGEST_ROW if axis == last else max(room // (last - 1), 2)  # A volume takes half.
        if axis == 1 and chunk_size != None:
            size = min(size, chunk_size)
        tiles = cut_into_windows(tiles, axis, size)
        room = room // (tiles[0][axis].stop - tiles[0][axis].start)
    columns = tiles[0][last]
    if last == 3 and not (columns.first_edge and columns.last_edge):
        room = 1  # Parts of rows from several volumes would need a DMA of five dimensions.
    return cut_into_windows(tiles, 0, max(room, 1))
