"""The modes: each returns the band that takes one axis from `length` to its output size.

Arguments are already checked. `scale` is the caller's `scale_factor`, or None to go by the sizes.
Coordinates are rounded to float32 where PyTorch rounds them, since that decides which source a
tie goes to.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nki_samples._operators.axis import BATCH, Integers, batches
from nki_samples._operators.passes.band import Band, Floats

Kernel = Callable[[Floats], Floats]


def identity(length: int) -> Band:
    return Identity(length, length)


def nearest(length: int, size: int, scale: float | None = None, small: bool = False) -> Band:
    """`small` follows PyTorch's kernel for small images, which spots 1x and 2x by their sizes."""
    if small and size in (length, 2 * length):
        scale = None
    return Nearest(length, size, _step(length, size, scale), _corners)


def nearest_exact(length: int, size: int, scale: float | None = None, small: bool = False) -> Band:
    """`small` follows PyTorch's kernel for small images, which rounds once instead of twice."""
    return Nearest(length, size, _step(length, size, scale), _centres if small else _shifted)


def linear(length: int, size: int, scale: float | None = None, align_corners: bool = False) -> Band:
    if size == length:
        return identity(length)
    return Linear(length, size, _step(length, size, scale, align_corners), align_corners)


def cubic(length: int, size: int, scale: float | None = None, align_corners: bool = False) -> Band:
    return Cubic(length, size, _step(length, size, scale, align_corners), align_corners)


def linear_antialiased(
    length: int, size: int, scale: float | None = None, align_corners: bool = False
) -> Band:
    if size == length:
        return identity(length)
    return LowPass(length, size, _step(length, size, scale, align_corners), _triangle, 1)


def cubic_antialiased(
    length: int, size: int, scale: float | None = None, align_corners: bool = False
) -> Band:
    """Like Pillow, and unlike `cubic`, this takes -0.5 for the cubic's free coefficient."""
    if size == length:
        return identity(length)
    return LowPass(length, size, _step(length, size, scale, align_corners), _keys, 2)


@dataclass(frozen=True)
class Identity(Band):
    """Known for what it is, without a walk along the axis."""

    is_flat = is_identity = copies = True
    widest = 1

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        return outputs, outputs + 1

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        return np.ones(())


@dataclass(frozen=True)
class Nearest(Band):
    """Each output copies the source at or before its position."""

    step: float
    position: Callable[[Integers, float], Floats]
    is_flat = True

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        sources = self.position(outputs, self.step).astype(np.int64).clip(0, self.source_length - 1)
        return sources, sources + 1

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        return np.ones(())


@dataclass(frozen=True)
class Linear(Band):
    step: float
    align_corners: bool

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        positions = self._positions(outputs)
        return positions.astype(np.int64), np.ceil(positions).astype(np.int64) + 1

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        return _triangle(np.abs(sources - self._positions(outputs)))

    def _positions(self, outputs: Integers) -> Floats:
        return _positions(outputs, self.step, self.align_corners).clip(0, self.source_length - 1)


@dataclass(frozen=True)
class Cubic(Band):
    """Weighs the four sources around each position, repeating the edge outside the axis."""

    step: float
    align_corners: bool

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        before = np.floor(_positions(outputs, self.step, self.align_corners)).astype(np.int64)
        return self._on_axis(before - 1), self._on_axis(before + 2) + 1

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        positions = _positions(outputs, self.step, self.align_corners)
        weights = np.zeros(np.broadcast_shapes(outputs.shape, sources.shape))
        for offset in (-1, 0, 1, 2):
            tap = np.floor(positions).astype(np.int64) + offset
            weights += (self._on_axis(tap) == sources) * _keys(np.abs(tap - positions), a=-0.75)
        return weights

    def _on_axis(self, sources: Integers) -> Integers:
        return sources.clip(0, self.source_length - 1)


