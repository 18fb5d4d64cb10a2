"""The ways to make one pass over a block, and about how long each takes the Vector engine."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nki_samples._kernels.pieces import piece_shape
from nki_samples._kernels.windows import ceil_div
from nki_samples._operators.costs import WAIT_CYCLES, instruction_cycles
from nki_samples._operators.passes.outline import Outline, Stencil

# At four numbers a run, one pass leaves room among the kernel's constants for the others.
_MOST_RUNS = 300


class Form(NamedTuple):
    """Instructions that a kernel has for a pass."""

    name: str
    by_window: bool  # whether they take whole windows, or else one tap of each
    first: float  # cycles for an output's first tap
    further: float  # and for each other
    limits: tuple[int, int, int]  # for `piece_shape`
    tabled: bool = False  # whether they read the table of weights
    turned: bool = False  # whether they find the taps side by side, along any axis
    scratch: int = 0  # bytes that they take for each source
    options: tuple[int, ...] = ()


class Run(NamedTuple):
    output: int
    outputs: int
    source: int
    stencil: Stencil


class _Alike(NamedTuple):
    """The average of runs of about one length, so that an estimate need not visit each."""

    runs: int
    outputs: float
    taps: float


@dataclass(frozen=True, eq=False)
class Way:
    """The `length` outputs of a block as runs, and the form of the instructions that make them."""

    form: Form
    length: int
    period: int
    advance: int
    runs: list[Run]
    repeats: list[Run]  # of neighbours with one window, as at the edges of an enlargement
    alike: list[_Alike]

    def cycles(self, outer: int, outputs: int, inner: int, tap_bytes: int, itemsize: int) -> float:
        """For a tile of (`outer`, `outputs`, `inner`) results, whose taps lie `tap_bytes` apart."""
        total, share, form = 0.0, min(1, outputs / self.length), self.form
        for runs, length, taps in self.alike:
            # A run is cut once more by each edge between tiles that it crosses.
            parts = min(length, 1 + (length - 1) * self.period / outputs * (share < 1))
            space = outer, round(length / parts), inner
            _, steps, inners = shape = piece_shape(form.limits, *space)
            count = parts * math.prod(map(ceil_div, space, shape))
            size = outer * length * inner / count
            if form.by_window:
                each = instruction_cycles(size * taps * form.first, 0 if form.turned else tap_bytes)
                each += instruction_cycles(size * taps) * (form.further - form.first)
            else:
                stride = max(self.period * 4, self.advance * itemsize) * inner
                stride = 0 if inners > 1 else stride if steps > 1 else outputs * inner * 4
                instructions = max(form.first + form.further * (taps - 1), 0.5)
                each = instructions * (instruction_cycles(size, stride) - WAIT_CYCLES)
                each += min(instructions, 1) * WAIT_CYCLES
            total += runs * share * count * each
        return total


def ways(outline: Outline, outputs: range, forms: Sequence[Form]) -> Iterator[Way]:
    """In each period that gives clearly fewer runs than shorter ones, and each of `forms`."""
    most: float = _MOST_RUNS
    for period in outline.periods:
        heads, lengths = outline.runs(outputs, period)
        if len(heads) <= most:
            most, advance = 0.8 * len(heads), outline.advance(outputs, period)
            runs, repeats = _listed(outline, heads.tolist(), lengths.tolist())
            alike = _alike(runs + repeats)
            yield from (Way(f, len(outputs), period, advance, runs, repeats, alike) for f in forms)


def _listed(outline: Outline, heads: list[int], lengths: list[int]) -> tuple[list[Run], list[Run]]:
    runs, repeats = [], list[Run]()
    for head, length in sorted(zip(heads, lengths, strict=True)):
        run = Run(head, length, int(outline.pattern[0, head]), outline.stencil(head))
        last = repeats[-1] if repeats else run
        if length > 1:
            runs.append(run)
        elif last._replace(output=last.output + last.outputs, outputs=1) == run:
            repeats[-1] = last._replace(outputs=last.outputs + 1)
        else:
            repeats.append(run)
    return runs, repeats


def _alike(runs: list[Run]) -> list[_Alike]:
    groups = defaultdict(list)
    for run in runs:
        taps = run.stencil.taps
        groups[(run.outputs.bit_length() + 2) // 4, taps > 1].append((run.outputs, taps))
    return [_Alike(len(group), *np.mean(group, axis=0).tolist()) for group in groups.values()]
