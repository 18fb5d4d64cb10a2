"""The dtypes that a table may have, and the numbers and values that may go into it."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from nki_samples._host.arrays import astype, dtype_name, full, is_jax, is_tensor, namespace
from nki_samples.functional._arguments import (
    FLOATS,
    cast_advice,
    check_array,
    check_dense,
    is_array,
    plain,
    shown,
)

#: The dtypes that `"add"` takes.
SUMMED = (*FLOATS, "int32")

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_INTEGER_RANGES = {"bool": (0, 1)} | {
    name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in _INTEGERS
}
_FLOAT_NAMES = (*FLOATS, "float64", "complex64", *(n for n in dir(ml_dtypes) if "float8" in n))
_LARGEST_FLOATS = {name: float(ml_dtypes.finfo(np.dtype(name)).max) for name in _FLOAT_NAMES}
_WITH_INFINITY = [name for name in _FLOAT_NAMES if np.isinf(np.array(np.inf).astype(name))]


def check_table(name: str, table: Any, moves_bits: bool, advice: str | None = None) -> None:
    """`"set"` and gathers only move bits, so they take any dtype of up to eight bytes."""
    if not moves_bits:
        return check_array(name, table, SUMMED, advice)
    check_dense(name, table, advice)
    found = dtype_name(table)
    if found not in _INTEGER_RANGES and found not in _LARGEST_FLOATS:
        advice = cast_advice(name, table, "float32") if advice is None else advice
        raise TypeError(
            f"{name} must be bool or a number of 1, 2, 4 or 8 bytes, got {found}{advice}"
        )


def number(name: str, value: Any, table: Any, may_overflow: bool = False) -> float:
    """A constant that the table's dtype holds. A float may be rounded, as in a cast."""
    given, value, dtype = value, plain(value), dtype_name(table)
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number, got {shown(given)}")
    if dtype in _INTEGER_RANGES:
        smallest, largest = _INTEGER_RANGES[dtype]
        if not (smallest <= value <= largest and value == int(value)):
            article = "an" if dtype.startswith("int") else "a"
            raise ValueError(
                f"{name} must be an integer within {dtype} for {article} {dtype} table, "
                f"got {shown(value)}"
            )
        return int(value)
    if isinstance(value, int) and abs(value) >= 2**128:
        raise ValueError(f"{name} must be within the range of float32, got {shown(value)}")
    if abs(value) > _LARGEST_FLOATS[dtype]:
        if not (dtype in _WITH_INFINITY and (may_overflow or abs(value) == math.inf)):
            raise ValueError(f"{name} must be within the range of {dtype}, got {value}")
    return float(value)


def filled(name: str, value: Any, table: Any, shape: tuple[int, ...]) -> Any:
    """An array of `shape` beside the table, with one number for every element."""
    dtype = dtype_name(table)
    if isinstance(value, np.ndarray) and dtype_name(value) != dtype:
        value = value[()]
    if not is_array(value):
        value = full(table, (), number(name, value, table))
    # A number stays an array where it needs a gradient, or is traced by `jax.jit`.
    if dtype in FLOATS and dtype_name(value) in SUMMED:
        value = astype(value, dtype)
    check_values(name, value, "table", table, ())
    return namespace(value).broadcast_to(value, shape)


def is_one_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.generic)) or getattr(value, "ndim", None) == 0


def check_values(
    name: str,
    array: Any,
    table_name: str,
    table: Any,
    shape: tuple[int, ...],
    other_dtypes: tuple[str, ...] = (),
) -> None:
    """Refuse all but an array of `shape`, beside the table, of its dtype or of `other_dtypes`."""
    check_dense(name, array)
    found, wanted = dtype_name(array), dtype_name(table)
    # JAX takes NumPy arrays beside its own.
    if kind(array) != kind(table) and not (is_jax(table) and isinstance(array, np.ndarray)):
        raise TypeError(
            f"{name} must be {kind(table)}, as {table_name} is, got {type(array).__name__}"
        )
    if found != wanted and found not in other_dtypes:
        truncates = wanted in _INTEGER_RANGES and "float" in found
        advice = "" if truncates else cast_advice(name, array, wanted)
        raise TypeError(f"{name} must be {wanted}, as {table_name} is, got {found}{advice}")
    if is_tensor(array) and array.device != table.device:
        raise ValueError(
            f"{name} must be on {table.device}, as {table_name} is, got {array.device}"
        )
    if tuple(array.shape) != shape:
        raise ValueError(f"{name} must have shape {shape}, got {tuple(array.shape)}")


def kind(array: Any) -> str:
    if is_tensor(array):
        return "a torch tensor"
    return "a JAX array" if is_jax(array) else "a NumPy array"
