"""How two cores share a matrix in HBM."""

import math

from nki_samples._kernels.chip import core_count, core_index, itemsize
from nki_samples._kernels.intervals import share
from nki_samples._kernels.rows import pick_rows
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.shorthands import filled_tile
from nki_samples._runtime.nki import Tensor, nisa, nl

WORD = 4  # bytes. Two cores that write parts of the same word corrupt it.


def rows_to_a_word(width: int, dtype: str) -> int:
    """The fewest rows of that width that make whole words."""
    return WORD // math.gcd(WORD, width % WORD * itemsize(dtype))


def scattering_cores(matrix: Tensor) -> int:
    """Only one core may write scattered rows, if neighbouring rows share a word."""
    return core_count() if rows_to_a_word(matrix.shape[1], matrix.dtype) == 1 else 1


def own_share(result: Tensor, length: int, pitch: int, cores: int) -> tuple[int, int]:
    """Start and stop of this core's part of `length` rows or columns, which lie `pitch` apart."""
    unit = rows_to_a_word(pitch, result.dtype)
    start, stop = share(ceil_div(length, unit), cores, core_index())
    if start == stop:
        store_nothing(result)
    return min(start * unit, length), min(stop * unit, length)


def store_nothing(result: Tensor) -> None:
    """The compiler wants each core to store into each output."""
    nowhere = filled_tile((16, 1), nl.int32, -1)
    in_hbm, nothing = pick_rows(result, nowhere, 0, 1, filled_tile((16, 1), result.dtype, 0))
    nisa.dma_copy(dst=in_hbm, src=nothing, oob_mode=nisa.oob_mode.skip)


def hbm_scratch(shape: tuple[int, int], dtype: str, name: str, cores: int) -> Tensor:
    """HBM that those cores see. One core has shared HBM only for its outputs."""
    buffer = nl.shared_hbm if cores > 1 else nl.private_hbm
    return nl.ndarray(shape, dtype=dtype, buffer=buffer, name=name)


def wait_for_other_core(tensor: Tensor, cores: int) -> None:
    """Let this core see all that the other, if there is one, has written to `tensor`."""
    if cores > 1:
        nisa.core_barrier(data=tensor, cores=(0, 1))
