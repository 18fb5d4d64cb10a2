"""Read the rows of a table that indices name.

`mask_inactive` turns a sentinel into row -1. A DMA under `oob_mode.skip` passes over that row, and
so leaves the fill value that the tile held before.
"""

from nki_samples._kernels.chip import PARTITIONS, is_float, itemsize
from nki_samples._kernels.cores import rows_to_a_word
from nki_samples._kernels.lookup import check_extent, check_lookup, lanes_shape
from nki_samples._kernels.rows import (
    GATHER_BYTES,
    GatherOrder,
    as_matrix,
    gather_columns,
    mask_inactive,
    pick_rows,
)
from nki_samples._kernels.shorthands import filled_tile, sbuf_tile
from nki_samples._kernels.strips import load_indices, own_strips, sections, store_strips
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

INT32_MAX = 2147483647
LONGEST_STRIP = 1024


@nki.jit
def gather(table: Tensor, indices: Tensor, fill_value: float = 0) -> Tensor:
    """`table[indices]`, bit for bit.

    `table` is (rows, ...) and `indices` (K,) or (K, 1) of int32 or uint32. A lane whose index is
    outside [0, rows), as `SENTINEL` is, reads no row and gives `fill_value`.
    """
    check_lookup("table", table, "indices", indices)
    shape = lanes_shape(table, indices)
    check_extent("the result", shape, table.dtype)
    assert fill_value not in (None, str(fill_value)), (
        f"fill_value must be a number, got {fill_value}"
    )
    if not is_float(table.dtype):
        in_range = -INT32_MAX - 1 <= fill_value <= INT32_MAX
        assert in_range and float(fill_value) == float(int(fill_value)), (
            f"fill_value must be an integer within int32 for an int32 table, got {fill_value}"
        )

    result = nl.ndarray(shape, dtype=table.dtype, buffer=nl.shared_hbm)
    gather_into(as_matrix(result), as_matrix(table), as_matrix(indices), fill_value)
    return result


def gather_into(result: Tensor, table: Tensor, indices: Tensor, fill_value: float) -> None:
    """Each core takes its share of the lanes, and each partition a strip of those."""
    width, element_bytes = result.shape[1], itemsize(table.dtype)
    columns = min(width, GATHER_BYTES // element_bytes)
    for strips in own_strips(result, LONGEST_STRIP):
        rows = load_indices(indices, strips)
        mask_inactive(rows, table.shape[0])  # A sentinel's row becomes -1.

        # A tile holds one batch of steps, or enough to store whole words.
        order = GatherOrder(rows, gather_columns(rows, columns * element_bytes))
        steps = order.columns if order.columns > 1 else rows_to_a_word(width, table.dtype)
        for section in sections(strips, steps, width, columns):
            picked = exactly_filled(section.steps * section.width, table.dtype, fill_value)
            for step in range(0, section.steps, order.columns):
                named, place = order.at(section.step + step), step * section.width
                in_hbm, on_chip = pick_rows(
                    table, named, section.left, section.width, picked, place
                )
                nisa.dma_copy(dst=on_chip, src=in_hbm, oob_mode=nisa.oob_mode.skip)  # -1 is skipped
            store_strips(result, strips, picked, section)


def exactly_filled(width: int, dtype: str, value: float) -> Tensor:
    """A constant of `memset` may pass through float32, which rounds a large integer."""
    if dtype in (nl.int32, nl.uint32) and not 0 <= value <= 1 << 24:
        tile = sbuf_tile((PARTITIONS, width), dtype)
        nisa.iota(dst=tile.view(nl.int32), pattern=[[0, width]], offset=int(value))
        return tile
    return filled_tile((PARTITIONS, width), dtype, value)
