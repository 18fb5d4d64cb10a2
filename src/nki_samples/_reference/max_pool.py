"""Max pooling of (N, C, ...) in float64, one window at a time, as PyTorch defines it."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from nki_samples._reference import Floats, float64
from nki_samples._reference.spatial import Ints, adaptive_windows, sliding_windows

Pooled = Any  # the maxima, or with `return_indices` they and their indices


def max_pool(
    x: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    axes = np.broadcast(x.shape[2:], kernel_size, stride or kernel_size, padding, dilation)
    return _maxima(x, [sliding_windows(ceil_mode, *axis) for axis in axes], return_indices)


def adaptive_max_pool(x: np.ndarray, output_size: Ints, return_indices: bool = False) -> Pooled:
    axes = np.broadcast(x.shape[2:], output_size)
    return _maxima(x, [adaptive_windows(*axis) for axis in axes], return_indices)


def max_pool_gradient(grad: np.ndarray, indices: np.ndarray, lengths: Sequence[int]) -> Floats:
    """Each element of `grad` added at its index, in planes of `lengths`."""
    pictures, channels, *_ = np.indices(grad.shape)
    sums = np.zeros((*grad.shape[:2], math.prod(lengths)))
    np.add.at(sums, (pictures, channels, indices), float64(grad))
    return sums.reshape(*grad.shape[:2], *lengths)


def _maxima(x: np.ndarray, windows: list[list[range]], return_indices: bool) -> Pooled:
    """The first of the greatest, or the last NaN. `windows` has those of each axis."""
    lengths, shape = x.shape[2:], (*x.shape[:2], *map(len, windows))
    planes = x.reshape(*x.shape[:2], -1)
    maxima, indices = np.full(shape, -np.inf), np.zeros(shape, int)
    for output, window in zip(np.ndindex(shape[2:]), product(*windows), strict=True):
        best, place = maxima[..., *output], indices[..., *output]  # views, across the planes
        taps = [tap for tap in product(*window) if min(tap) >= 0]
        place[...] = _index(taps[0], lengths)  # even if that lies past the end
        for tap in taps:
            if np.less(tap, lengths).all():
                value = float64(planes[..., _index(tap, lengths)])
                wins = (value > best) | np.isnan(value)
                best[wins], place[wins] = value[wins], _index(tap, lengths)
    return (maxima, indices) if return_indices else maxima


def _index(tap: Sequence[int], lengths: Sequence[int]) -> int:
    return sum(at * math.prod(lengths[axis + 1 :]) for axis, at in enumerate(tap))