@dataclass(frozen=True)
class LowPass(Band):
    """Widens the kernel by the reduction, cuts it off at the edges and normalises what is left."""

    step: float
    kernel: Kernel
    radius: int

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        centres, reach = _centres(outputs, self.step), self.radius * max(self.step, 1.0)
        starts, stops = (
            (_rounded(centres + shift) + 0.5).clip(0, self.source_length).astype(np.int64)
            for shift in (-reach, reach)
        )
        return starts, stops

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        distinct, places = np.unique(outputs, return_inverse=True)
        starts, stops = self.windows(distinct[:, None])
        totals = np.zeros(len(distinct))
        for offsets in batches(range((stops - starts).max()), max(1, BATCH // len(distinct))):
            terms = self._unscaled(distinct[:, None], starts + offsets)
            totals += terms.sum(axis=1, where=starts + offsets < stops)
        totals[totals == 0] = 1
        # Each tap's rounding could lift a mean of the largest finite number to infinity.
        totals *= 1 + (stops - starts - 1)[:, 0].clip(0, 100) * 2.0**-24
        return self._unscaled(outputs, sources) / totals[places].reshape(outputs.shape)

    def _unscaled(self, outputs: Integers, sources: Integers) -> Floats:
        distances = np.abs(sources + 0.5 - _centres(outputs, self.step))
        return self.kernel(distances / max(self.step, 1.0))


@dataclass(frozen=True)
class AveragePool(Band):
    """Declared padding may count towards a mean; a last window's overhang never does."""

    kernel: int
    stride: int
    padding: int = 0
    count_include_pad: bool = True
    divisor: int | None = None
    is_flat = True

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        return self._clipped(outputs, 0)

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        if self.divisor is not None:
            return np.array(1 / self.divisor)
        starts, stops = self._clipped(outputs, self.padding if self.count_include_pad else 0)
        return 1 / (stops - starts)

    def _clipped(self, outputs: Integers, margin: int) -> tuple[Integers, Integers]:
        starts, limits = (
            outputs * self.stride - self.padding,
            (-margin, self.source_length + margin),
        )
        return starts.clip(*limits), (starts + self.kernel).clip(*limits)


@dataclass(frozen=True)
class Adaptive(Band):
    """Adaptive pooling, which is also interpolation's `area` mode."""

    is_flat = True

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        length, size = self.source_length, self.output_length
        return outputs * length // size, -(-(outputs + 1) * length // size)

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        starts, stops = self.windows(outputs)
        return 1 / (stops - starts)


def _rounded(values: ArrayLike) -> Floats:
    return np.asarray(values).astype(np.float32).astype(np.float64)


def _step(length: int, size: int, scale: float | None, align_corners: bool = False) -> float:
    """The distance between neighbouring outputs, in sources."""
    if align_corners:
        return _step(length - 1, size - 1, None) if size > 1 else 0.0
    return float(np.float32(length) / np.float32(size) if scale is None else np.float32(1 / scale))


def _positions(outputs: Integers, step: float, align_corners: bool) -> Floats:
    """Where outputs lie among the sources. The product is exact in float64, as if fused."""
    half = 0.0 if align_corners else 0.5
    return _rounded(step * _rounded(_rounded(outputs) + half) - half)


def _corners(outputs: Integers, step: float) -> Floats:
    """The starts of the outputs, measured from the edge of the first source."""
    return _positions(outputs, step, align_corners=True)


def _centres(outputs: Integers, step: float) -> Floats:
    """The middles of the outputs, measured from the edge of the first source."""
    return _rounded(step * (outputs + 0.5))


def _shifted(outputs: Integers, step: float) -> Floats:
    """`_centres`, by way of the positions."""
    return _rounded(_positions(outputs, step, align_corners=False) + 0.5)


def _triangle(distance: Floats) -> Floats:
    return np.maximum(1 - distance, 0)


def _keys(distance: Floats, a: float = -0.5) -> Floats:
    """Keys' cubic convolution kernel, factored so that its zeros are exact."""
    inner = (a + 2) * distance**2 - distance - 1
    outer = a * np.minimum(distance - 2, 0) ** 2
    return (distance - 1) * np.where(distance < 1, inner, outer)
