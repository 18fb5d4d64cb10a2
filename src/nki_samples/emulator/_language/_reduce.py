"""Functions that combine a tile's elements, each a few instructions."""

import math
from collections.abc import Sequence

from nki_samples.emulator import _isa
from nki_samples.emulator._errors import not_offered, refuse
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._language import _elementwise as ops
from nki_samples.emulator._language._allocate import copied, ndarray, psum
from nki_samples.emulator._memory import ON_CHIP
from nki_samples.emulator._numbers import MathOperator
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import current_core

Axis = int | Sequence[int]


def _reduce(op: MathOperator, x: Tensor, axis: Axis, dtype: str | None, keepdims: bool) -> Tensor:
    check.tensor("x", x, ON_CHIP)
    count = check.reduced_axes(x, axis)
    shape = x.shape[:-count] + (1,) * (count if keepdims else count == x.ndim - 1)
    result = ndarray(shape, dtype or x.dtype)
    _isa.tensor_reduce(result, op, x, axis)
    return result


def sum(x: Tensor, axis: Axis, dtype: str | None = None, keepdims: bool = False) -> Tensor:
    return _reduce(ops.add, x, axis, dtype, keepdims)


def prod(x: Tensor, axis: Axis, dtype: str | None = None, keepdims: bool = False) -> Tensor:
    return _reduce(ops.multiply, x, axis, dtype, keepdims)


def max(x: Tensor, axis: Axis, dtype: str | None = None, keepdims: bool = False) -> Tensor:
    return _reduce(ops.maximum, x, axis, dtype, keepdims)


def min(x: Tensor, axis: Axis, dtype: str | None = None, keepdims: bool = False) -> Tensor:
    return _reduce(ops.minimum, x, axis, dtype, keepdims)


def all(x: Tensor, axis: Axis, dtype: str | None = None) -> Tensor:
    return _reduce(ops.logical_and, x, axis, dtype, False)


def mean(x: Tensor, axis: Axis, dtype: str | None = None, keepdims: bool = False) -> Tensor:
    total = sum(x, axis, "float32", keepdims)
    return ops.multiply(
        total, 1 / math.prod(x.shape[-check.reduced_axes(x, axis) :]), dtype or x.dtype
    )


def var(x: Tensor, axis: Axis, dtype: str | None = None, keepdims: bool = False) -> Tensor:
    """The reduced axes are always kept, as AWS documents."""
    deviations = ops.subtract(x, ops.spread(mean(x, axis, "float32", True), x.shape))
    return mean(ops.square(deviations), axis, dtype or x.dtype, True)


def softmax(x: Tensor, axis: Axis = -1, dtype: str | None = None) -> Tensor:
    weights = ops.exp(ops.subtract(x, ops.spread(max(x, axis, "float32", True), x.shape)))
    scale = ops.reciprocal(sum(weights, axis, keepdims=True))
    return ops.multiply(weights, ops.spread(scale, x.shape), dtype or x.dtype)


def rms_norm(
    x: Tensor,
    w: Tensor,
    axis: Axis,
    n: int,
    epsilon: float = 1e-06,
    dtype: str | None = None,
    compute_dtype: str | None = None,
) -> Tensor:
    squares = sum(ops.square(x, compute_dtype or "float32"), axis, "float32", True)
    scale = ops.spread(ops.rsqrt(ops.add(ops.multiply(squares, 1 / n), epsilon)), x.shape)
    return ops.multiply(ops.multiply(x, scale, compute_dtype), w, dtype or x.dtype)


def transpose(x: Tensor, dtype: str | None = None) -> Tensor:
    """The result is in PSUM, unless it has to be cast."""
    check.tensor("x", x, ON_CHIP)
    native = "float32" if current_core().chip == "trn1" else x.dtype
    result = ndarray((x.free_size, x.shape[0]), native, psum)
    _isa.nc_transpose(result, x, _isa.engine.tensor)
    return result if native == (dtype or x.dtype) else copied(result, dtype or x.dtype)


def matmul(x: Tensor, y: Tensor, transpose_x: bool = False) -> Tensor:
    check.tensor("x", x, ON_CHIP)
    check.tensor("y", y, ON_CHIP)
    if x.dtype == "bfloat16" and current_core().chip != "trn3":
        refuse(f"x must not be bfloat16, which fails on a device; use nisa.nc_matmul, got {x}")
    if not transpose_x:
        refuse("transpose_x must be True, since the compiler takes no other; transpose x first")
    result = ndarray((x.free_size, y.free_size), "float32", psum)
    _isa.nc_matmul(result, x, y, accumulate=False)
    return result


def gather_flattened(
    data: Tensor, indices: Tensor, axis: int = 0, dtype: str | None = None
) -> Tensor:
    if axis != 0:
        not_offered(f"axis={axis}")
    result = ndarray(indices.shape, data.dtype)
    _isa.nc_n_gather(result, data, indices)
    return result if dtype in (None, data.dtype) else copied(result, dtype)
