"""Pairs a cut of the rows with one of the columns: whether that fits, and how long it takes."""

import math
from typing import Any, NamedTuple

import numpy as np

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.resample.tensor import SCALAR_TIME, chunk_batches, tensor_resample_kernel
from nki_samples._operators import costs
from nki_samples._operators.launches import KernelCall
from nki_samples._operators.resample.tensor_panels import SBUF_BYTES, Cut, chunk_count

# In one partition, so that a store takes longer to run than to issue.
_STORE_BYTES = 4096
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


class Plan:
    """A launch of `tensor_resample_kernel`, whose loads aim at `load_size` elements a partition."""

    def __init__(self, matrix: Matrix, rows: Cut, columns: Cut, groups: int, load_size: int):
        self.matrix, self.rows, self.columns, self.groups = matrix, rows, columns, groups
        self.row_chunks = chunk_count(rows.most_sources)
        column_chunks = chunk_count(matrix.width // groups)
        fitting = load_size // (self.row_chunks * groups * PARTITIONS)
        self.load_chunks = max(1, min(fitting, column_chunks))
        self.loads_across = math.ceil(column_chunks / self.load_chunks)
        self.first_lines, self.second_lines = groups * column_chunks, groups * rows.output_chunks
        self.casts = matrix.itemsize < rows.dtype.itemsize
        depth = math.ceil(_STORE_BYTES / max(2, matrix.itemsize) / columns.most_outputs)
        self.store_depth = min(depth, chunk_count(rows.most_outputs)) if groups == 1 else 1

        # Two cores share out the panels of one axis: the one that halves more evenly.
        self.row_seam = self.column_seam = 0
        self.share = 1.0  # of the busier core
        if matrix.cores > 1:
            row_bytes = matrix.new_width * matrix.itemsize
            self.row_seam, self.share = rows.seam(row_bytes)
            seam, share = columns.seam(groups * matrix.itemsize)
            if share < self.share and row_bytes % costs.WORD_BYTES == 0:  # They meet in every row.
                self.row_seam, self.column_seam, self.share = 0, seam, share

    def fits(self) -> bool:
        rows, columns, groups = self.rows, self.columns, self.groups
        loaded = self.row_chunks * min(self.load_chunks * PARTITIONS * groups, self.matrix.width)
        stored = self.store_depth * columns.most_outputs * groups
        # A load, a panel of columns and a store are filled while the earlier ones are read.
        turned_chunks = self.load_chunks + 2 * chunk_count(columns.most_sources)
        turned = turned_chunks * groups * columns.terms * rows.most_outputs
        held = rows.width + columns.width + 2 * loaded + turned + 2 * stored
        return (
            held * rows.dtype.itemsize <= SBUF_BYTES
            and max(loaded, stored) <= costs.MAX_TILE
            and costs.count_constants(self._constants()) <= costs.MAX_CONSTANTS
            and (self.matrix.cores == 1 or self.share < 1)
        )

    def time_ns(self) -> float:
        rows, columns, loads, stores = self.rows, self.columns, self._loads(), self._stores()
        busy_ns, ramp_ns = costs.tile_ns(loads, self._computing_ns(), stores)
        # The work goes in steps, between a load and a panel in size, and only one step ramps up.
        steps = rows.panels * math.sqrt(self.loads_across * columns.panels)
        weights_ns = costs.run_ns((rows.width + columns.width) * rows.dtype.itemsize)
        ns = costs.LAUNCH_NS + costs.RAMP_NS + weights_ns + self.share * busy_ns + ramp_ns / steps

        instructions = self.first_lines * (rows.products + rows.copies * columns.terms)
        instructions += self.second_lines * (columns.products + columns.copies)
        instructions += 2 * (loads.dmas + stores.dmas)  # Each may leave a copy partly empty.
        instructions += rows.source_chunks * self.loads_across if self.casts else 0
        return ns + _LONG_COMPILE_NS if self.share * instructions > costs.MAX_INSTRUCTIONS else ns

    def call(self) -> KernelCall:
        table = np.concatenate([self.rows.weights(), self.columns.weights()], axis=1)
        shape = self.matrix.height, self.matrix.width
        return KernelCall(tensor_resample_kernel, shape, (table, *self._constants()))

    def _loads(self) -> costs.Transfers:
        matrix, rows, runs = self.matrix, self.rows, self.loads_across
        dmas = rows.panels * runs * len(chunk_batches(rows.most_sources, self.row_chunks))
        ns = rows.source_chunks * runs * costs.run_ns(matrix.width * matrix.itemsize / runs)
        return costs.Transfers(dmas, ns * 4 / 3 if self.casts else ns, indirect=False)

    def _stores(self) -> costs.Transfers:
        matrix, rows, across = self.matrix, self.rows, self.columns.panels
        dmas = rows.panels * across * len(chunk_batches(rows.most_outputs, self.store_depth))
        runs = across if across > 1 else 1 / self.store_depth  # Whole rows join into one run.
        run_ns = costs.run_ns(matrix.new_width * matrix.itemsize / runs, storing=True)
        return costs.Transfers(dmas, rows.output_chunks * runs * run_ns, indirect=False)

    def _computing_ns(self) -> float:
        """The longest of the products, the copies out of PSUM and GpSimd's part of the casts."""
        matrix, rows, columns = self.matrix, self.rows, self.columns
        multiplying = self.first_lines * rows.products_ns + self.second_lines * columns.products_ns
        results = rows.output_chunks * matrix.new_width
        copied = costs.instruction_cycles(results, self.groups * matrix.itemsize)
        copied += self.first_lines * matrix.new_height * columns.terms
        copying = copied * costs.CYCLE_NS / (1 + 1 / SCALAR_TIME)
        cast = 2 / 3 * rows.source_chunks * matrix.width if self.casts else 0
        return max(multiplying, copying, cast * costs.CYCLE_NS * SCALAR_TIME)

    def _constants(self) -> tuple[Any, ...]:
        shape = self.matrix.new_height, self.matrix.new_width
        rows = self.rows.argument(0, self.row_seam)
        columns = self.columns.argument(self.rows.width, self.column_seam)
        load_width = self.load_chunks * PARTITIONS
        return shape, rows, columns, self.columns.terms, self.groups, load_width, self.store_depth
