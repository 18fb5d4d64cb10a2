"""Walk along lanes that are sorted by row, so that each row is read and written once.

Each partition walks a strip with a running total, which is finished where the row changes. The
total at the end is the strip's *tail*. Its first row may have begun in earlier strips, so that
row's total, the *head*, is put aside and completed from their tails.
"""

from dataclasses import dataclass

from nki_samples._kernels.chip import PARTITIONS, core_index, is_float
from nki_samples._kernels.cores import hbm_scratch, wait_for_other_core
from nki_samples._kernels.intervals import Interval, even_limit, intervals
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.scatter.combine import combined
from nki_samples._kernels.scatter.links import LinkedSums, link
from nki_samples._kernels.scatter.sort import load_sorted, sort_lanes
from nki_samples._kernels.scatter.tables import RowReader
from nki_samples._kernels.shorthands import (
    PSUM_COLUMNS,
    apply_in_place,
    filled_tile,
    ones_where,
    sbuf_tile,
    staged_tile,
    with_scalar,
    with_tile,
)
from nki_samples._kernels.strips import Strips
from nki_samples._runtime.nki import Tensor, nisa, nl

MOST_STEPS = 256  # A longer sum would drift in float32.
NEUTRAL = {"add": 0, "max": -0x800000, "min": 0x7F800000}  # the bits of 0 and the infinities


@dataclass
class Joins(nl.NKIObject):
    """Masks, with a column for each pair of rows."""

    same: Tensor  # all ones where they are the same row
    neutral: Tensor  # elsewhere, the bits that a total starts from


