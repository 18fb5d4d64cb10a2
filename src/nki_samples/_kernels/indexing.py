"""`atomic_rmw` and `gather` as `functional` launches them, on checked matrices of more dtypes.

Here a lane that is wider than the table covers as many consecutive rows.
"""

from nki_samples._kernels.atomic_rmw import update
from nki_samples._kernels.gather import gather_into
from nki_samples._kernels.rows import as_matrix
from nki_samples._runtime.nki import Tensor, nki, nl


@nki.jit
def update_copy(table: Tensor, op: str, unique: bool, indices: Tensor, values: Tensor) -> Tensor:
    result = nl.ndarray(table.shape, dtype=table.dtype, buffer=nl.shared_hbm)
    update(result, table, indices, values, op, unique, copy=True)
    return result


@nki.jit
def update_rows(table: Tensor, op: str, unique: bool, indices: Tensor, values: Tensor) -> Tensor:
    update(table, table, indices, values, op, unique, copy=False)
    return table


@nki.jit
def read_rows(table: Tensor, indices: Tensor, fill_value: float, width: int) -> Tensor:
    result = nl.ndarray((indices.shape[0], width), dtype=table.dtype, buffer=nl.shared_hbm)
    gather_into(result, table, as_matrix(indices), fill_value)
    return result
