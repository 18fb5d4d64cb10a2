"""Launch the scatter, gather and elementwise kernels on checked arrays, which may be empty.

`table` is (R, width), `rows` is int32 of shape (K,), and `values` is (K, width). Float values may
have another float dtype than their table. `"set"` and `gather` take any dtype of 1, 2 or 4 bytes.
"""

from math import gcd
from typing import Any, NamedTuple

import numpy as np

from nki_samples import SENTINEL
from nki_samples._host.arrays import (
    arange,
    astype,
    contiguous,
    copy,
    dtype_for,
    dtype_name,
    full,
    is_tensor,
    namespace,
    to_numpy,
)
from nki_samples._kernels import elementwise
from nki_samples._kernels.indexing import read_rows, update_copy, update_rows
from nki_samples._kernels.rows import MOST_COLUMNS
from nki_samples._kernels.scatter.sums import sums_pay_off
from nki_samples._kernels.shorthands import PSUM_COLUMNS
from nki_samples._operators.cache import cached
from nki_samples._operators.shapes import check_size
from nki_samples._runtime.backend import backend
from nki_samples._runtime.launch import launch, launch_in_place
from nki_samples._runtime.nki import nl

_FLOATS = ("float32", "bfloat16", "float16")
# What every stack passes to a kernel as it is.
_PASSED = (*_FLOATS, "float8_e5m2", "int32", "uint32", "int16", "uint16", "int8", "uint8")
# By operator, the lanes that keep both cores busy. Adding more than 128 would mean linking steps.
_ENOUGH_LANES = {"add": 128, "set": 512, "max": 2048, "min": 2048}
_NARROWEST_PIECE = 512
_TERMS = "the gradient's float32 terms"


def scatter(table: Any, rows: Any, values: Any, op: str, unique: bool) -> Any:
    """A new table."""
    if 0 in (*table.shape, *rows.shape):
        return copy(table)
    return _updated(update_copy, table, rows, values, op, unique)


def scatter_(table: Any, rows: Any, values: Any, op: str, unique: bool) -> None:
    """Update the rows that are named, and write no others: another thread may own those."""
    if 0 in (*table.shape, *rows.shape):
        return
    if is_tensor(table) and table.is_cpu:
        table, rows, values = to_numpy(table), to_numpy(rows), to_numpy(values)
    values = copy(values)  # They might be a view of the table, and a device hides its addresses.
    device = table.device.type if is_tensor(table) else "cpu"
    if device == "xla":  # where a view may not pass an update on
        table.copy_(_updated(update_rows, table, rows, values, op, unique))
        return
    cuts, matrix = _cuts(table.shape, len(rows), op, unique), contiguous(table)
    swept = op == "add" and sums_pay_off(table.shape, values.shape)  # Pieces are too few for that.
    # A device runs one launch at a time. Host memory is copied there and back, or swept by sums.
    if device == "cpu" and (backend() != "emulator" or len(cuts) > 1 or swept):
        matrix = copy(table)
    for cut in cuts:
        arrays = cut.lanes(rows, table.shape), cut.pieces(values)
        launch_in_place(update_rows, cut.table(matrix), op, unique, *arrays)
    if matrix is not table and device == "cpu":
        named = rows[(rows >= 0) & (rows < len(table))]
        table[named] = matrix[named]
    elif matrix is not table:
        table[...] = matrix


def gather(table: Any, rows: Any, fill_value: float) -> Any:
    if 0 in (*table.shape, *rows.shape):
        return full(table, (*rows.shape, table.shape[1]), fill_value)
    bits, name = _as_bits(table), dtype_name(table)
    if name in _PASSED and "float" in name:
        fill_value = float(fill_value)
    else:  # A kernel's integers are signed.
        held = "int32" if name == "uint32" else dtype_name(bits)
        fill_value = np.array(fill_value, name).view(held).item()
    parts = []
    for cut in _cuts(table.shape, len(rows), "set", False):
        lanes = cut.lanes(rows, table.shape)
        part = launch(read_rows, cut.table(bits), lanes, fill_value, cut.width)
        parts.append(_matrix(part, cut.stop - cut.start))
    return _viewed(parts[0] if len(parts) == 1 else namespace(bits).concat(parts, axis=1), name)


