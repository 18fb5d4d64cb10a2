"""The weighted gather: each lane sums some rows of a table, its *taps*, times their weights.

An index names a *window* of taps: a box in a picture, whose pixels are the table's rows. A point
of a grid has one window. A piece of a bag has several, of one row each.

A tap of weight zero is inactive. Its bits are cleared, since zero times a NaN is a NaN.
"""

from nki_samples._kernels.chip import PARTITIONS, itemsize
from nki_samples._kernels.rows import GatherOrder, gather_columns, gather_rows
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._kernels.shorthands import (
    BANK,
    apply_in_place,
    multiply_add,
    nan_marks,
    ones_where,
    psum_tile,
    restore_nans,
    sbuf_tile,
    with_scalar,
)
from nki_samples._kernels.strips import Section, Strips, load_strips, sections, store_strips
from nki_samples._runtime.nki import Tensor, nisa, nl

CHANNELS = BANK  # taken at a time
WIDE = 48  # channels from which two instructions a tap are faster than three for all taps
TERMS = 2048  # in a partition of one tile, unless one step has more
MOST_WINDOWS = 32  # in a partition of one tile


def longest_strip(taps: int) -> int:
    """The weights of a strip are all on chip at once."""
    return TERMS // max(taps, 8)


def step_instructions(windows: int, box: tuple, channels: int) -> int:
    """At most, for the sums or the dot products of 128 lanes."""
    if channels < WIDE:
        return 2 * windows * box[0] + 3
    return ceil_div(channels, CHANNELS) * (3 * windows * product(box) + 4)


