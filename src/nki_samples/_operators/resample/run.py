"""Runs an `Operation`: one band for each axis, and the launches that apply them."""

import math
from typing import Any

from nki_samples._host.arrays import contiguous, dtype_name, full
from nki_samples._operators.cache import cached
from nki_samples._operators.launches import IMPOSSIBLE, KernelCall, launch_all
from nki_samples._operators.passes.band import Band
from nki_samples._operators.resample import tensor, vector
from nki_samples._operators.resample.operation import Operation
from nki_samples._runtime.backend import core_count


def resample(x: Any, operation: Operation) -> Any:
    """Apply to an array, or to a tensor outside autograd. The fields must be hashable."""
    launches, shape = _planned(tuple(map(int, x.shape)), dtype_name(x), operation)
    return launch_all(launches, contiguous(x))[0].reshape(shape) if launches else full(x, shape, 0)


@cached
def _planned(
    shape: tuple[int, ...], dtype: str, operation: Operation
) -> tuple[list[KernelCall], tuple[int, ...]]:
    result_shape = operation.result_shape(shape)
    if 0 in shape or 0 in result_shape:
        return [], result_shape
    bands = operation.bands(shape)
    planes = math.prod(shape[: len(shape) - len(bands)])
    return plan(planes, bands, dtype, operation.assume_finite), result_shape


def plan(planes: int, bands: tuple[Band, ...], dtype: str, assume_finite: bool) -> list[KernelCall]:
    """The Tensor engine multiplies zero weights too, which would spread a NaN."""
    products = IMPOSSIBLE
    if assume_finite or dtype == "uint8":
        products = tensor.choose(planes, bands, dtype, core_count())
    return vector.plan(planes, bands, dtype, products)
