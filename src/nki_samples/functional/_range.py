"""What becomes of an index out of range that is not padding: an error or, failing that, NaN.

The mode "strict" is "error" without sentinels. Both refuse indices that `jax.jit` traces, and "nan"
is "strict" without that refusal. In any other mode, such an index is inactive.
"""

import math
from collections.abc import Sequence
from typing import Any

from nki_samples._frameworks import apply, can_raise
from nki_samples._host.arrays import dtype_name, full, is_jax, namespace
from nki_samples._operators.indexing.indices import CHECK_RANGE, beside, strays, to_rows
from nki_samples._operators.indexing.layout import Layout

_CHECKED_MODES = ("error", "strict", "nan")


def checked(
    name: str, index: Any, length: int, table: Any, mode: str = "nan", in_place: bool = False
) -> Any:
    """`index` beside `table`, after any check that the mode asks for and that can raise.

    Where nothing can, the caller shows a stray with `stray_fill` or `spoiled`.
    """
    index, padded = beside(table, index), mode == "error"
    if mode not in _CHECKED_MODES:
        return index
    shows_nan = "float" in dtype_name(table) and not in_place
    # JAX's binding refuses the check under `jit`, and makes it under `vmap`.
    if can_raise(index) or (is_jax(index) and (mode != "nan" or not shows_nan)):
        return apply(CHECK_RANGE, name, index, length, padded)
    if not shows_nan:
        raise TypeError(
            f"{name} must be checked for its range, which a graph for a device cannot do, got an "
            "integer table or an update in place, where no NaN can show a bad index; use scatter "
            "or gather in their default mode, where such an index is inactive"
        )
    return index


def checked_rows(
    name: str, indices: Sequence[Any], table: Any, layout: Layout, mode: str, in_place: bool = False
) -> Any:
    """Each lane's row of the matrix, from an index for each of the layout's axes."""
    pairs = zip(indices, layout.lengths, strict=True)
    return to_rows([checked(name, *pair, table, mode, in_place) for pair in pairs], layout)


def stray_fill(index: Any, table: Any) -> float:
    """What a read without padding gives for an index out of range."""
    return 0.0 if can_raise(beside(table, index)) or "float" not in dtype_name(table) else math.nan


def spoiled(result: Any, indices: Sequence[Any], lengths: Sequence[int], mode: str) -> Any:
    """`result`, but NaN throughout for a stray that could raise no error."""
    if mode in _CHECKED_MODES and "float" in dtype_name(result):
        for index, length in zip(indices, lengths, strict=True):
            if not can_raise(index := beside(result, index)):
                stray = strays(index, length, mode == "error").any()
                result = namespace(result).where(stray, full(result, (), math.nan), result)
    return result