def scale(values: Any, factor: float, dtype: str | None = None) -> Any:
    """`values * factor`. Floats may give any float `dtype`."""
    dtype = dtype or dtype_name(values)
    factor = int(factor) if dtype == "int32" else float(factor)
    return _elementwise(elementwise.scale, dtype, [values], factor)


def equal(left: Any, right: Any) -> Any:
    check_size(_TERMS, left.shape, 4)
    return _elementwise(elementwise.equal, "float32", [left, right])


def weigh(values: Any, weights: Any, dtype: str) -> Any:
    check_size(_TERMS, values.shape, 4)
    return _elementwise(elementwise.weigh, dtype, [values, weights])


def _elementwise(kernel: Any, dtype: str, arrays: list[Any], *constants: float) -> Any:
    shape = arrays[0].shape
    if 0 in shape:
        return full(arrays[0], shape, 0, dtype)
    columns = [contiguous(array).reshape(-1, 1) for array in arrays]
    return launch(kernel, *columns, *constants, getattr(nl, dtype)).reshape(shape)


def _updated(kernel: Any, table: Any, rows: Any, values: Any, op: str, unique: bool) -> Any:
    """What `kernel` returns. A second launch updates the result of the first in place."""
    result, name = table, dtype_name(table)
    for cut in _cuts(table.shape, len(rows), op, unique):
        arrays = cut.lanes(rows, table.shape), cut.pieces(values)
        result, kernel = launch(kernel, cut.table(result), op, unique, *arrays), update_rows
    return _viewed(_matrix(result, table.shape[1]), name)


class _Cut(NamedTuple):
    """Columns `start` to `stop` of each row, as lanes of `width` in a table `pitch` wide."""

    start: int
    stop: int
    width: int
    pitch: int

    def table(self, table: Any) -> Any:
        return _matrix(_as_bits(table), self.pitch)

    def lanes(self, rows: Any, shape: tuple[int, int]) -> Any:
        if self.width == shape[1]:
            return contiguous(rows)
        rows, count = rows[:, None], (self.stop - self.start) // self.width
        places = (self.start + arange(rows, count) * self.width) // self.pitch
        active = (rows >= 0) & (rows < shape[0])
        return namespace(rows).where(active, rows * (shape[1] // self.pitch) + places, -1).ravel()

    def pieces(self, values: Any) -> Any:
        whole = self.stop - self.start == values.shape[1]
        return _matrix(_as_bits(values if whole else values[:, self.start : self.stop]), self.width)


@cached
def _cuts(shape: tuple[int, int], lanes: int, op: str, unique: bool) -> list[_Cut]:
    """A lane fills one partition, so a few wide rows are cut into pieces, each a lane of its own.

    If no good number of pieces divides a row, a second cut takes the columns that are left.
    """
    row_count, width = shape
    most = min(width // _NARROWEST_PIECE, _ENOUGH_LANES["set" if unique else op] // lanes)
    uncut = [_Cut(0, width, width, width)]
    if width <= PSUM_COLUMNS or most < 2 or row_count * width > SENTINEL:
        return uncut
    for count in range(most, most // 2, -1):
        if width % count == 0:
            return [_Cut(0, width, width // count, width // count)]
    if width <= MOST_COLUMNS:  # which is not worth a second launch
        return uncut
    piece = width // most
    whole, pitch = most * piece, gcd(width, piece, PSUM_COLUMNS)
    return [_Cut(0, whole, piece, pitch), _Cut(whole, width, width - whole, pitch)]


def _matrix(array: Any, width: int) -> Any:
    return array if array.shape[1] == width else array.reshape(-1, width)


def _as_bits(array: Any) -> Any:
    """A contiguous array of a dtype that a kernel takes."""
    name = dtype_name(array)
    return _viewed(contiguous(array), name if name in _PASSED else f"uint{8 * array.itemsize}")


def _viewed(array: Any, dtype: str) -> Any:
    if dtype_name(array) == dtype:
        return array
    if is_tensor(array) and array.device.type == "xla" and "bool" in (dtype, dtype_name(array)):
        return astype(array, dtype)  # torch-xla can view no tensor as another dtype on the device.
    return array.view(dtype_for(array, dtype))
