"""The ways to make one pass along an axis, and about how long each takes the Vector engine.

`_kernels/resample/vector_pieces.py` defines runs, and the forms of a pass.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nki_samples._kernels.resample import vector_pieces as pieces
from nki_samples._kernels.windows import ceil_div
from nki_samples._operators.costs import SCALAR_TIME, WAIT_CYCLES, instruction_cycles
from nki_samples._operators.resample.outline import Outline

# At four numbers a run, one pass leaves room among the kernel's constants for the others.
_MOST_RUNS = 300


class Run(NamedTuple):
    output: int
    outputs: int
    source: int
    stencil: int


class _Alike(NamedTuple):
    """The average of runs of about one length, so that an estimate need not visit each."""

    runs: int
    outputs: float
    taps: float


@dataclass(frozen=True, eq=False)
class Pass:
    """The `length` outputs of a block as runs, and the form of the instructions that make them."""

    outline: Outline
    length: int
    form: str
    period: int
    advance: int
    runs: list[Run]
    repeats: list[Run]  # of neighbours with one window, as at the edges of an enlargement
    alike: list[_Alike]

    @cached_property
    def slots(self) -> int:
        """The weights that it reads from the table for each output."""
        tabled = self.form in (pieces.PRODUCTS, pieces.DOT) or not self.outline.is_weighed
        return self.outline.span * tabled

    def cycles(self, outer: int, outputs: int, inner: int, itemsize: int) -> float:
        """For a tile of (`outer`, `outputs`, `inner`) results, from sources of `itemsize` bytes."""
        total, share, outline = 0.0, outputs / self.length, self.outline
        for runs, length, taps in self.alike:
            # A run is cut once more by each edge between tiles that it crosses.
            parts = min(length, 1 + (length - 1) * self.period / outputs * (share < 1))
            space = outer, round(length / parts), inner
            shape = pieces.piece_shape(self.form, outline.span, self.slots > 0, *space)
            count = parts * math.prod(map(ceil_div, space, shape))
            each = self._piece_cycles(shape, outer * length * inner / count, taps, inner, itemsize)
            total += runs * share * count * each
        return total

    def _piece_cycles(
        self, shape: tuple[int, int, int], size: float, taps: float, inner: int, itemsize: int
    ) -> float:
        if self.form in (pieces.SUM, pieces.DOT):  # The taps are innermost.
            read = instruction_cycles(size * taps, inner * itemsize)
            if self.form == pieces.SUM:
                return read
            return (read + instruction_cycles(size * taps)) * (1 + self.outline.masked)
        _, steps, inners = shape
        stride = max(self.period * 4, self.advance * itemsize) * inner if steps > 1 else math.inf
        busy = instruction_cycles(size, 0 if inners > 1 else stride) - WAIT_CYCLES
        if self.form == pieces.TAPS and self.outline.span == 1:
            return (busy + WAIT_CYCLES) * SCALAR_TIME
        if self.form == pieces.TAPS:  # The Scalar engine takes the first.
            return (taps - 1) * busy + WAIT_CYCLES if taps > 1 else (busy + WAIT_CYCLES) / 2
        if self.form == pieces.PRODUCTS:
            return max(2 * taps - 1, 1) * busy + max(taps - 1, 1) * WAIT_CYCLES / 2
        if self.outline.masked:
            return (busy + WAIT_CYCLES) * (2 * taps + 1)
        return (busy + WAIT_CYCLES) * (0.5 if itemsize == 2 else 1)


def passes(outline: Outline, outputs: range) -> Iterator[Pass]:
    """In each period that gives clearly fewer runs than shorter ones, and each form that suits."""
    most: float = _MOST_RUNS
    for period in outline.periods:
        if len(heads := outline.heads(outputs, period)) <= most:
            runs, repeats = _runs(outline, heads.tolist(), period, outputs.stop)
            advance = outline.advance(outputs, period)
            alike, most = _alike(outline, runs + repeats), 0.8 * len(heads)
            for form in _forms(outline):
                yield Pass(outline, len(outputs), form, period, advance, runs, repeats, alike)


def _forms(outline: Outline) -> list[str]:
    if outline.band.copies:
        return [pieces.COPY]
    if outline.masked:
        return [pieces.DOT]
    by_tap = [pieces.TAPS] if outline.is_weighed else [pieces.TAPS, pieces.PRODUCTS]
    # Only pooling may add before it scales: resizing must not overflow on the way.
    by_window = [pieces.SUM if outline.is_weighed and outline.band.is_flat else pieces.DOT]
    return by_tap * (outline.span <= pieces.LONGEST_SUM) + by_window * (outline.span > 1)


def _runs(
    outline: Outline, heads: list[int], period: int, stop: int
) -> tuple[list[Run], list[Run]]:
    """Each lasts until the next head in its phase of the period. Then the repeats."""
    runs, repeats, stops = [], list[Run](), dict[int, int]()
    for head in reversed(heads):
        count = ceil_div(stops.get(head % period, stop) - head, period)
        run = Run(head, count, int(outline.starts[head]), int(outline.numbers[head]))
        stops[head % period] = head
        if count > 1:
            runs.append(run)
        elif repeats and repeats[-1]._replace(output=repeats[-1].output - 1, outputs=1) == run:
            repeats[-1] = run._replace(outputs=repeats[-1].outputs + 1)
        else:
            repeats.append(run)
    return runs[::-1], repeats[::-1]


def _alike(outline: Outline, runs: list[Run]) -> list[_Alike]:
    groups = defaultdict(list)
    for run in runs:
        taps = outline.stencils[run.stencil].taps
        groups[(run.outputs.bit_length() + 2) // 4, taps > 1].append((run.outputs, taps))
    return [_Alike(len(group), *np.mean(group, axis=0).tolist()) for group in groups.values()]
