"""Read a table's rows and a batch's values, and fill a table that scatters go into next."""

from nki_samples._kernels.chip import PARTITIONS, core_count, itemsize
from nki_samples._kernels.cores import own_share, wait_for_other_core
from nki_samples._kernels.intervals import Interval
from nki_samples._kernels.rows import (
    MOST_COLUMNS,
    GatherOrder,
    gather_columns,
    gather_rows,
    mask_above,
    pick_rows,
)
from nki_samples._kernels.shorthands import counting
from nki_samples._kernels.strips import (
    Section,
    Strips,
    load_strips,
    sections,
    store_strips,
    whole_strips,
)
from nki_samples._runtime.nki import Tensor, nisa, nl


class RowReader(nl.NKIObject):
    """Some columns of the `rows` of a table, a step at a time.

    `masked` rows may be -1. The others are lanes, which batched gathers would only make late.
    """

    tiles: list[Tensor]

    def __init__(self, table: Tensor, rows: Tensor, columns: Interval, masked: bool = True) -> None:
        most = gather_columns(rows, columns.size * itemsize(table.dtype)) if masked else 1
        self.table = table
        self.order = GatherOrder(rows, most)
        self.steps = rows.shape[1]
        self.left = columns.start
        self.width = columns.size
        self.skip = masked
        self.tiles = []

    def read(self, step: int) -> Tensor:
        """Reads and writes of a table wait for each other, so a dozen steps are read at once."""
        order, done = self.order, len(self.tiles)
        if done < step + 4:  # A little ahead, so that the engines have work meanwhile.
            for first in range(done, min(done + 12, self.steps), order.columns):
                picked = gather_rows(self.table, order.at(first), self.left, self.width, self.skip)
                for left in range(0, picked.shape[1], self.width):
                    self.tiles.append(picked[:, left : left + self.width])
        return self.tiles[step]


def copy_table(copy: Tensor, table: Tensor) -> None:
    """Fill `copy`, so that either core may scatter into it next."""
    length, width = copy.shape
    first, stop = own_share(copy, length, width, core_count())
    for strips in whole_strips(first, stop, MOST_COLUMNS // width, PARTITIONS):
        for section in sections(strips, strips.steps, width, MOST_COLUMNS):
            tile = load_strips(table, strips, section)
            if core_count() > 1:  # The barrier keeps the order.
                store_strips(copy, strips, tile, section)
            else:
                store_in_order(copy, strips, tile, section)
    wait_for_other_core(copy, core_count())


def store_in_order(table: Tensor, strips: Strips, tile: Tensor, section: Section) -> None:
    """Store whole strips by an indirect DMA, since a later one could overtake a plain copy."""
    rows = counting((PARTITIONS, 1), strips.first, down=strips.steps)
    mask_above(rows, counting((PARTITIONS, 1), 1, down=1), strips.count // strips.steps)
    in_hbm, on_chip = pick_rows(table, rows, section.left, section.steps * section.width, tile)
    nisa.dma_copy(dst=in_hbm, src=on_chip, oob_mode=nisa.oob_mode.skip)
