"""Interpolation and average pooling in float64, one output at a time.

Arguments are those of `torch.nn.functional`, and are taken to be valid. Source coordinates are
rounded to float32 wherever PyTorch's CPU kernels round them.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nki_samples._reference import Floats, float64

Ints = int | Sequence[int]
Taps = dict[int, float]  # The weight of each source of one output.


def interpolate(
    x: ArrayLike,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Floats:
    """Resize every axis after the first two."""
    y = float64(x)
    lengths = y.shape[2:]
    factors = _per_axis(scale_factor, len(lengths))
    sizes = _per_axis(size, len(lengths))
    if size is None:
        sizes = [int(n * float(factor)) for n, factor in zip(lengths, factors, strict=True)]
    if mode == "area":
        return adaptive_avg_pool(y, sizes, len(lengths))
    small_image = len(sizes) == 2 and sum(sizes) <= 128

    for axis, (n, m, factor) in enumerate(zip(lengths, sizes, factors, strict=True), start=2):
        if align_corners:
            step = _float32(_float32(n - 1) / _float32(m - 1)) if m > 1 else 0.0
        elif factor is None or recompute_scale_factor:
            step = _float32(_float32(n) / _float32(m))
        else:
            step = _float32(1 / float(factor))

        if mode == "nearest" and small_image and m in (n, 2 * n):
            taps = [{i * n // m: 1.0} for i in range(m)]
        elif mode.startswith("nearest"):
            taps = [{min(_nearest(i, step, mode, small_image), n - 1): 1.0} for i in range(m)]
        elif m == n and (antialias or mode != "bicubic"):
            continue
        elif antialias:
            taps = [_filtered(i, step, n, mode) for i in range(m)]
        else:
            taps = [_interpolated(_source(i, step, align_corners), n, mode) for i in range(m)]
        y = _along(y, axis, taps)
    return y


def avg_pool(
    x: ArrayLike,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    dims: int = 2,
) -> Floats:
    """Average windows of the last `dims` axes."""
    y = float64(x)
    axes = np.broadcast(range(-dims, 0), kernel_size, stride or kernel_size, padding)
    for axis, kernel, step, pad in axes:
        n, taps = y.shape[axis], []
        for window in sliding_windows(ceil_mode, n, kernel, step, pad, gap=1):
            padded = range(window.start, min(window.stop, n + pad))
            inside = range(max(window.start, 0), min(window.stop, n))
            count = len(padded if count_include_pad else inside)
            taps.append(dict.fromkeys(inside, 1.0 if divisor_override else 1 / count))
        y = _along(y, axis, taps)
    return y / (divisor_override or 1)


def adaptive_avg_pool(x: ArrayLike, output_size: int | Sequence[Any], dims: int = 2) -> Floats:
    """Average the last `dims` axes down, or up, to `output_size`. None keeps a length."""
    y = float64(x)
    for axis, m in zip(range(-dims, 0), _per_axis(output_size, dims), strict=True):
        windows = adaptive_windows(y.shape[axis], y.shape[axis] if m is None else m)
        y = _along(y, axis, [dict.fromkeys(window, 1 / len(window)) for window in windows])
    return y


def sliding_windows(ceil: bool, n: int, kernel: int, step: int, pad: int, gap: int) -> list[range]:
    """Each output's sources along an axis, padding included. None starts past the axis."""
    span = (kernel - 1) * gap + 1
    last = (math.ceil if ceil else math.floor)((n + 2 * pad - span) / step)
    starts = range(-pad, min(last * step - pad + 1, n), step)
    return [range(start, start + span, gap) for start in starts]


def adaptive_windows(n: int, m: int) -> list[range]:
    return [range(i * n // m, math.ceil((i + 1) * n / m)) for i in range(m)]


def _per_axis(value: Any, dims: int) -> list[Any]:
    return np.broadcast_to(value, dims).tolist()


def _float32(value: float) -> float:
    return float(np.float32(value))


def _along(x: Floats, axis: int, taps: list[Taps]) -> Floats:
    """Weighted sums along one axis. A source of weight zero is outside the window."""
    rows = np.ascontiguousarray(np.moveaxis(x, axis, 0))
    result = np.zeros((len(taps), *rows.shape[1:]))
    with np.errstate(invalid="ignore"):
        for i, weights in enumerate(taps):
            for source, weight in weights.items():
                if weight != 0:
                    result[i] += weight * rows[source]
    return np.moveaxis(result, 0, axis)


def _source(i: int, step: float, align_corners: bool | None) -> float:
    """Where output `i` lies among the sources: one fused multiply-add."""
    if align_corners:
        return _float32(step * _float32(i))
    return _float32(step * _float32(_float32(i) + 0.5) - 0.5)


def _nearest(i: int, step: float, mode: str, small_image: bool) -> int:
    if mode == "nearest":
        return int(_source(i, step, True))
    if small_image:
        return int(_float32(step * (i + 0.5)))
    return int(_float32(_source(i, step, False) + 0.5))


def _triangle(distance: float) -> float:
    return max(1 - abs(distance), 0.0)


def _keys_cubic(distance: float, a: float) -> float:
    d = abs(distance)
    if d < 1:
        return (d - 1) * ((a + 2) * d * d - d - 1)
    return a * (d - 1) * (d - 2) ** 2 if d < 2 else 0.0


def _interpolated(position: float, n: int, mode: str) -> Taps:
    """Two or four neighbours, with the edge pixel repeated outside the axis."""
    if mode != "bicubic":
        position = min(max(position, 0), n - 1)
    taps: Taps = defaultdict(float)
    for j in range(math.floor(position) - 1, math.floor(position) + 3):
        weight = _keys_cubic(j - position, -0.75) if mode == "bicubic" else _triangle(j - position)
        taps[min(max(j, 0), n - 1)] += weight
    return taps


def _filtered(i: int, step: float, n: int, mode: str) -> Taps:
    """The filter, widened by the reduction, cut off at the edges and normalised."""
    width = max(step, 1.0)
    reach = 2 * width if mode == "bicubic" else width
    centre = _float32(step * (i + 0.5))
    first, end = int(_float32(centre - reach) + 0.5), int(_float32(centre + reach) + 0.5)
    taps = {}
    for j in range(max(first, 0), min(end, n)):
        distance = (j + 0.5 - centre) / width
        taps[j] = _keys_cubic(distance, -0.5) if mode == "bicubic" else _triangle(distance)
    total = sum(taps.values())
    return {j: weight / total for j, weight in taps.items()} if total else {}
