"""Update the rows of a table that indices name, duplicates and sentinels included.

A *lane* is one index with its row of values. Each partition takes a *strip* of lanes, and one DMA
writes a *step*: one lane of each strip. Every call goes the same way:

1. `mask_inactive` turns a sentinel's row into -1.
2. A DMA must not write a row twice. So one lane of each row takes the total of them all, which also
   rounds the row only once, and the others get -1 too. `scatter/` has the ways to do that.
3. `write_rows` writes with a DMA under `oob_mode.skip`, which passes over row -1. Only
   `add_through_sums` has a DMA of its own, which adds.

Read `add_few` first: it is what a default call of a few hundred lanes runs.
"""

from nki_samples._kernels.chip import PARTITIONS, core_index, is_float
from nki_samples._kernels.cores import (
    own_share,
    scattering_cores,
    store_nothing,
    wait_for_other_core,
)
from nki_samples._kernels.intervals import Interval, even_limit, intervals
from nki_samples._kernels.lookup import check_extent, check_lookup, lanes_shape
from nki_samples._kernels.rows import MOST_COLUMNS, as_matrix, mask_inactive, pick_rows
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.scatter.combine import combined
from nki_samples._kernels.scatter.links import LinkedSums, are_few, link
from nki_samples._kernels.scatter.rules import op_problem
from nki_samples._kernels.scatter.sums import Sums, sums_pay_off
from nki_samples._kernels.scatter.tables import RowReader, copy_table
from nki_samples._kernels.scatter.walk import Walk
from nki_samples._kernels.shorthands import with_scalar
from nki_samples._kernels.strips import Section, Strips, load_indices, load_strips, used_partitions
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

UNIQUE_ELEMENTS = 4608  # that a partition reads at once, which delays the writes before


@nki.jit
def atomic_rmw(
    table: Tensor, indices: Tensor, values: Tensor, op: str = "add", unique_indices: bool = False
) -> Tensor:
    """Apply `values[k]` to `table[indices[k]]` for every lane k, in place, and return `table`.

    `table` is (rows, ...), `indices` (K,) or (K, 1) of int32 or uint32, and `values` (K, ...).
    `op` is "add", "set" (the last lane wins), "max" or "min". A lane whose index is outside
    [0, rows), as `SENTINEL` is, touches no row. `unique_indices` promises that no other repeats.
    """
    check_lookup("table", table, "indices", indices)
    check_update("values", values, table, indices, op)
    assert unique_indices in (True, False), (
        f"unique_indices must be True or False, got {unique_indices}"
    )
    update(table, table, indices, values, op, unique_indices, copy=False)
    return table


@nki.jit
def atomic_rmw_indirect_indices(
    in_tensor: Tensor, indices_tensor: Tensor, value_tensor: Tensor, op: str = "add"
) -> Tensor:
    """`atomic_rmw` into a new tensor; `in_tensor` is untouched."""
    check_lookup("in_tensor", in_tensor, "indices_tensor", indices_tensor)
    check_update("value_tensor", value_tensor, in_tensor, indices_tensor, op)
    result = nl.ndarray(in_tensor.shape, dtype=in_tensor.dtype, buffer=nl.shared_hbm)
    update(result, in_tensor, indices_tensor, value_tensor, op, False, copy=True)
    return result


def check_update(name: str, values: Tensor, table: Tensor, indices: Tensor, op: str) -> None:
    shape = lanes_shape(table, indices)
    assert tuple(values.shape) == shape, (
        f"{name} must have shape {shape}, a row for each lane, got {values.shape}"
    )
    assert values.dtype == table.dtype, (
        f"{name} must have the table's dtype, {table.dtype}, got {values.dtype}"
    )
    check_extent(name, shape, values.dtype)
    problem = op_problem(op, table.dtype == nl.int32)
    assert problem == "", problem


def update(
    out: Tensor, table: Tensor, indices: Tensor, values: Tensor, op: str, unique: bool, copy: bool
) -> None:
    """Choose the way. `out` is the table itself, or with `copy` a new tensor."""
    out, table = as_matrix(out), as_matrix(table)
    indices, values = as_matrix(indices), as_matrix(values)
    if op == "add" and is_float(table.dtype) and sums_pay_off(table.shape, values.shape):
        add_through_sums(out, table, indices, values, unique)
        return
    if copy:
        copy_table(out, table)
    if core_index() >= scattering_cores(out):
        store_nothing(out)
    elif unique or op == "set":
        update_in_order(out, table, indices, values, op, unique)
    elif op == "add" and are_few(values, scattering_cores(out)):
        add_few(out, table, indices, values)
    else:
        update_sorted(out, table, indices, values, op)


