"""The sum and the maximum of `reduce_window`, and the derivatives of the maximum, as pooling."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import jax
from jax import lax

from nki_samples._frameworks import apply
from nki_samples._operators.max_pool.operator import MAX_POOL
from nki_samples._operators.max_pool.pooling import Pooling
from nki_samples._operators.resample.operation import Operation
from nki_samples._operators.resample.operator import RESAMPLE
from nki_samples._operators.shapes import check_size
from nki_samples.functional._arguments import check_array


def _pooled(
    maximum: bool,
    operand: jax.Array,
    *,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int] = (),
    window_dilation: Sequence[int] = (),
) -> jax.Array:
    """The axes before the pooled ones are planes, and those after them channels."""
    check_array("its operand", operand)
    shape, dilation = operand.shape, window_dilation or (1,) * operand.ndim
    if any(step != 1 for step in (*base_dilation, *(() if maximum else dilation))):
        raise ValueError("it is dilated")
    if any(amount < 0 for pair in padding for amount in pair):
        raise ValueError("its padding is negative")
    windows = zip(window_dimensions, window_strides, padding, strict=True)
    pooled = [axis for axis, window in enumerate(windows) if window != (1, 1, (0, 0))]
    result = lax.reduce_window_shape_tuple(
        shape, window_dimensions, window_strides, padding, None, dilation
    )
    if not pooled:
        return operand
    if 0 in (*shape, *result):
        raise ValueError("it is empty")
    spatial = slice(pooled[0], pooled[-1] + 1)
    if len(shape[spatial]) > 3:
        raise ValueError("its window spans more than three axes")
    check_size("its operand", shape, 4)
    check_size("its result", result, 4)

    x = operand.reshape(prod(shape[: spatial.start]), *shape[spatial], -1)
    channels_last = x.shape[-1] != 1
    x = x if channels_last else x[..., 0]
    fields: dict[str, Any] = {
        "lengths": shape[spatial],
        "sizes": result[spatial],
        "kernel_size": window_dimensions[spatial],
        "stride": window_strides[spatial],
        "padding": [before for before, _ in padding[spatial]],
        "channels_last": channels_last,
    }
    if maximum:
        return apply(MAX_POOL, x, *Pooling(**fields, dilation=dilation[spatial])).reshape(result)
    return apply(RESAMPLE, x, *Operation("pool", **fields, divisor=1)).reshape(result)


def _maximum(select_prim: Any, params: dict[str, Any]) -> Any:
    if select_prim is not lax.ge_p:
        _refuse()
    return partial(_pooled, True, **params)


def _gradient(grad: jax.Array, operand: jax.Array, *, select_prim: Any, **params: Any) -> Any:
    return jax.vjp(_maximum(select_prim, params), operand)[1](grad)[0]


def _tangent(tangent: jax.Array, operand: jax.Array, *, select_prim: Any, **params: Any) -> Any:
    return jax.jvp(_maximum(select_prim, params), (operand,), (tangent,))[1]


def _refuse(*_: Any, **__: Any) -> Any:
    raise ValueError("it is neither a sum nor a maximum")


RULES: dict[str, Any] = {
    "reduce_window_sum": partial(_pooled, False),
    "reduce_window_max": partial(_pooled, True),
    "select_and_scatter_add": _gradient,
    "select_and_gather_add": _tangent,
    "reduce_window_min": _refuse,
    "reduce_window": _refuse,
}
