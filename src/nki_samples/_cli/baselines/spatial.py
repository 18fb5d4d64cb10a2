"""The methods of aws-neuron/nki-samples, in today's NKI. Two cores take tiles in turn."""

from nki_samples._kernels.chip import PARTITIONS, core_count, core_index, itemsize
from nki_samples._kernels.intervals import intervals
from nki_samples._kernels.versions import is_trn2
from nki_samples._operators.costs import SBUF_BYTES
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

WINDOW_ROWS = 10
WINDOW_FACES = 4
POOL_TILE_BYTES = 32768

# Outputs that share weights: where they lie among the window's, and each tap's sources and weight.
Stretch = tuple[slice, list[tuple[slice, float]]]
# Along one axis: the sources, the outputs, and their stretches.
Window = tuple[slice, slice, list[Stretch]]


@nki.jit
def interpolate_2x(src: Tensor) -> Tensor:
    """Bilinear or trilinear: one plane a partition, each output a direct sum of its taps.

    A window has 10 rows, or fewer where SBUF cannot hold them, of 4 faces.
    """
    shape = [src.shape[0], src.shape[1]]
    for length in src.shape[2:]:
        shape.append(2 * length)
    dst = nl.ndarray(tuple(shape), dtype=src.dtype, buffer=nl.shared_hbm)

    planes, height, width = src.shape[0] * src.shape[1], src.shape[-2], src.shape[-1]
    depth, dst_depth = 1, 1
    only = slice(0, 1)
    face_windows: list = [(only, only, [(only, [(only, 1.0)])])]
    if len(src.shape) == 5:
        depth, dst_depth = src.shape[2], shape[2]
        face_windows = _windows(depth, WINDOW_FACES)
    faces = min(depth, WINDOW_FACES)
    row_bytes = faces * width * ((1 + 4 * dst_depth // depth) * itemsize(src.dtype) + 4)
    rows = min(WINDOW_ROWS, SBUF_BYTES["trn2" if is_trn2() else "trn1"] // row_bytes)
    assert rows >= 2, f"src must have rows short enough for two to fit in SBUF, got {width}"
    row_windows = _windows(height, rows)

    src_planes = src.reshape((planes, depth, height, width))
    dst_planes = dst.reshape((planes, dst_depth, 2 * height, 2 * width))
    batches, windows = intervals(0, planes, PARTITIONS), len(face_windows) * len(row_windows)
    for turn in range(core_index(), len(batches) * windows, core_count()):
        batch = batches[turn // windows]
        face, row = divmod(turn % windows, len(row_windows))
        some = slice(batch.start, batch.stop)
        _double_window(dst_planes[some], src_planes[some], face_windows[face], row_windows[row])
    return dst


def _windows(length: int, size: int) -> list[Window]:
    """Windows of `size` sources, each of which starts on the last source of the one before."""
    windows = []
    for start in range(0, max(length - 1, 1), size - 1):
        count = min(size, length - start)
        # Two outputs lie between each pair of sources, and one beyond each end of the axis.
        first = 1 if start == 0 else 0
        stop = first + 2 * (count - 1)
        stretches = []
        if count > 1:
            before, after = slice(0, count - 1), slice(1, count)
            stretches.append((slice(first, stop, 2), [(before, 0.75), (after, 0.25)]))
            stretches.append((slice(first + 1, stop, 2), [(before, 0.25), (after, 0.75)]))
        if start == 0:
            stretches.append((slice(0, 1), [(slice(0, 1), 1.0)]))
        if start + count == length:
            stretches.append((slice(stop, stop + 1), [(slice(count - 1, count), 1.0)]))
            stop += 1
        origin = 2 * start + 1 - first
        windows.append((slice(start, start + count), slice(origin, origin + stop), stretches))
    return windows


def _double_window(dst: Tensor, src: Tensor, face_window: Window, row_window: Window) -> None:
    src_faces, dst_faces, faces = face_window
    src_rows, dst_rows, rows = row_window
    _, _, columns = _windows(src.shape[3], src.shape[3] + 1)[0]
    sources, outputs = src[:, src_faces, src_rows, :], dst[:, dst_faces, dst_rows, :]
    tile = nl.ndarray(sources.shape, dtype=src.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=sources)
    result = nl.ndarray(outputs.shape, dtype=src.dtype, buffer=nl.sbuf)
    for face in faces:
        for row in rows:
            for column in columns:
                _sum_taps(result[:, face[0], row[0], column[0]], tile, face, row, column)
    nisa.dma_copy(dst=outputs, src=result)


def _sum_taps(dst: Tensor, tile: Tensor, face: Stretch, row: Stretch, column: Stretch) -> None:
    taps = []
    for d in face[1]:
        for h in row[1]:
            for w in column[1]:
                taps.append((tile[:, d[0], h[0], w[0]], d[1] * h[1] * w[1]))
    total = nl.ndarray(dst.shape, dtype=nl.float32, buffer=nl.sbuf)
    for index in range(len(taps)):
        sources, weight = taps[index]
        target = dst if index == len(taps) - 1 else total
        if index == 0:
            nisa.activation(dst=target, op=nl.copy, data=sources, scale=weight)
        else:
            nisa.scalar_tensor_tensor(
                target, data=sources, op0=nl.multiply, operand0=weight, op1=nl.add, operand1=total
            )


@nki.jit
def average_pool(src: Tensor, size: int) -> Tensor:
    """One channel a partition, and one reduce for each tile of whole rows."""
    channels, height, width = src.shape
    dst_height, dst_width = height // size, width // size
    dst = nl.ndarray((channels, dst_height, dst_width), dtype=src.dtype, buffer=nl.shared_hbm)
    step = max(1, POOL_TILE_BYTES // (size * width * itemsize(src.dtype)))
    batches, windows = intervals(0, channels, PARTITIONS), intervals(0, dst_height, step)
    for turn in range(core_index(), len(batches) * len(windows), core_count()):
        batch, rows = batches[turn // len(windows)], windows[turn % len(windows)]
        outputs = dst[batch.start : batch.stop, rows.start : rows.stop, :]
        sources = src[batch.start : batch.stop, rows.start * size : rows.stop * size, :]
        _pool_tile(outputs, sources, size)
    return dst


def _pool_tile(dst: Tensor, src: Tensor, size: int) -> None:
    partitions, height, width = src.shape
    tile = nl.ndarray(src.shape, dtype=src.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=tile, src=src)
    outputs = [[height * width, partitions], [size * width, dst.shape[1]], [size, dst.shape[2]]]
    outputs.extend([[width, size], [1, size]])
    sums = nl.ndarray(dst.shape, dtype=src.dtype, buffer=nl.sbuf)
    nisa.tensor_reduce(dst=sums, op=nl.add, data=tile.ap(outputs), axis=(3, 4))
    means = nl.ndarray(dst.shape, dtype=src.dtype, buffer=nl.sbuf)
    nisa.activation(dst=means, op=nl.copy, data=sums, scale=1.0 / (size * size))
    nisa.dma_copy(dst=dst, src=means)
