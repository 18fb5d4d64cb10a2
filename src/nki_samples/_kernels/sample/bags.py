"""The weighted gather on rows that indices name. Each of `rows` lies inside the table."""

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.sample.weighted import TapWindows, longest_strip, tap_dots, weigh_taps
from nki_samples._kernels.strips import load_strips, own_strips, store_strips
from nki_samples._runtime.nki import Tensor, nki, nl

ONE_ROW = (1, 1, 1)  # as a window


@nki.jit
def reduce_rows(table: Tensor, rows: Tensor, weights: Tensor, op: str, dtype: str) -> Tensor:
    """For each lane, the sum or maximum of `table[rows[lane, tap]] * weights[lane, tap]`."""
    lanes, taps = rows.shape
    result = nl.ndarray((lanes, table.shape[1]), dtype=dtype, buffer=nl.shared_hbm)
    for strips in own_strips(result, longest_strip(taps)):
        windows = TapWindows(table, load_strips(rows, strips), taps, ONE_ROW, ONE_ROW)
        own_weights = load_strips(weights, strips).reshape((PARTITIONS, strips.steps, taps))
        weigh_taps(result, strips, windows, own_weights, op)
    return result


@nki.jit
def dot_rows(table: Tensor, rows: Tensor, vectors: Tensor) -> Tensor:
    """For each lane, the dot product of `table[rows[lane, 0]]` with `vectors[lane]`."""
    result = nl.ndarray(rows.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    for strips in own_strips(result, longest_strip(1)):
        windows = TapWindows(table, load_strips(rows, strips), 1, ONE_ROW, ONE_ROW)
        store_strips(result, strips, tap_dots(strips, windows, vectors))
    return result