class TapWindows(nl.NKIObject):
    """Those of some strips, `each` for a lane. They all lie inside the table.

    `starts` has their first rows, `box` is (depth, height, width), and `lengths` are a picture's.
    """

    def __init__(
        self, table: Tensor, starts: Tensor, each: int, box: tuple, lengths: tuple
    ) -> None:
        depth, height, width = box
        channels = min(table.shape[1], CHANNELS)
        self.table = table
        self.each = each
        self.box = box
        self.lengths = lengths
        self.most_steps = max(1, min(MOST_WINDOWS, TERMS // (product(box) * channels)) // each)
        size = 1
        if depth * height == 1 and channels == table.shape[1]:  # Then a window is one run.
            size = gather_columns(starts, width * channels * itemsize(table.dtype))
        while self.most_steps * each % size > 0:
            size -= 1
        self.order = GatherOrder(starts, size)

    def gather(self, section: Section) -> list[Tensor]:
        """The section's taps in order, in *slabs* of (128, some taps, channels).

        Each DMA has its own slab, since those that write one tile wait for each other.
        """
        table, order = self.table, self.order
        depth, height, width = self.box
        pitch = table.shape[1]
        line_pitch = self.lengths[-1] * pitch
        # A slab is a line of its window or, where whole pixels make each line one run, all lines.
        if section.width == pitch:
            lines, runs = height, [[line_pitch, height], [1, width * pitch]]
        else:
            lines, runs = 1, [[pitch, width], [1, section.width]]
        slabs = []
        for window in range(0, section.steps * self.each, order.columns):
            starts = order.at(section.step * self.each + window)
            shape = (PARTITIONS, starts.shape[1] * lines * width, section.width)
            for line in range(0, depth * height, lines):
                face, below = divmod(line, height)
                offset = (face * self.lengths[-2] + below) * line_pitch + section.left
                slabs.append(_gather_runs(table, starts, offset, runs).reshape(shape))
        return slabs


def _gather_runs(table: Tensor, starts: Tensor, offset: int, runs: list[list[int]]) -> Tensor:
    count, length = runs[0][1], runs[1][1]
    if count == 1:
        return gather_rows(table, starts, offset, length, skip=False)
    tile = sbuf_tile((PARTITIONS, count, length), table.dtype)
    pattern = [[table.shape[1], PARTITIONS]] + runs
    in_hbm = table.ap(pattern=pattern, offset=offset, vector_offset=starts, indirect_dim=0)
    nisa.dma_copy(dst=tile, src=in_hbm)
    return tile


def weigh_taps(
    result: Tensor, strips: Strips, windows: TapWindows, weights: Tensor, op: str
) -> None:
    """Store the sums, or with `op` "max" the maxima. `weights` is (128, steps, taps) in float32."""
    channels = result.shape[1]
    by_tap = channels >= WIDE and op == "add"
    # A mask of 32 bits clears 16-bit channels in pairs.
    narrow = by_tap and channels % 2 == 1 and itemsize(windows.table.dtype) == 2
    masks = ones_where(weights, nl.not_equal, 0, nl.int16 if narrow else nl.int32)
    for section in sections(strips, windows.most_steps, channels, CHANNELS):
        slabs = windows.gather(section)
        sums = sbuf_tile((PARTITIONS, section.steps, section.width), result.dtype)
        if by_tap:
            _sum_tap_by_tap(sums, slabs, weights, masks, section)
        else:
            _reduce_at_once(sums, slabs, weights, masks, section, op)
        store_strips(result, strips, sums, section)


def _sum_tap_by_tap(
    sums: Tensor, slabs: list[Tensor], weights: Tensor, masks: Tensor, section: Section
) -> None:
    taps, bits = weights.shape[2], []
    for slab in slabs:
        for tap in range(slab.shape[1]):
            bits.append(slab.view(masks.dtype)[:, tap, :])
    for step in range(section.steps):
        cleared = []
        for tap in range(taps):
            mask = masks[:, section.step + step, tap : tap + 1]
            cleared.append(with_scalar(bits[step * taps + tap], nl.bitwise_and, mask, masks.dtype))
        # The Vector engine adds twice as fast when one addend is in PSUM.
        total = psum_tile((PARTITIONS, section.width))
        for tap in range(taps):
            dst = sums[:, step, :] if tap == taps - 1 else total
            data = cleared[tap].view(slabs[0].dtype)
            weight = weights[:, section.step + step, tap : tap + 1]
            if taps == 1:  # The Scalar engine would flush a subnormal that only passes through.
                vector = nisa.engine.vector
                nisa.tensor_scalar(
                    dst=dst, data=data, op0=nl.multiply, operand0=weight, engine=vector
                )
            elif tap == 0:
                nisa.activation(dst=dst, op=nl.copy, data=data, scale=weight)
            else:
                multiply_add(dst, data, weight, total)


def _reduce_at_once(
    sums: Tensor, slabs: list[Tensor], weights: Tensor, masks: Tensor, section: Section, op: str
) -> None:
    taps, width = weights.shape[2], section.width
    terms, done = sbuf_tile((PARTITIONS, section.steps * taps, width), nl.float32), 0
    for slab in slabs:
        count = slab.shape[1]
        factors = for_each_channel(weights, section.step * taps + done, count, width)
        place = terms[:, done : done + count, :]
        nisa.tensor_tensor(dst=place, data1=slab, data2=factors, op=nl.multiply)
        done += count
    clear_inactive(terms, masks, section.step)

    steps, size = section.steps, taps * width
    taps_last = [[steps * size, PARTITIONS], [size, steps], [1, width], [width, taps]]
    reduce = nl.add if op == "add" else nl.maximum
    nisa.tensor_reduce(dst=sums, op=reduce, data=terms.ap(pattern=taps_last), axis=3)
    if op == "max":
        marks, summed = nan_marks(terms), sbuf_tile(sums.shape, nl.bfloat16)
        nisa.tensor_reduce(dst=summed, op=nl.add, data=marks.ap(pattern=taps_last), axis=3)
        restore_nans(sums, sums, summed)


def tap_dots(strips: Strips, windows: TapWindows, grad: Tensor) -> Tensor:
    """(128, steps, taps): the gradient for the weights, with one window a lane."""
    taps = product(windows.box)
    dots = sbuf_tile((PARTITIONS, strips.steps, taps), nl.float32)
    for section in sections(strips, windows.most_steps, grad.shape[1], CHANNELS):
        grads = load_strips(grad, strips, section)
        terms, done = sbuf_tile((PARTITIONS, section.steps * taps, section.width), nl.float32), 0
        for slab in windows.gather(section):
            count = slab.shape[1]
            steps = ceil_div(count, taps)  # More than one only in a batched gather.
            factors = for_each_tap(grads, done // taps, steps, count // steps, section.width)
            place = terms[:, done : done + count, :]
            nisa.tensor_tensor(dst=place, data1=slab, data2=factors, op=nl.multiply)
            done += count
        place = dots[:, section.step : section.step + section.steps, :]
        sums = place if section.left == 0 else sbuf_tile(place.shape, nl.float32)
        nisa.tensor_reduce(dst=sums, op=nl.add, data=terms, axis=2)
        if section.left > 0:
            apply_in_place(place, nl.add, sums)
    return dots


def for_each_channel(by_tap: Tensor, first: int, count: int, width: int) -> Tensor:
    """Of a tile of (128, steps, taps): `count` taps from `first` on, each `width` times."""
    pattern = [[by_tap.shape[1] * by_tap.shape[2], PARTITIONS], [1, count], [0, width]]
    return by_tap.ap(pattern=pattern, offset=first)


def for_each_tap(tile: Tensor, first: int, steps: int, taps: int, width: int) -> Tensor:
    """Of a tile of strips: `steps` from `first` on, each `taps` times."""
    pattern = [[tile.shape[1], PARTITIONS], [width, steps], [0, taps], [1, width]]
    return tile.ap(pattern=pattern, offset=first * width)


def clear_inactive(terms: Tensor, masks: Tensor, step: int) -> None:
    """`terms` is (128, taps, channels) in float32, with the taps of the steps from `step` on."""
    repeated = for_each_channel(masks, step * masks.shape[2], terms.shape[1], terms.shape[2])
    apply_in_place(terms.view(nl.int32), nl.bitwise_and, repeated)
