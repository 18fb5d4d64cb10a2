"""Resizing and average pooling on the Tensor engine, as two matrix products.

The data is a matrix, and the result is `row_band @ data @ column_band.T`. With the data as its
stationary operand, `nc_matmul` resizes the axis that lies in the partitions, and transposes. So one
product resizes the rows and *turns* the columns into the partitions, and a second resizes the
columns and turns them back. Zero weights are multiplied too, so a NaN spreads.

Either axis is cut into *panels* of up to 1,024 outputs, which a tile of PSUM holds. A panel's
sources come in *chunks* of up to 128, one in each partition. A *product* multiplies one chunk by
its weights for the outputs that it reaches. A *line* is up to 128 places on the other axis, which
become the partitions of the result.
"""

from dataclasses import dataclass

from nki_samples._kernels.chip import PARTITIONS, core_index, is_trn2
from nki_samples._kernels.intervals import intervals
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.shorthands import PSUM_COLUMNS, psum_tile, sbuf_tile
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

TRANSPOSE = -1  # in place of a product's weights, where they are the identity
VECTOR, SCALAR = 0, 1
SCALAR_TIME = 0.8  # for a copy that takes the Vector engine 1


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


@dataclass
class Panel(nl.NKIObject):
    source: int
    sources: int
    output: int
    outputs: int
    products: tuple  # each a chunk, its first output, how many, and their first column of weights
    weights: Tensor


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
        loaded = first.source
        for columns in column_panels:
            while loaded < columns.source + columns.sources:
                width = min(load_width, last.source + last.sources - loaded)
                resize_rows(resizing, rows, loaded, width, turned)
                loaded += width
            # The panel before waited until now, so that there is work while these rows leave PSUM.
            if len(waiting) > 0:
                resize_columns(resizing, waiting[0], waiting[1], waiting[2])
            waiting = [rows, columns, turned]
    resize_columns(resizing, waiting[0], waiting[1], waiting[2])
    return dst


def list_panels(axis: tuple, weights: Tensor) -> list[Panel]:
    """This core's panels of an axis, which is a `Cut` of `_operators/resample/tensor_panels.py`."""
    stretches, kinds, first_weight, seam = axis
    own_weights = weights[:, first_weight:]
    panels = []
    source_origin, output_origin = 0, 0
    for stretch in stretches:
        repeats, source_length, output_length, places = stretch
        for _ in range(repeats):
            for place in places:
                source, sources, output, outputs, kind = place
                source, output = source_origin + source, output_origin + output
                owner = 0 if output < seam else 1
                if seam == 0 or owner == core_index():
                    panels.append(Panel(source, sources, output, outputs, kinds[kind], own_weights))
            source_origin += source_length
            output_origin += output_length
    return panels


def resize_rows(resizing: Resizing, rows: Panel, column: int, width: int, turned: list) -> None:
    """Load `width` columns of each group, resize their rows, and add their chunks to `turned`."""
    groups = resizing.groups
    chunks_of_rows = load_rows(resizing, rows, column * groups, width * groups)
    for batch in chunk_batches(width, width):
        start, size, count = batch
        lines = []
        for first in range(start, start + count * size, size):
            for group in range(groups):
                lines.append(line_of(chunks_of_rows, first * groups + group, groups, size))
        for some in intervals(0, len(lines), lines_at_once(rows.outputs)):
            terms = keep_sums(resizing, multiply(lines[some.start : some.stop], rows))
            for index in range(some.size):
                for term in terms:
                    turned[(some.start + index) % groups].append((term, index * rows.outputs))


def load_rows(resizing: Resizing, rows: Panel, column: int, columns: int) -> list[tuple]:
    """The chunks of the panel's sources, `columns` wide, in the dtype of the first product."""
    src, width = resizing.src, resizing.src.shape[1]
    # A DMA that widens takes twice as long, so the idle GpSimd engine casts two thirds.
    narrow = 0
    if src.dtype != resizing.dtype and is_trn2():
        narrow = (2 * ceil_div(rows.sources, PARTITIONS) + 1) // 3
    chunks: list = []
    for batch in chunk_batches(rows.sources, narrow if narrow > 0 else rows.sources):
        start, partitions, count = batch
        dtype = src.dtype if len(chunks) < narrow else resizing.dtype
        data = sbuf_tile((partitions, count * columns), dtype)
        pattern = [[width, partitions], [PARTITIONS * width, count], [1, columns]]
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


