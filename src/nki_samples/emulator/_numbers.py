"""How an engine computes: its data types, which are strings, its casts and its operators.

There are two readings of how it treats NaN and subnormals, neither of which is certain.
"""

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from nki_samples.emulator._errors import not_offered, refuse

NUMPY: dict[str, np.dtype] = {
    name: np.dtype(getattr(ml_dtypes, name, name))
    for name in """float32 bfloat16 float16 float8_e4m3 float8_e4m3fn float8_e5m2 float8_e8m0fnu
    int32 uint32 int16 uint16 int8 uint8""".split()
} | {"bool": np.dtype(np.uint8)}
# An argument of another dtype reaches the kernel, so that its asserts can name it, and is
# refused at its first use.
ITEMSIZE = defaultdict(lambda: 1, {name: dtype.itemsize for name, dtype in NUMPY.items()})
INTEGERS = {name: np.iinfo(dtype) for name, dtype in NUMPY.items() if dtype.kind in "iu"}
NOT_OFFERED = frozenset("tfloat32 float4_e2m1fn_x4 float8_e4m3fn_x4 float8_e5m2_x4".split())
UNSIGNED = {size: np.dtype(f"uint{8 * size}") for size in (1, 2, 4)}

READING = "NKI_SAMPLES_READING"
READINGS = ("reported", "numpy")
_LEAST_NORMAL = np.finfo(np.float32).smallest_normal

# Bitwise operators work on unsigned bits, and the rest on float32. "unary" ones are activations
# that `tensor_scalar` also takes, and no instruction takes a "function".
Kind = Literal["arithmetic", "bitwise", "unary", "activation", "function"]


def checked_dtype(dtype: object) -> str:
    """The name of a dtype that the emulator can store."""
    if isinstance(dtype, str) and dtype in NOT_OFFERED:
        not_offered(f"the dtype {dtype}")
    if not isinstance(dtype, str) or dtype not in NUMPY:
        refuse(f"dtype must be one of nki.language's, got {dtype!r}")
    return dtype


def bits(values: np.ndarray) -> np.ndarray:
    return values.view(UNSIGNED[values.itemsize])


def as_float32(values: np.ndarray) -> np.ndarray:
    """What an engine reads: an int32 above 2**24 is rounded here."""
    return values.astype(np.float32, copy=False)


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert through float32, rounding to nearest even. Integers saturate."""
    values = as_float32(values)
    if dtype.kind not in "iu":
        return values.astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    rounded = np.rint(values, dtype=np.float64 if limits.bits > 24 else np.float32)
    rounded[np.isnan(rounded)] = 0
    return rounded.clip(limits.min, limits.max, out=rounded).astype(dtype)


@dataclass(frozen=True, eq=False, repr=False)
class MathOperator:
    """What an instruction takes as `op`. `ufunc` takes its operands and `out`, as NumPy's do."""

    name: str
    kind: Kind
    ufunc: Any
    reduces: bool = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MathOperator) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"nl.{self.name}"


@dataclass(frozen=True)
class Extremum:
    """Stands for the ufunc of the current reading.

    Both treat their operands alike, so a kernel that relies on their order fails under one.
    """

    drops_nan: np.ufunc
    keeps_nan: np.ufunc

    def __call__(self, *operands: Any, out: np.ndarray | None = None) -> np.ndarray:
        return self._ufunc()(*operands, out=out)

    def reduce(self, terms: np.ndarray) -> np.ndarray:
        return self._ufunc().reduce(terms)

    def accumulate(self, terms: np.ndarray, axis: int) -> np.ndarray:
        return self._ufunc().accumulate(terms, axis)

    def _ufunc(self) -> np.ufunc:
        return self.drops_nan if _as_reported() else self.keeps_nan


MAXIMUM, MINIMUM = Extremum(np.fmax, np.maximum), Extremum(np.fmin, np.minimum)


def flush(values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """A float32 result as the Scalar engine gives it."""
    return np.multiply(values, np.abs(values) >= _LEAST_NORMAL if _as_reported() else 1, out=out)


def _as_reported() -> bool:
    reading = os.environ.get(READING) or READINGS[0]
    if reading not in READINGS:
        raise ValueError(f"{READING} must be {' or '.join(READINGS)}, got {reading!r}")
    return reading == "reported"
