"""Pairs a cut of the rows with one of the columns: whether that fits, and how long it takes."""

import math
from typing import Any, NamedTuple

import numpy as np

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.resample.tensor import chunk_batches, chunk_count, tensor_resample_kernel
from nki_samples._kernels.resample.tensor_products import LINES_AT_ONCE, SCALAR_TIME
from nki_samples._operators import costs
from nki_samples._operators.launches import KernelCall
from nki_samples._operators.resample.tensor_panels import SBUF_BYTES, Cut

# In one partition, so that a store takes longer to run than to issue.
_STORE_BYTES = 4096
# A store waits for its tile, and holds up the next. So stores are never issued at the full rate.
_STORE_ISSUES = 1.5
# The charge for too many instructions to compile. A Vector plan that is this slow has as many.
_LONG_COMPILE_NS = 500 * costs.MAX_INSTRUCTIONS


class Matrix(NamedTuple):
    """An array as rows (the planes and some axes) by columns (the other axes)."""

    height: int
    new_height: int
    width: int
    new_width: int
    itemsize: int
    cores: int


class Seams(NamedTuple):
    """Where the second core starts, on the one axis that the cores share out."""

    row_seam: int = 0
    column_seam: int = 0
    share: float = 1  # of the work, for the busier core


class Plan:
    """A launch of `tensor_resample_kernel`, whose loads aim at `load_size` elements a partition."""

    def __init__(self, matrix: Matrix, rows: Cut, columns: Cut, groups: int, load_size: int):
        self.matrix, self.rows, self.columns, self.groups = matrix, rows, columns, groups
        self.itemsize = rows.recipe.dtype.itemsize  # in the products
        self.casts = matrix.itemsize < self.itemsize
        self.seams = self._seams() if matrix.cores > 1 else Seams()

        # A load takes all the chunks of a panel of rows, and some chunks of columns.
        self.row_chunks = chunk_count(rows.most_sources, rows.recipe.overlap)
        column_chunks = chunk_count(matrix.width // groups, columns.recipe.overlap)
        fitting = load_size // (self.row_chunks * groups * PARTITIONS)
        self.load_chunks = max(1, min(fitting, column_chunks))
        self.loads_across = math.ceil(column_chunks / self.load_chunks)

        depth = math.ceil(_STORE_BYTES / max(2, matrix.itemsize) / columns.most_outputs)
        self.store_depth = min(depth, chunk_count(rows.most_outputs)) if groups == 1 else 1

        # The first products resize the rows, and the second the columns. Copies empty their PSUM.
        self.first_lines = groups * column_chunks
        self.second_lines = groups * rows.work.output_chunks
        first_blocks = self.first_lines * rows.work.blocks * columns.recipe.terms
        second_blocks = self.second_lines * columns.work.blocks
        self.first_copies = first_blocks / _lines_a_copy(self.load_chunks * groups)
        self.second_copies = second_blocks / _lines_a_copy(self.store_depth * groups)

    def fits(self) -> bool:
        rows, columns, groups = self.rows, self.columns, self.groups
        loaded = self.row_chunks * min(self.load_chunks * PARTITIONS * groups, self.matrix.width)
        stored = self.store_depth * columns.most_outputs * groups
        # A load, a panel of columns and a store are filled while the earlier ones are read.
        panel_chunks = chunk_count(columns.most_sources, columns.recipe.overlap)
        turned_chunks = self.load_chunks + 3 * panel_chunks  # Two panels may wait.
        turned = turned_chunks * groups * columns.recipe.terms * rows.most_outputs
        held = rows.table.width + columns.table.width + 2 * loaded + turned + 2 * stored
        return (
            held * self.itemsize <= SBUF_BYTES
            and max(loaded, stored) <= costs.MAX_TILE
            and costs.count_constants(self._constants()) <= costs.MAX_CONSTANTS
            and (self.matrix.cores == 1 or self.seams.share < 1)
        )

    def time_ns(self) -> float:
        loads, stores, share = self._loads(), self._stores(), self.seams.share
        slowed = stores._replace(dmas=math.ceil(stores.dmas * _STORE_ISSUES))
        busy_ns, ramp_ns = costs.tile_ns(loads, self._computing_ns(), slowed)
        # The work goes in steps, between a load and a panel in size, and only one step ramps up.
        steps = self.rows.work.panels * math.sqrt(self.loads_across * self.columns.work.panels)
        weights_ns = costs.run_ns(self.rows.table.size + self.columns.table.size)
        ns = costs.LAUNCH_NS + costs.RAMP_NS + weights_ns + share * busy_ns + ramp_ns / steps
        if share * self._instructions(loads.dmas + stores.dmas) > costs.MAX_INSTRUCTIONS:
            ns += _LONG_COMPILE_NS
        return ns

    def call(self) -> KernelCall:
        table = np.concatenate([self.rows.table.array(), self.columns.table.array()], axis=1)
        shape = self.matrix.height, self.matrix.width
        return KernelCall(tensor_resample_kernel, shape, (table, *self._constants()))

    def _seams(self) -> Seams:
        """Of the axis that halves more evenly."""
        row_bytes = self.matrix.new_width * self.matrix.itemsize
        row_seam, row_share = self.rows.seam(row_bytes)
        column_seam, column_share = self.columns.seam(self.groups * self.matrix.itemsize)
        # Cores that share out the columns meet in every row.
        if column_share < row_share and row_bytes % costs.WORD_BYTES == 0:
            return Seams(column_seam=column_seam, share=column_share)
        return Seams(row_seam=row_seam, share=row_share)

    def _loads(self) -> costs.Transfers:
        matrix, rows, runs = self.matrix, self.rows, self.loads_across
        batches = chunk_batches(rows.most_sources, self.row_chunks, rows.recipe.overlap)
        dmas = rows.work.panels * runs * len(batches)
        ns = rows.work.source_chunks * runs * costs.run_ns(matrix.width * matrix.itemsize / runs)
        return costs.Transfers(dmas, ns * 4 / 3 if self.casts else ns, indirect=False)

    def _stores(self) -> costs.Transfers:
        matrix, rows, across = self.matrix, self.rows, self.columns.work.panels
        dmas = rows.work.panels * across * len(chunk_batches(rows.most_outputs, self.store_depth))
        runs = across if across > 1 else 1 / self.store_depth  # Whole rows join into one run.
        run_ns = costs.run_ns(matrix.new_width * matrix.itemsize / runs, storing=True)
        return costs.Transfers(dmas, rows.work.output_chunks * runs * run_ns, indirect=False)

    def _computing_ns(self) -> float:
        """The longest of the products, the copies out of PSUM and GpSimd's part of the casts."""
        matrix, rows, columns = self.matrix, self.rows.work, self.columns.work
        multiplying = self.first_lines * rows.products_ns + self.second_lines * columns.products_ns

        turned = self.first_lines * matrix.new_height * self.columns.recipe.terms
        results = rows.output_chunks * matrix.new_width
        stride = self.groups * matrix.itemsize
        first = costs.instruction_cycles(turned / self.first_copies)
        second = costs.instruction_cycles(results / self.second_copies, stride)
        cycles = self.first_copies * first + self.second_copies * second
        copying = cycles * costs.CYCLE_NS / (1 + 1 / SCALAR_TIME)

        cast = 2 / 3 * rows.source_chunks * matrix.width if self.casts else 0
        return max(multiplying, copying, cast * costs.CYCLE_NS * SCALAR_TIME)

    def _instructions(self, dmas: int) -> float:
        rows, columns = self.rows.work, self.columns.work
        products = self.first_lines * rows.products + self.second_lines * columns.products
        casts = rows.source_chunks * self.loads_across if self.casts else 0
        # The last load and the last stores of a panel of rows may leave a line without a partner.
        lone = rows.blocks * self.columns.recipe.terms + rows.panels * columns.blocks
        return products + self.first_copies + self.second_copies + lone + casts + dmas

    def _constants(self) -> tuple[Any, ...]:
        recipe = self.columns.recipe
        return (
            (self.matrix.new_height, self.matrix.new_width),
            self.rows.argument(0, self.seams.row_seam),
            self.columns.argument(self.rows.table.width, self.seams.column_seam),
            recipe.terms,
            self.groups,
            self.load_chunks * recipe.step + recipe.overlap,
            self.store_depth,
        )


def _lines_a_copy(lines: int) -> float:
    """On average, where `lines` are multiplied together."""
    return lines / math.ceil(lines / LINES_AT_ONCE)