def keep_sums(resizing: Resizing, sums: Tensor) -> list[Tensor]:
    """Copy half-made sums to SBUF: whole, or as two bfloat16 terms that add up to them."""
    partitions, elements = sums.shape[0], sums.shape[1] * sums.shape[2]
    dtype = resizing.dtype if resizing.terms == 1 else nl.bfloat16
    rounded = sbuf_tile((partitions, elements), dtype)
    copy_out(rounded, sums, book_engine(resizing.busy, elements))
    if resizing.terms == 1:
        return [rounded]
    remainder = sbuf_tile((partitions, elements), dtype)
    nisa.tensor_tensor(dst=remainder, data1=sums, data2=rounded, op=nl.subtract)
    resizing.busy[VECTOR] += elements
    return [rounded, remainder]


def resize_columns(resizing: Resizing, rows: Panel, columns: Panel, turned: list) -> None:
    """Make and store the outputs of two panels. Adjacent rows in a partition make long runs."""
    dst, groups = resizing.dst, resizing.groups
    width, run = dst.shape[1], columns.outputs * groups
    earlier = (columns.source - resizing.first_column) // PARTITIONS * resizing.terms
    stop = earlier + ceil_div(columns.sources, PARTITIONS) * resizing.terms
    for batch in chunk_batches(rows.outputs, resizing.store_depth):
        start, partitions, depth = batch
        lines = []
        for row in range(start, start + depth):
            for chunks in turned:
                lines.append(line_of(chunks[earlier:stop], row, depth, partitions))
        result = sbuf_tile((partitions, depth * run), dst.dtype)
        # Writes to one tile wait for each other, so a second engine would gain nothing.
        engine = book_engine(resizing.busy, depth * run)
        spacing = 1 if groups > 1 else run  # The lines are either groups or rows.
        for some in intervals(0, len(lines), lines_at_once(columns.outputs)):
            pattern = [[depth * run, partitions], [spacing, some.size], [groups, columns.outputs]]
            place = result.ap(pattern=pattern, offset=some.start * spacing)
            copy_out(place, multiply(lines[some.start : some.stop], columns), engine)
        pattern = [[depth * width, partitions], [width, depth], [1, run]]
        offset = (rows.output + start) * width + columns.output * groups
        nisa.dma_copy(dst=dst.ap(pattern=pattern, offset=offset), src=result)


def line_of(chunks: list[tuple], first: int, step: int, count: int) -> list[Tensor]:
    """Every `step`th column from `first` on, of chunks that are each a tile and a start in it."""
    line = []
    for chunk in chunks:
        tile, start = chunk
        partitions, width = tile.shape
        line.append(tile.ap(pattern=[[width, partitions], [step, count]], offset=start + first))
    return line


def multiply(lines: list[list[Tensor]], panel: Panel) -> Tensor:
    """The panel's outputs for each line, in PSUM."""
    partitions = lines[0][0].shape[1]
    sums = psum_tile((partitions, len(lines), PSUM_COLUMNS // lines_at_once(panel.outputs)))
    for index in range(len(lines)):
        for product in panel.products:
            chunk, output, outputs, column = product
            data, place = lines[index][chunk], sums[:, index, output : output + outputs]
            if column == TRANSPOSE:
                nisa.nc_transpose(dst=place, data=data, engine=nisa.engine.tensor)
            else:
                # Without `accumulate`, the first product to reach an output sets it and the later
                # ones add to it. AWS's convolutions overlap their products in the same way.
                weights = panel.weights[: data.shape[0], column : column + outputs]
                nisa.nc_matmul(dst=place, stationary=data, moving=weights)
    return sums[:, :, : panel.outputs]


def lines_at_once(outputs: int) -> int:
    """How many share a tile of PSUM: a power of two, so that only a lone line crosses a bank."""
    lines = 1
    while 2 * lines * outputs <= PSUM_COLUMNS:
        lines *= 2
    return lines


def chunk_batches(length: int, most: int) -> list[tuple[int, int, int]]:
    """Whole chunks, up to `most` at a time, then the rest: each a start, a size and a count."""
    whole, rest = divmod(length, PARTITIONS)
    batches = []
    for chunks in intervals(0, whole, most):
        batches.append((chunks.start * PARTITIONS, PARTITIONS, chunks.size))
    if rest > 0:
        batches.append((whole * PARTITIONS, rest, 1))
    return batches


def book_engine(busy: list[float], elements: int) -> int:
    """Leaving PSUM takes longer than multiplying, so it goes to the idler of Vector and Scalar."""
    engine = VECTOR if busy[VECTOR] < busy[SCALAR] else SCALAR
    busy[engine] += elements if engine == VECTOR else elements * SCALAR_TIME
    return engine


def copy_out(dst: Tensor, sums: Tensor, engine: int) -> None:
    """A cast to uint8 rounds to the nearest level, and saturates."""
    if engine == VECTOR:
        nisa.tensor_copy(dst=dst, src=sums, engine=nisa.engine.vector)
    else:
        nisa.activation(dst=dst, op=nl.copy, data=sums)
