"""Bands that are not modes, but factors of them: for axes that are better done in stages."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nki_samples._operators.axis import Integers
from nki_samples._operators.passes.band import Band, Floats
from nki_samples._operators.resample.modes import AveragePool


@dataclass(frozen=True)
class Totals(Band):
    """Cuts the axis into equal windows, and gives every source the same weight."""

    weight: float = 1.0
    is_flat = True
    is_identity = False  # so that a call with nothing to do still has a pass, which copies

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        width = self.source_length // self.output_length
        return outputs * width, (outputs + 1) * width

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        return np.array(self.weight)


@dataclass(frozen=True)
class Picks(Band):
    """Every `step`th source from `first` on, or zero off the axis, with the weights of `pool`."""

    first: int
    step: int = 1
    pool: AveragePool | None = None
    is_flat = True

    def windows(self, outputs: Integers) -> tuple[Integers, Integers]:
        sources = self.first + outputs * self.step
        return sources.clip(0, self.source_length), (sources + 1).clip(0, self.source_length)

    def weigh(self, outputs: Integers, sources: Integers) -> Floats:
        return self.pool.weigh(outputs, sources) if self.pool else np.ones(())


def around_sliding_sum(pool: AveragePool, transposed: bool) -> tuple[Band, Band]:
    """What comes before and after the sum of `pool.kernel` sources from every source on."""
    length, size, reach = pool.source_length, pool.output_length, pool.kernel - 1
    padded = (size - 1) * pool.stride + pool.kernel
    if not transposed:
        return Picks(length, padded, -pool.padding), Picks(padded, size, 0, pool.stride, pool)
    # Each gradient is put where it is the last term of the first sum that it belongs to.
    first = reach - pool.padding
    spread = Picks(length + reach, size, first, pool.stride, pool).transposed
    return spread, Picks(length + reach, length, 0)
