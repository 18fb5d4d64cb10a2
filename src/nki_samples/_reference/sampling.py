"""`grid_sample` and its gradients in float64, one corner at a time.

Arguments are those of `torch.nn.functional`, and are taken to be valid, with a finite grid.
Coordinates are rounded to float32 wherever PyTorch's CPU kernels round them on the way from the
grid to the picture. A corner whose weight is zero is not read.
"""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from nki_samples._reference import Floats, float64

# Keys's cubic, with a = -0.75, at distances up to one and from one to two.
_NEAR, _FAR = Polynomial([1, 0, -2.25, 1.25]), Polynomial([3, -6, 3.75, -0.75])
_T = Polynomial([0, 1])
# By mode and corner: the weight, in terms of how far the point lies past corner 0.
_WEIGHTS = {
    "nearest": {0: Polynomial([1])},
    "bilinear": {0: 1 - _T, 1: _T},
    "bicubic": {-1: _FAR(1 + _T), 0: _NEAR, 1: _NEAR(1 - _T), 2: _FAR(2 - _T)},
}


def grid_sample(x: ArrayLike, grid: ArrayLike, **options: Any) -> Floats:
    pixels, points = np.moveaxis(float64(x), 1, -1), float64(grid)
    result = np.zeros((*points.shape[:-1], pixels.shape[-1]))
    for at, weight, _ in _corners(points, pixels.shape[1:-1], **options):
        result += _times(weight[..., None], pixels[at])
    return np.moveaxis(result, -1, 1)


def grid_sample_gradients(
    x: ArrayLike, grid: ArrayLike, grad: ArrayLike, **options: Any
) -> tuple[Floats, Floats]:
    """Those of `x` and of `grid`, from that of the result."""
    pixels, grads = np.moveaxis(float64(x), 1, -1), np.moveaxis(float64(grad), 1, -1)
    points = float64(grid)
    of_pixels, of_points = np.zeros_like(pixels), np.zeros_like(points)
    for at, weight, slopes in _corners(points, pixels.shape[1:-1], **options):
        np.add.at(of_pixels, at, _times(weight[..., None], grads))
        of_points += _times(slopes, (pixels[at] * grads).sum(axis=-1, keepdims=True))
    return np.moveaxis(of_pixels, -1, 1), of_points


def _corners(
    points: Floats,
    lengths: tuple[int, ...],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Iterator[tuple[Any, Floats, Floats]]:
    """For each corner: its pixel's index, its weight, and that weight's gradient for the point."""
    pictures = np.indices(points.shape[:-1])[0]
    axes = [
        _along(points[..., axis], length, mode, padding_mode, align_corners, len(lengths) == 2)
        for axis, length in enumerate(reversed(lengths))
    ]
    for corner in product(*axes):
        places, weights, slopes = zip(*corner, strict=True)
        gradient = [slopes[i] * prod(weights[:i] + weights[i + 1 :]) for i in range(len(axes))]
        yield (pictures, *reversed(places)), np.prod(weights, axis=0), np.stack(gradient, axis=-1)


def _along(
    grid: Floats, length: int, mode: str, padding_mode: str, aligned: bool, fused: bool
) -> Iterator[tuple[Any, Floats, Floats]]:
    span = length - 1 if aligned else length
    x = _float32(grid + 1) * span / 2
    x = _float32((x if fused else _float32(x)) - (0 if aligned else 0.5))
    speed = np.full_like(x, span / 2)
    if mode != "bicubic":
        x, direction = _padded(x, length, padding_mode, aligned)
        speed *= direction
    origin = np.rint(x) if mode == "nearest" else np.floor(x)
    for offset, weight in _WEIGHTS[mode].items():
        place = origin + offset
        if mode == "bicubic":
            place, _ = _padded(place, length, padding_mode, aligned)
        inside = (place >= 0) & (place < length)
        index = np.where(inside, place, 0).astype(int)
        yield index, weight(x - origin) * inside, weight.deriv()(x - origin) * speed * inside


def _padded(x: Floats, length: int, padding_mode: str, aligned: bool) -> tuple[Floats, Any]:
    """The coordinate inside the picture, and its derivative, which is zero on the border."""
    if padding_mode == "zeros":
        return x, 1
    direction = np.ones_like(x)
    if padding_mode == "reflection" and length > 1:
        low, span = (0, length - 1) if aligned else (-0.5, length)
        phase = _float32(x - low) % (2 * span)
        x = _float32(low + span - np.abs(phase - span))
        direction = np.sign(span - phase)
    return np.clip(x, 0, length - 1), direction * ((x > 0) & (x < length - 1))


def _times(weight: Floats, values: Floats) -> Floats:
    return weight * np.where(weight == 0, 0, values)


def _float32(array: Floats) -> Floats:
    return float64(array.astype(np.float32))
