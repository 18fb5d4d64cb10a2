"""Float32 sums of a small table's shape in HBM, into which a DMA adds each step of lanes.

Each core has two tensors of sums, and takes turns between them so that those DMAs overlap; with
more, a later read is reported to overtake them. A sum drifts after 512 additions, so a tensor has a
*layer* of the table's shape for each 512 steps. A layer ends in a spare row for each partition.
"""

from nki_samples._kernels.chip import PARTITIONS, core_count, core_index
from nki_samples._kernels.cores import hbm_scratch, wait_for_other_core
from nki_samples._kernels.intervals import share
from nki_samples._kernels.rows import MOST_COLUMNS, pick_rows
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.scatter.combine import combined
from nki_samples._kernels.scatter.tables import store_in_order
from nki_samples._kernels.shorthands import (
    BANK,
    PSUM_COLUMNS,
    apply_in_place,
    counting,
    filled_tile,
    ones_where,
    with_scalar,
    with_tile,
)
from nki_samples._kernels.strips import (
    Section,
    Strips,
    even_strips,
    load_strips,
    own_strips,
    store_strips,
    whole_strips,
)
from nki_samples._runtime.nki import Tensor, nisa, nl

LAYER_STEPS = 2 * 512  # of one core, in its two tensors


def sums_pay_off(table: tuple[int, ...], values: tuple[int, ...]) -> bool:
    """Whether there are enough lanes to pay for clearing sums of the table's shape."""
    lanes, width = values[0], values[1]
    if lanes <= 4 * PARTITIONS or width != table[1] or width > BANK:
        return False
    layers = ceil_div(lanes, LAYER_STEPS * PARTITIONS)
    return table[0] <= 256 * min(lanes, 1 << 21) // layers // width


class Sums(nl.NKIObject):
    """They start at zero. The cores share the lanes."""

    def __init__(self, table: Tensor, lanes: int) -> None:
        row_count, width = table.shape
        spacing = ceil_div(16, width)  # Rows within 64 bytes are reported to wait for one another.
        first, stop = share(lanes, core_count(), core_index())
        self.own_batches = even_strips(first, stop, min(8, 3072 // width))
        self.spare_rows = counting((PARTITIONS, 1), row_count, down=spacing)
        self.layers = ceil_div(ceil_div(lanes, core_count()), LAYER_STEPS * PARTITIONS)
        self.layer_rows = row_count + PARTITIONS * spacing
        self.steps_added = 0
        self.tensors = []
        shape = (self.layers * self.layer_rows, width)
        for number in range(2 * core_count()):
            self.tensors.append(hbm_scratch(shape, nl.float32, f"sums_{number}", core_count()))

        most_steps = min(MOST_COLUMNS // width, ceil_div(row_count, PARTITIONS))
        zeros = filled_tile((PARTITIONS, most_steps * width), nl.float32, 0)
        for layer in range(0, shape[0], self.layer_rows):
            for strips in whole_strips(layer, layer + row_count, most_steps, PARTITIONS):
                for own in self.tensors[2 * core_index() : 2 * core_index() + 2]:
                    store_in_order(own, strips, zeros, Section(0, strips.steps, 0, width))

    def use_spare_rows(self, rows: Tensor) -> None:
        """Put the partition's spare row in place of each -1."""
        active = ones_where(rows, nl.greater, -1)
        kept_bits = with_scalar(active, nl.bitwise_or, self.spare_rows, nl.int32)
        apply_in_place(rows, nl.bitwise_and, kept_bits)

    def pick_next(self, rows: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
        """Both ends of the DMA that adds the next step's `totals` to those `rows`."""
        own = self.tensors[2 * core_index() + self.steps_added % 2]
        width = own.shape[1]
        layer_start = self.steps_added // LAYER_STEPS * self.layer_rows * width
        self.steps_added += 1
        return pick_rows(own, rows, layer_start, width, totals)

    def add_to_table(self, out: Tensor, table: Tensor) -> None:
        """Write this core's rows of `out`: the table's, plus all their sums, rounded once."""
        for tensor in self.tensors:
            wait_for_other_core(tensor, core_count())
        for strips in own_strips(out, PSUM_COLUMNS // out.shape[1]):
            current, total = load_strips(table, strips), load_strips(self.tensors[0], strips)
            for number in range(1, len(self.tensors) * self.layers):
                layer, which = divmod(number, len(self.tensors))
                moved = Strips(strips.first + layer * self.layer_rows, strips.count, strips.steps)
                addend = load_strips(self.tensors[which], moved)
                total = combined(total, addend, "add", nl.float32, staged=True)
            updated = with_tile(total, nl.add, current, table.dtype)
            # Adding zero would change the bits of a -0.0 or a NaN in a row that no lane names.
            changed = with_scalar(total.view(nl.int32), nl.not_equal, 0.0, nl.uint8)
            nisa.tensor_copy_predicated(dst=current, src=updated, predicate=changed)
            store_strips(out, strips, current)