def add_few(out: Tensor, table: Tensor, indices: Tensor, values: Tensor) -> None:
    """Compare every lane with every other. The cores share the columns."""
    count, width = values.shape
    steps = ceil_div(count, PARTITIONS)
    strips = Strips(0, count, steps)
    rows = load_indices(indices, strips)
    mask_inactive(rows, table.shape[0])  # A sentinel's row becomes -1,
    links, last_rows = link(rows, indices, strips, steps)  # as does one that a later lane names.
    left, right = own_share(out, width, 1, scattering_cores(out))
    for columns in intervals(left, right, 256 * min(8, 24 // steps)):  # All steps must fit SBUF.
        section = Section(0, steps, columns.start, columns.size)
        sums = LinkedSums(links, load_strips(values, strips, section))
        old = RowReader(table, rows, columns)
        for step in range(steps):
            updated = combined(sums.total(step), old.read(step), "add", out.dtype)
            write_rows(out, last_rows[:, step : step + 1], columns, updated)


def write_rows(out: Tensor, rows: Tensor, columns: Interval, tile: Tensor) -> None:
    """Each partition writes those columns of its row, unless that is -1."""
    if tile.dtype != out.dtype:
        tile = with_scalar(tile, nl.multiply, 1.0, out.dtype)
    in_hbm, on_chip = pick_rows(out, rows, columns.start, columns.size, tile)
    nisa.dma_copy(dst=in_hbm, src=on_chip, oob_mode=nisa.oob_mode.skip)


def update_sorted(out: Tensor, table: Tensor, indices: Tensor, values: Tensor, op: str) -> None:
    """Sort the lanes by row, and walk along them with a running total. The cores share them."""
    cores = scattering_cores(out)
    walk = Walk(indices, values, table.shape[0], op, cores)
    for batch in range(core_index() * PARTITIONS, walk.strips, cores * PARTITIONS):
        rows = walk.load_rows(batch)
        mask_inactive(rows, table.shape[0])
        rows = walk.finished_rows(rows)  # -1 wherever the total goes on
        for columns in walk.all_columns:
            old = RowReader(table, rows, columns)
            for step in range(rows.shape[1]):
                total = walk.next_total(batch, step, columns)
                updated = combined(total, old.read(step), op, out.dtype)
                write_rows(out, rows[:, step : step + 1], columns, updated)


def add_through_sums(
    out: Tensor, table: Tensor, indices: Tensor, values: Tensor, unique: bool
) -> None:
    """Many lanes into a small table: DMAs add them up beside it, and one pass updates it."""
    sums = Sums(table, values.shape[0])
    for strips in sums.own_batches:
        rows = load_indices(indices, strips)
        mask_inactive(rows, table.shape[0])
        if not unique:
            links, rows = link(rows, indices, strips)
            linked = LinkedSums(links, load_strips(values, strips))
        # A DMA that adds can hang if it skips, so here -1 becomes a spare row, which nobody reads.
        sums.use_spare_rows(rows)
        for step in range(strips.steps):
            section = Section(step, 1, 0, values.shape[1])
            total = load_strips(values, strips, section) if unique else linked.total(step)
            in_hbm, on_chip = sums.pick_next(rows[:, step : step + 1], total)
            nisa.dma_compute(dst=in_hbm, srcs=[in_hbm, on_chip], reduce_op=nl.add)
    sums.add_to_table(out, table)


def update_in_order(
    out: Tensor, table: Tensor, indices: Tensor, values: Tensor, op: str, unique: bool
) -> None:
    """With nothing to combine, the cores take turns at the lanes as they come."""
    count, width = values.shape
    cores = scattering_cores(out)
    # For the last lane to win, the steps must come in the lanes' order: so one at a time.
    most_steps = max(1, min(8, UNIQUE_ELEMENTS // width)) if unique else 1
    steps = even_limit(ceil_div(count, cores * PARTITIONS), most_steps)
    each = steps * PARTITIONS
    for turn in intervals(0, count, cores * each):
        first = min(turn.start + core_index() * each, turn.stop)
        strips = Strips(first, min(each, turn.stop - first), steps)
        rows = load_indices(indices, strips)
        mask_inactive(rows, table.shape[0])
        if not unique:  # A lane yields to any later one of this turn, on either core.
            _, rows = link(rows, indices, Strips(first, turn.stop - first, 1))
            if turn.start > 0:  # The other core may still be setting the same rows.
                wait_for_other_core(out, cores)
        for columns in intervals(0, width, MOST_COLUMNS):
            old = RowReader(table, rows, columns)
            for step in range(steps):
                tile = load_strips(values, strips, Section(step, 1, columns.start, columns.size))
                if op != "set":
                    tile = combined(tile, old.read(step), op, out.dtype)
                write_rows(out, rows[0 : used_partitions(strips), step : step + 1], columns, tile)
