"""The windows of max pooling along one axis, as bands, and their factors.

A tap's weight is no multiplier. It is one more than the first *offset* that the tap holds, by which
the gradient finds where in its window a maximum lay. A later tap always holds later sources, so
factors settle ties and NaNs as the whole does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nki_samples._kernels.rules import ceil_div
from nki_samples._operators.axis import Integers
from nki_samples._operators.max_pool.pooling import Pooling
from nki_samples._operators.passes.band import Band, Floats, Transposed


@dataclass(frozen=True)
class PoolBand(Band):
    """The windows of adaptive pooling, and what all windows have in common."""

    step: int = field(default=1, kw_only=True)  # offsets from one tap to the next
    cover: int = field(default=1, kw_only=True)  # offsets that one tap holds
    is_regular = True

    def origins(self, outputs: Integers) -> Integers:
        """Where the first tap of each window lies, even if that is off the axis."""
        return outputs * self.source_length // self.output_length

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        return self.origins(outputs), -self.origins(-outputs - 1)

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        return 1.0 + (sources - self.origins(outputs)) // self.dilation * self.step

    @property
    def most_taps(self) -> int:
        return self.widest

    @property
    def span(self) -> int:
        return (self.most_taps - 1) * self.dilation + 1

    @property
    def offsets(self) -> int:
        """How many one window holds."""
        return (self.most_taps - 1) * self.step + self.cover


@dataclass(frozen=True)
class Strided(PoolBand):
    """Tap t of output o is source `o * stride - padding + t * spacing`, if that is on the axis."""

    kernel: int = 1
    stride: int = 1
    spacing: int = 1
    padding: int = 0

    @property
    def dilation(self) -> int:
        return self.spacing

    @property
    def most_taps(self) -> int:
        return self.kernel

    def origins(self, outputs: Integers) -> Integers:
        return outputs * self.stride - self.padding

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        origins = self.origins(outputs)
        starts = np.where(origins < 0, origins % self.spacing, origins)
        return _taps_before(starts, np.minimum(origins + self.span, self.source_length), self)

    @cached_property
    def transposed(self) -> Band:
        return _StridedTransposed(self.output_length, self.source_length, self)

    @property
    def hull(self) -> Strided:
        """With the sources between the taps as well."""
        return replace(self, kernel=self.span, spacing=1, step=1)

    def doubling(self) -> list[Strided]:
        """Double a window that slides by one, until two that may overlap hold all the taps."""
        if self.kernel <= 2:
            return [self]
        if self.spacing == 1 and self.kernel % 2 == self.stride % 2 == 0:
            pairs, then = self._in_pairs()
            return [pairs, *then.doubling()]
        half = 1 << (self.kernel - 1).bit_length() - 1
        first, then = self.factored(half, self.kernel - half, 2)
        return [*first.doubling(), then]

    def _in_pairs(self) -> tuple[Strided, Strided]:
        """Where all windows hold whole pairs of sources: those pairs, and windows half as long."""
        padding, lead = divmod(self.padding, 2)
        count = ceil_div(self.source_length + lead, 2)
        pairs = replace(self, output_length=count, kernel=2, stride=2, padding=lead)
        then = Strided(count, self.output_length, self.kernel // 2, self.stride // 2, 1, padding)
        return pairs, replace(then, step=2 * self.step, cover=pairs.offsets)

    def factored(self, kernel: int, apart: int, count: int) -> tuple[Strided, Strided]:
        """Shorter windows at every place, and then `count` of those that lie `apart` taps apart."""
        lead = max(0, min(self.padding, (kernel - 1) * self.spacing))
        length = self.source_length + lead
        first = replace(self, output_length=length, kernel=kernel, stride=1, padding=lead)
        then = replace(self, source_length=length, kernel=count, padding=self.padding - lead)
        spacing, step = apart * self.spacing, apart * self.step
        return first, replace(then, spacing=spacing, step=step, cover=first.offsets)

    def down_columns(self) -> tuple[Strided, Strided, Strided]:
        """Pad the axis to rows as long as the dilation, pool those, and pick the outputs."""
        width = self.spacing
        rows, lead = ceil_div(self.source_length, width), ceil_div(max(self.padding, 0), width)
        skipped = lead * width - self.padding
        results = ceil_div(skipped + (self.output_length - 1) * self.stride + 1, width)
        pad = Strided(self.source_length, rows * width, step=self.cover, cover=self.cover)
        down = Strided(rows, results, self.kernel, 1, 1, lead, step=self.step, cover=self.cover)
        pick = Strided(results * width, self.output_length, 1, self.stride, 1, -skipped)
        return pad, down, replace(pick, step=self.offsets, cover=self.offsets)


@dataclass(frozen=True)
class _StridedTransposed(Transposed):
    band: Strided
    is_regular = True

    @property
    def dilation(self) -> int:
        return self.band.spacing // math.gcd(self.band.spacing, self.band.stride)

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        """Of the windows around a source, those whose taps meet it."""
        band, shared = self.band, self.band.spacing // self.dilation
        places = outputs + band.padding
        starts = ((places - band.span) // band.stride + 1).clip(0)
        stops = (places // band.stride + 1).clip(max=band.output_length)
        phases = places // shared * pow(band.stride // shared, -1, self.dilation)
        starts += (phases - starts) % self.dilation
        return _taps_before(starts, np.where(places % shared == 0, stops, 0), self)


def _taps_before(starts: Integers, stops: Integers, band: Band) -> tuple[Integers, Integers]:
    """Windows that end with their last tap, or are empty."""
    stops = stops - (stops - 1 - starts) % band.dilation
    starts = starts.clip(max=band.source_length)
    return starts, np.maximum(starts, stops)


def pool_band(pooling: Pooling, axis: int) -> PoolBand:
    """The call's own windows, less the taps that all of them have outside the input."""
    length, size = pooling.lengths[axis], pooling.sizes[axis]
    if not pooling.kernel_size:
        even = length // size
        return PoolBand(length, size) if length % size else Strided(length, size, even, even)
    fields = pooling.kernel_size, pooling.stride, pooling.dilation, pooling.padding
    kernel, stride, dilation, padding = (field[axis] for field in fields)
    skipped = min(max(0, -(((size - 1) * stride - padding) // dilation)), kernel - 1)
    padding -= skipped * dilation
    kernel = max(1, min(kernel - skipped, (length - 1 + padding) // dilation + 1))
    stride = stride if size > 1 else (kernel - 1) * dilation + 1
    return Strided(length, size, kernel, stride, dilation if kernel > 1 else 1, padding)
