"""Move the channels of pictures from first to last, or back, keeping every bit.

Both the rows and the columns of a matrix are cut into strips, and a tile is where two batches of
those cross. Long strips lengthen the runs of both DMAs.
"""

from nki_samples._kernels.chip import PARTITIONS, core_index, itemsize, most_partitions
from nki_samples._kernels.cores import scattering_cores, store_nothing
from nki_samples._kernels.intervals import even_limit
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.shorthands import psum_tile, sbuf_tile
from nki_samples._kernels.strips import Strips, whole_strips
from nki_samples._kernels.versions import is_trn2
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

THIN_TILE = 8192  # elements of a thin matrix in a partition
THIN = 64  # the longest short side at which those still make long runs


@nki.jit
def transpose(matrices: Tensor) -> Tensor:
    """(count, rows, columns) to (count, columns, rows)."""
    count, rows, columns = matrices.shape
    result = nl.ndarray((count, columns, rows), dtype=matrices.dtype, buffer=nl.shared_hbm)
    stacked = result.reshape((count * columns, rows))
    cores, thin = scattering_cores(stacked), _is_thin(rows, columns)
    tiles = []
    for down in _batches(rows, columns, matrices.dtype, ceil_div(cores, count)):
        for across in _batches(columns, rows, matrices.dtype, ceil_div(cores, count)):
            tiles.append((down, across))

    if core_index() >= min(cores, count * len(tiles)):
        store_nothing(stacked)
    for matrix in range(count):
        for number in range(len(tiles)):
            down, across = tiles[number]
            if (matrix + number) % cores != core_index():
                continue
            if thin and down.steps * across.steps > 1:
                _turn_in_partitions(result, matrices, matrix, down if rows > columns else across)
            else:
                _turn_across_partitions(result, matrices, matrix, down, across)
    return result


def transpose_instructions(rows: int, columns: int) -> int:
    """At most, for one matrix."""
    if _is_thin(rows, columns):
        return 3 * (rows * columns // (PARTITIONS * THIN_TILE) + 5)
    return 6 * ceil_div(rows, PARTITIONS) * ceil_div(columns, PARTITIONS)


def _is_thin(rows: int, columns: int) -> bool:
    return min(rows, columns) <= min(THIN, max(rows, columns) // PARTITIONS)


def _batches(length: int, other: int, dtype: str, fewest: int) -> list[Strips]:
    """Those along one side of a matrix. A thin one gets at least `fewest`, to share out."""
    if _is_thin(length, other) and length > other:
        steps = length // PARTITIONS
        most_steps = even_limit(steps, min(THIN_TILE // other, ceil_div(steps, fewest)))
    else:  # At most 16 squares of 128 by 128.
        most_steps = 4 if other > PARTITIONS else 16
    partitions = most_partitions(most_steps * other, itemsize(dtype))
    return whole_strips(0, length, most_steps, partitions)


def _turn_in_partitions(result: Tensor, matrices: Tensor, matrix: int, strips: Strips) -> None:
    """Each partition has a strip of a thin matrix's long side, which one strided copy turns."""
    _, rows, columns = matrices.shape
    short, long, steps = min(rows, columns), max(rows, columns), strips.steps
    tall = sbuf_tile((PARTITIONS, steps * short), matrices.dtype)
    wide = sbuf_tile((PARTITIONS, short, steps), matrices.dtype)
    turned = tall.ap(pattern=[[steps * short, PARTITIONS], [1, short], [short, steps]])
    tall_pattern = [[steps * short, PARTITIONS], [1, steps * short]]
    wide_pattern = [[steps, PARTITIONS], [long, short], [1, steps]]
    tall_offset = (matrix * long + strips.first) * short
    wide_offset = matrix * long * short + strips.first
    if rows > columns:
        nisa.dma_copy(dst=tall, src=matrices.ap(pattern=tall_pattern, offset=tall_offset))
        nisa.tensor_copy(dst=wide, src=turned, engine=nisa.engine.vector)
        nisa.dma_copy(dst=result.ap(pattern=wide_pattern, offset=wide_offset), src=wide)
    else:
        nisa.dma_copy(dst=wide, src=matrices.ap(pattern=wide_pattern, offset=wide_offset))
        nisa.tensor_copy(dst=turned, src=wide, engine=nisa.engine.vector)
        nisa.dma_copy(dst=result.ap(pattern=tall_pattern, offset=tall_offset), src=tall)


def _turn_across_partitions(
    result: Tensor, matrices: Tensor, matrix: int, down: Strips, across: Strips
) -> None:
    """On the Tensor engine, one step of the rows and one of the columns at a time."""
    height, width = down.count // down.steps, across.count // across.steps
    # trn1 multiplies by the identity, which would spread a NaN. So there an element travels as
    # 16-bit integers, which the DMAs cast to float32 and back.
    stored, carried = (matrices.dtype, matrices.dtype) if is_trn2() else (nl.uint16, nl.float32)
    parts = itemsize(matrices.dtype) // itemsize(stored)

    before = sbuf_tile((height, down.steps, width, across.steps * parts), carried)
    after = sbuf_tile((width, across.steps, height, down.steps * parts), carried)
    nisa.dma_copy(dst=before, src=_crossing(matrices, matrix, down, across, stored))
    for i in range(down.steps):
        for j in range(across.steps):
            for part in range(parts):
                square, place = before[:, i, :, j * parts + part], after[:, j, :, i * parts + part]
                turned = psum_tile((width, height), carried)
                nisa.nc_transpose(dst=turned, data=square, engine=nisa.engine.tensor)
                nisa.tensor_copy(dst=place, src=turned, engine=nisa.engine.vector)
    nisa.dma_copy(dst=_crossing(result, matrix, across, down, stored), src=after)


def _crossing(matrices: Tensor, matrix: int, down: Strips, across: Strips, dtype: str) -> Tensor:
    """Those rows and columns of one matrix, with their bits as `dtype`."""
    _, rows, columns = matrices.shape
    parts = itemsize(matrices.dtype) // itemsize(dtype)
    pitch, height = columns * parts, down.count // down.steps
    pattern = [[down.steps * pitch, height], [pitch, down.steps], [1, across.count * parts]]
    offset = (matrix * rows + down.first) * pitch + across.first * parts
    return matrices.ap(pattern=pattern, offset=offset, dtype=dtype)
