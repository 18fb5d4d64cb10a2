"""Resizing and average pooling on the Tensor engine, as two matrix products.

The data is a matrix, and the result is `row_band @ data @ column_band.T`. With the data as its
stationary operand, `nc_matmul` resizes the axis that lies in the partitions, and transposes. So one
product resizes the rows and *turns* the columns into the partitions, and a second resizes the
columns and turns them back. Zero weights are multiplied too, so a NaN spreads.

`tensor_products.py` has the products themselves, and defines panels, chunks, blocks and lines.
"""

from dataclasses import dataclass

from nki_samples._kernels.chip import PARTITIONS, core_index
from nki_samples._kernels.intervals import intervals
from nki_samples._kernels.resample.tensor_products import LINES_AT_ONCE, Destination, Panel, fill
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.shorthands import sbuf_tile
from nki_samples._kernels.versions import is_trn2
from nki_samples._runtime.nki import Tensor, nisa, nki, nl


@dataclass
class Resizing(nl.NKIObject):
    """What all the steps of a launch share."""

    src: Tensor
    dst: Tensor
    dtype: str  # of the data in the first product
    terms: int
    groups: int
    store_depth: int
    first_column: int  # that this core reads
    busy: list  # how long Vector and Scalar have been set to copy


@nki.jit
def tensor_resample_kernel(
    src: Tensor,
    table: Tensor,
    shape: tuple[int, int],
    row_axis: tuple,
    column_axis: tuple,
    terms: int,
    groups: int,
    load_width: int,
    store_depth: int,
) -> Tensor:
    """Resize the matrix `src` to `shape`, with the weights in `table`.

    The half-made sums are kept in one or two `terms`. Interleaved channels are resized in `groups`
    that share their weights: each is every `groups`th column, and `column_axis` describes one. A
    load takes `load_width` columns of each group, and a store `store_depth` rows a partition.
    """
    dst = nl.ndarray(shape, dtype=src.dtype, buffer=nl.shared_hbm)
    weights = sbuf_tile(table.shape, table.dtype)
    nisa.dma_copy(dst=weights, src=table)
    column_panels = list_panels(column_axis, weights)
    first, last = column_panels[0], column_panels[-1]
    # The engine takes no integers, and float32 only with float32.
    dtype = table.dtype if src.dtype == nl.uint8 or table.dtype == nl.float32 else src.dtype
    resizing = Resizing(src, dst, dtype, terms, groups, store_depth, first.source, [0.0, 0.0])

    waiting: list = []
    for rows in list_panels(row_axis, weights):
        turned: list = []  # for each group, its chunks of columns so far, their rows resized
        for _ in range(groups):
            turned.append([])
        column = first.source  # of the next chunk
        for columns in column_panels:
            while column + columns.overlap < columns.source + columns.sources:
                width = min(load_width, last.source + last.sources - column)
                resize_rows(resizing, rows, column, width, columns.overlap, turned)
                column += width - columns.overlap
            # Earlier results waited until now, so that there is work while these rows leave PSUM.
            if len(waiting) >= 2:
                fill(waiting, resizing.busy)
                waiting = []
            waiting.extend(list_results(resizing, rows, columns, turned))
    fill(waiting, resizing.busy)
    return dst


def list_panels(axis: tuple, weights: Tensor) -> list[Panel]:
    """This core's panels of an axis, which is a `Cut` of `_operators/resample/tensor_panels.py`."""
    stretches, kinds, overlap, first_weight, seam = axis
    own_weights = weights[:, first_weight:]
    panels = []
    source_origin, output_origin = 0, 0
    for stretch in stretches:
        repeats, source_length, output_length, places = stretch
        for _ in range(repeats):
            for place in places:
                source, sources, output, outputs, kind = place
                source, output = source_origin + source, output_origin + output
                panel = Panel(source, sources, output, outputs, kinds[kind], own_weights, overlap)
                owner = 0 if output < seam else 1
                if seam == 0 or owner == core_index():
                    panels.append(panel)
            source_origin += source_length
            output_origin += output_length
    return panels


