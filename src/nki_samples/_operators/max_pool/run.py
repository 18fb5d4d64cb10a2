"""Launches max pooling and its gradient, on checked arrays that may be empty."""

import math
from typing import Any

from nki_samples._host.arrays import arange, contiguous, dtype_name, full, namespace
from nki_samples._operators.cache import cached
from nki_samples._operators.indexing.run import scatter
from nki_samples._operators.launches import KernelCall, launch_all
from nki_samples._operators.max_pool.plan import PoolPlanner
from nki_samples._operators.max_pool.pooling import Pooling, flat_rows
from nki_samples._operators.shapes import Shape


def pool(x: Any, pooling: Pooling, assume_finite: bool) -> Any:
    shape, launches = _planned(
        tuple(x.shape), dtype_name(x), pooling.settled(), "values", assume_finite
    )
    if not launches:
        return full(x, shape, -math.inf)
    return launch_all(launches, contiguous(x))[0].reshape(shape)


def pool_with_indices(x: Any, pooling: Pooling) -> tuple[Any, Any]:
    """The indices count within a plane, as int32."""
    shape, launches = _planned(tuple(x.shape), dtype_name(x), pooling.settled(), "indices")
    if not launches:
        return full(x, shape, -math.inf), _first_taps(x, pooling, shape)
    maxima, indices = launch_all(launches, contiguous(x))
    return maxima.reshape(shape), indices.reshape(shape)


def gradient(grad: Any, indices: Any, pooling: Pooling) -> Any:
    """Each element of `grad` added at its index."""
    shape, launches = _planned(tuple(grad.shape), dtype_name(grad), pooling.settled(), "gradient")
    if not launches:
        zeros, terms = full(grad, (math.prod(shape), 1), 0), grad.reshape(-1, 1)
        return scatter(zeros, flat_rows(indices, pooling), terms, "add", False).reshape(shape)
    offsets = launch_all(launches[:1], contiguous(indices))
    return launch_all(launches[1:], contiguous(grad), *offsets)[0].reshape(shape)


@cached
def _planned(
    shape: Shape, dtype: str, pooling: Pooling, result: str, *options: bool
) -> tuple[Shape, list[KernelCall]]:
    """The result's shape, and the launches. There are none if dilation steps over the input."""
    before, after = (pooling.with_spatial(shape, n) for n in pooling[:2])
    windows = zip(pooling.lengths, pooling.sizes, pooling.padding, pooling.dilation, strict=False)
    missed = any(size == 1 and -pad % step >= length for length, size, pad, step in windows)
    launches = []
    if not missed and 0 not in (*before, *after):
        launches = getattr(PoolPlanner(pooling, before, dtype), result)(*options)
    return before if result == "gradient" else after, launches


def _first_taps(like: Any, pooling: Pooling, shape: Shape) -> Any:
    """PyTorch's index for a window without sources: its first tap after the padding."""
    indices, dims = full(like, shape, 0, "int32"), len(pooling.sizes)
    for axis, dilation in enumerate(pooling.dilation):
        origins = arange(like, pooling.sizes[axis]) * pooling.stride[axis] - pooling.padding[axis]
        firsts = namespace(like).where(origins < 0, origins % dilation, origins)
        later = [1] * (dims - 1 - axis + pooling.channels_last)
        indices = indices + firsts.reshape(len(firsts), *later) * pooling.pitches()[axis]
    return indices