class Walk(nl.NKIObject):
    """The cores take batches of 128 strips in turn. A batch is known by its first strip."""

    # Of the present batch:
    rows: Tensor  # of each strip's lanes, between those of the lanes before and after it
    lanes: Tensor  # in `values`
    last_rows: Tensor  # of the strips, in HBM
    joins: Joins  # of each lane with the one before
    head_ends: Tensor  # a mask of the step that ends the head
    # Of the present columns too:
    reader: RowReader
    running: Tensor
    head: Tensor

    def __init__(
        self, indices: Tensor, values: Tensor, row_count: int, op: str, cores: int
    ) -> None:
        count, abreast = values.shape[0], cores * PARTITIONS
        self.values = values
        self.op = op
        self.cores = cores
        self.dtype = nl.float32 if is_float(values.dtype) else nl.int32
        self.steps = even_limit(ceil_div(count, abreast), MOST_STEPS)
        self.strips = ceil_div(count, abreast * self.steps) * abreast
        self.keys = sort_lanes(indices, row_count, cores)
        self.all_columns = intervals(0, values.shape[1], PSUM_COLUMNS)
        self.tails = []
        for columns in self.all_columns:
            shape = (self.strips, columns.size)
            self.tails.append(hbm_scratch(shape, self.dtype, f"tails_{columns.start}", cores))

    def load_rows(self, batch: int) -> Tensor:
        """Start a batch."""
        pattern = [[self.steps, PARTITIONS], [1, self.steps + 2]]
        rows, lanes = load_sorted(self.keys, pattern, batch * self.steps - 1)
        self.rows = rows
        self.lanes = lanes
        return rows

    def finished_rows(self, rows: Tensor) -> Tensor:
        """The row that each step but the first finishes, and last the head's; or -1."""
        steps = self.steps
        active = ones_where(rows[:, 1 : steps + 1], nl.greater, -1)  # The others read lane 0.
        self.lanes = with_tile(self.lanes[:, 1 : steps + 1], nl.bitwise_and, active, nl.int32)
        self.last_rows = nl.ndarray((PARTITIONS, 1), dtype=nl.int32, buffer=nl.private_hbm)
        nisa.dma_copy(dst=self.last_rows, src=rows[:, steps : steps + 1])

        changes = with_tile(rows[:, 0 : steps + 1], nl.bitwise_xor, rows[:, 1:], nl.int32)
        nisa.memset(dst=changes[0:1, 0:1], value=1, engine=nisa.engine.vector)  # as a new start
        joins = _joins(changes, self.op)
        self.joins = joins
        firsts = rows[:, 1:2]
        in_head = ones_where(
            with_scalar(rows[:, 1:], nl.bitwise_xor, firsts, nl.int32), nl.equal, 0
        )
        self.head_ends = with_tile(in_head[:, 0:steps], nl.bitwise_xor, in_head[:, 1:], nl.int32)

        # A row is not finished while it is the head's, or if the next lane has it too.
        finished = with_tile(rows[:, 2:], nl.bitwise_or, in_head[:, 1:], nl.int32)
        if steps > 1:
            apply_in_place(finished[:, 0 : steps - 1], nl.bitwise_or, joins.same[:, 2:])
        head, goes_on = finished[:, steps - 1 :], in_head[:, steps:]
        nisa.tensor_tensor(dst=head, data1=firsts, data2=goes_on, op=nl.bitwise_or)
        return finished

    def next_total(self, batch: int, number: int, columns: Interval) -> Tensor:
        """For that column of `finished_rows`. They must be asked for in order."""
        if number == 0:
            self.reader = RowReader(self.values, self.lanes, columns, masked=False)
            self.head = filled_tile((PARTITIONS, columns.size), self.dtype, 0)
            self.take_step(0)
        if number + 1 < self.steps:
            return self.take_step(number + 1)
        return self.complete_head(batch, self.tails[columns.start // PSUM_COLUMNS])

    def take_step(self, step: int) -> Tensor:
        """The running totals with one more lane of each strip."""
        reader, shape = self.reader, self.head.shape
        if step == 0:
            total = staged_tile(shape, self.dtype)
            nisa.tensor_copy(dst=total, src=reader.read(0), engine=nisa.engine.vector)
        else:
            before = _carried(self.running, self.joins, step)
            total = combined(before, reader.read(step), self.op, self.dtype, staged=True)
        ended = staged_tile(shape, self.dtype).view(nl.int32)
        mask = self.head_ends[:, step : step + 1]
        nisa.tensor_scalar(dst=ended, data=total.view(nl.int32), op0=nl.bitwise_and, operand0=mask)
        apply_in_place(self.head.view(nl.int32), nl.bitwise_or, ended)
        self.running = total
        return total

    def complete_head(self, batch: int, tails: Tensor) -> Tensor:
        """Each strip's head, with the tails of all earlier strips that end in the head's row."""
        op, cores, shape = self.op, self.cores, self.head.shape
        earlier = filled_tile(shape, self.dtype, 0)
        tail = self.scanned_tails(earlier)
        head = _extended(self.head, _pass_down(earlier, tail, 1), self.joins, 0, op)

        # That was this batch's strips. The tail before its first holds all earlier ones.
        if core_index() == 1:
            wait_for_other_core(tails, cores)
        if batch > 0:
            earlier = sbuf_tile(shape, self.dtype)
            source = tails.ap(
                pattern=[[0, PARTITIONS], [1, shape[1]]], offset=(batch - 1) * shape[1]
            )
            nisa.dma_copy(dst=earlier, src=source)
            row, _ = load_sorted(self.keys, [[0, PARTITIONS], [1, 1]], batch * self.steps - 1)
            first_and_last = [[self.steps + 2, PARTITIONS], [self.steps - 1, 2]]
            ends = self.rows.ap(pattern=first_and_last, offset=1)
            joins = _joins(with_scalar(ends, nl.bitwise_xor, row, nl.int32), op)
            head = _extended(head, earlier, joins, 0, op)
            tail = _extended(tail, earlier, joins, 1, op)
        if batch + PARTITIONS < self.strips:
            nisa.dma_copy(dst=tails[batch : batch + PARTITIONS, :], src=tail)
        if core_index() == 0:
            wait_for_other_core(tails, cores)
        if batch + (cores - core_index()) * PARTITIONS < self.strips:  # for the next batches
            wait_for_other_core(tails, cores)
        return head

    def scanned_tails(self, spare: Tensor) -> Tensor:
        """Each tail, combined with those of the batch's earlier strips that end in the same row."""
        tail, lasts = sbuf_tile(spare.shape, self.dtype), sbuf_tile((PARTITIONS, 1), nl.int32)
        nisa.tensor_copy(dst=tail, src=self.running, engine=nisa.engine.vector)
        nisa.dma_copy(dst=lasts, src=self.last_rows)
        if self.op == "add":
            links, _ = link(lasts, self.last_rows, Strips(0, PARTITIONS, 1))
            sums = LinkedSums(links, tail)
            return sums.total(0)
        for distance in (1, 2, 4, 8, 16, 32, 64):  # Each doubles the strips that a tail holds.
            before = _pass_down(filled_tile(lasts.shape, nl.int32, -2), lasts, distance)
            joins = _joins(with_tile(lasts, nl.bitwise_xor, before, nl.int32), self.op)
            tail = _extended(tail, _pass_down(spare, tail, distance), joins, 0, self.op)
        return tail


def _pass_down(dst: Tensor, src: Tensor, distance: int) -> Tensor:
    """Give each partition what the one `distance` before it holds, if there is one."""
    nisa.dma_copy(dst=dst[distance:, :], src=src[0 : PARTITIONS - distance, :])
    return dst


def _joins(differences: Tensor, op: str) -> Joins:
    same = ones_where(differences, nl.equal, 0)
    return Joins(same, with_scalar(same, nl.bitwise_xor, -1, nl.int32, nl.bitwise_and, NEUTRAL[op]))


def _extended(total: Tensor, earlier: Tensor, joins: Joins, column: int, op: str) -> Tensor:
    """`total`, combined with `earlier` where that column of `joins` has the same row."""
    return combined(_carried(earlier, joins, column), total, op, total.dtype)


def _carried(total: Tensor, joins: Joins, column: int) -> Tensor:
    """`total` where the row goes on, and elsewhere neutral. A NaN would survive a factor of 0."""
    carried = staged_tile(total.shape, total.dtype)
    nisa.tensor_scalar(
        dst=carried.view(nl.int32),
        data=total.view(nl.int32),
        op0=nl.bitwise_and,
        operand0=joins.same[:, column : column + 1],
        op1=nl.bitwise_or,
        operand1=joins.neutral[:, column : column + 1],
    )
    return carried