def resize_rows(
    resizing: Resizing, rows: Panel, column: int, width: int, overlap: int, turned: list
) -> None:
    """Load `width` columns of each group, resize their rows, and add their chunks to `turned`."""
    groups = resizing.groups
    dtype = resizing.dtype if resizing.terms == 1 else nl.bfloat16
    chunks_of_rows = load_rows(resizing, rows, column * groups, width * groups)
    destinations = []
    for batch in chunk_batches(width, width, overlap):
        start, size, count = batch
        lines = []
        for chunk in range(count):
            first = (start + chunk * (PARTITIONS - overlap)) * groups
            for group in range(groups):
                lines.append(line_of(chunks_of_rows, first + group, groups, size))
        for some in intervals(0, len(lines), LINES_AT_ONCE):
            terms = []
            for _ in range(resizing.terms):
                terms.append(sbuf_tile((size, some.size * rows.outputs), dtype))
            destinations.append(Destination(rows, lines[some.start : some.stop], terms, False, []))
            for index in range(some.size):
                for term in terms:
                    turned[(some.start + index) % groups].append((term, index * rows.outputs))
    fill(destinations, resizing.busy)


def load_rows(resizing: Resizing, rows: Panel, column: int, columns: int) -> list[tuple]:
    """The chunks of the panel's sources, `columns` wide, in the dtype of the first product."""
    src, width = resizing.src, resizing.src.shape[1]
    # A DMA that widens takes twice as long, so the idle GpSimd engine casts two thirds.
    narrow = 0
    if src.dtype != resizing.dtype and is_trn2():
        narrow = (2 * chunk_count(rows.sources, rows.overlap) + 1) // 3
    chunks: list = []
    for batch in chunk_batches(rows.sources, narrow if narrow > 0 else rows.sources, rows.overlap):
        start, partitions, count = batch
        dtype = src.dtype if len(chunks) < narrow else resizing.dtype
        data = sbuf_tile((partitions, count * columns), dtype)
        pattern = [[width, partitions], [(PARTITIONS - rows.overlap) * width, count], [1, columns]]
        offset = (rows.source + start) * width + column
        nisa.dma_copy(dst=data, src=src.ap(pattern=pattern, offset=offset))
        for first in range(0, count * columns, columns):
            if dtype == resizing.dtype:
                chunks.append((data, first))
            else:
                cast = sbuf_tile((partitions, columns), resizing.dtype)
                loaded = data[:, first : first + columns]
                nisa.tensor_copy(dst=cast, src=loaded, engine=nisa.engine.gpsimd)
                chunks.append((cast, 0))
    return chunks


def list_results(resizing: Resizing, rows: Panel, columns: Panel, turned: list) -> list:
    """The destinations of two panels. Their lines are groups, or adjacent rows for long runs."""
    dst, groups = resizing.dst, resizing.groups
    width, run = dst.shape[1], columns.outputs * groups
    earlier = (columns.source - resizing.first_column) // (PARTITIONS - columns.overlap)
    stop = earlier + chunk_count(columns.sources, columns.overlap)
    destinations = []
    for batch in chunk_batches(rows.outputs, resizing.store_depth):
        start, partitions, depth = batch
        lines = []
        for row in range(start, start + depth):
            for chunks in turned:
                read = chunks[earlier * resizing.terms : stop * resizing.terms]
                lines.append(line_of(read, row, depth, partitions))
        result = sbuf_tile((partitions, depth * run), dst.dtype)
        pattern = [[depth * width, partitions], [width, depth], [1, run]]
        offset = (rows.output + start) * width + columns.output * groups
        place = dst.ap(pattern=pattern, offset=offset)
        destinations.append(Destination(columns, lines, [result], groups > 1, [place]))
    return destinations


def line_of(chunks: list[tuple], first: int, step: int, count: int) -> list[Tensor]:
    """Every `step`th column from `first` on, of chunks that are each a tile and a start in it."""
    line = []
    for chunk in chunks:
        tile, start = chunk
        partitions, width = tile.shape
        line.append(tile.ap(pattern=[[width, partitions], [step, count]], offset=start + first))
    return line


def chunk_count(length: int, overlap: int = 0) -> int:
    return max(1, ceil_div(length - overlap, PARTITIONS - overlap))


def chunk_batches(length: int, most: int, overlap: int = 0) -> list[tuple[int, int, int]]:
    """Whole chunks, up to `most` at a time, then the rest: each a start, a size and a count."""
    step = PARTITIONS - overlap
    whole = max(0, length - overlap) // step
    batches = []
    for chunks in intervals(0, whole, most):
        batches.append((chunks.start * step, PARTITIONS, chunks.size))
    if whole < chunk_count(length, overlap):
        batches.append((whole * step, length - whole * step, 1))
    return batches
