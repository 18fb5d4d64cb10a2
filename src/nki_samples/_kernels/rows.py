"""Indirect DMAs, which move the rows that indices name. Each is in range, or -1 to skip."""

import math

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.intervals import intervals
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._kernels.shorthands import apply_in_place, halves, ones_where, sbuf_tile, with_both
from nki_samples._kernels.versions import HAS_NKI_0_7, is_trn2
from nki_samples._runtime.nki import Tensor, nisa, nl

MOST_COLUMNS = 4096  # of a row, in one DMA
MOST_BATCHED = 32  # columns of indices in one gather, that a device was seen to take
GATHER_BYTES = 16384  # that one gather brings to a partition


def as_matrix(tensor: Tensor) -> Tensor:
    """The tensor as (rows, width)."""
    return tensor.reshape((tensor.shape[0], product(tensor.shape[1:])))


def mask_inactive(indices: Tensor, row_count: int) -> None:
    """Put -1 in place of each sentinel, and of any other index outside [0, row_count)."""
    # float32 rounds above 2**24, so compare by halves. A negative index has the largest high half.
    limit_high, limit_low = divmod(row_count, 65536)
    low, high = halves(indices, 0, 2), halves(indices, 1, 2)
    with_carry = with_both(low, nl.greater_equal, float(limit_low), nl.add, high)
    mask_above(indices, with_carry, limit_high)


def mask_above(rows: Tensor, measure: Tensor, limit: int) -> None:
    """Put -1 in place of each row whose measure exceeds the limit."""
    apply_in_place(rows, nl.bitwise_or, ones_where(measure, nl.greater, limit))


def pick_rows(
    table: Tensor, rows: Tensor, left: int, width: int, tile: Tensor, place: int = 0
) -> tuple[Tensor, Tensor]:
    """Both ends of an indirect DMA: those columns of the `rows` of `table`, and `tile`.

    `tile` counts from its column `place`. Columns past the table's last go on into the next rows.
    """
    height, pitch = rows.shape[0], table.shape[1]
    if rows.shape[1] > 1:  # A batched gather has only this form, and fills the whole tile.
        pattern = [[width, height * rows.shape[1]], [1, width]]
        return table.ap(pattern=pattern, offset=left, vector_offset=rows, indirect_dim=0), tile
    runs = [[1, width]]
    if left % pitch + width > pitch:  # As in AWS's kernels, no run then leaves its row.
        run = math.gcd(pitch, math.gcd(left, width))
        runs = [[run, width // run], [1, run]]
    pattern = [[pitch, height]] + runs
    in_hbm = table.ap(pattern=pattern, offset=left, vector_offset=rows, indirect_dim=0)
    return in_hbm, tile.ap(pattern=[[tile.shape[1], height]] + runs, offset=place)


def gather_columns(rows: Tensor, run_bytes: int) -> int:
    """How many columns of `rows` one gather should take, if each index fetches `run_bytes`."""
    columns = rows.shape[1]
    # Putting the indices in order pays only for many short runs.
    if not (HAS_NKI_0_7 and is_trn2()) or columns < 16 or run_bytes > 2048:
        return 1
    # About eight gathers let other work overlap them, and fours make whole words of any dtype.
    return min(4 * ceil_div(columns, 32), min(MOST_BATCHED, GATHER_BYTES // run_bytes))


class GatherOrder(nl.NKIObject):
    """`rows`, for gathers of `columns` at a time that put row `rows[p, m]` at [p, m].

    A gather reads its indices down the columns, but fills one partition after another. So the
    indices go to HBM a partition at a time, and come back a column at a time.
    """

    ordered: list[Tensor]

    def __init__(self, rows: Tensor, columns: int) -> None:
        self.rows = rows
        self.columns = columns
        self.in_hbm = []
        self.ordered = []
        if columns > 1:
            for batch in intervals(0, rows.shape[1], columns):
                copy = nl.ndarray((PARTITIONS, batch.size), dtype=nl.int32, buffer=nl.private_hbm)
                nisa.dma_copy(dst=copy, src=rows[:, batch.start : batch.stop])
                self.in_hbm.append(copy)

    def at(self, column: int) -> Tensor:
        """The batch that starts at that column."""
        if self.columns == 1:
            return self.rows[:, column : column + 1]
        number = column // self.columns
        # Load one ahead, so that no gather waits for its indices.
        for ahead in range(len(self.ordered), min(number + 2, len(self.in_hbm))):
            copy = self.in_hbm[ahead]
            ordered = sbuf_tile(copy.shape, nl.int32)
            by_columns = [[1, PARTITIONS], [PARTITIONS, copy.shape[1]]]
            nisa.dma_copy(dst=ordered, src=copy.ap(pattern=by_columns))
            self.ordered.append(ordered)
        return self.ordered[number]


def gather_rows(table: Tensor, rows: Tensor, left: int, width: int, skip: bool) -> Tensor:
    """Those columns of the rows that a batch names, side by side in a new tile.

    Wrong results are reported with skipping, so `skip` is only for rows that may be -1.
    """
    tile = sbuf_tile((PARTITIONS, rows.shape[1] * width), table.dtype)
    in_hbm, on_chip = pick_rows(table, rows, left, width, tile)
    mode = nisa.oob_mode.skip if skip else nisa.oob_mode.error
    nisa.dma_copy(dst=on_chip, src=in_hbm, oob_mode=mode)
    return tile
