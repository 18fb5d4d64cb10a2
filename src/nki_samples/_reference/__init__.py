"""Float64 definitions of every operator, and how close a kernel must come to them.

This package imports NumPy alone, so that it shares no mistake with the kernels.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

# By dtype name. The 16-bit figures are 1.5 epsilon.
TOLERANCES = {"float32": 2e-5, "bfloat16": 1.5 * 2.0**-7, "float16": 1.5 * 2.0**-10, "int32": 0.0}


def float64(array: ArrayLike) -> Floats:
    """A copy."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.asarray(array).astype(np.float64)


def relative_error(actual: ArrayLike, expected: ArrayLike, terms: ArrayLike = 0.0) -> float:
    """The largest error over the largest finite magnitude in `expected` or `terms`.

    Pass `terms` where the summands may cancel. Another shape, or a NaN or infinity out of place,
    is an infinite error.
    """
    got, wanted = float64(actual), float64(expected)
    if got.shape != wanted.shape:
        return np.inf
    finite = np.isfinite(got) & np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return np.inf
    error = float(np.abs(got[finite] - wanted[finite]).max(initial=0.0))
    if error == 0:
        return 0.0
    magnitudes = np.abs(np.append(wanted, float64(terms)))
    largest = float(magnitudes.max(where=np.isfinite(magnitudes), initial=0.0))
    return error / largest if largest else np.inf
