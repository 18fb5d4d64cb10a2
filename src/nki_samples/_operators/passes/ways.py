"""The ways to make one pass over a block, and about how long each takes the Vector engine."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nki_samples._kernels.pieces import piece_shape
from nki_samples._kernels.rules import ceil_div
from nki_samples._operators.costs import WAIT_CYCLES, WIDE_STRIDE_BYTES, instruction_cycles
from nki_samples._operators.passes.band import Band
from nki_samples._operators.passes.outline import Outline, Stencil

# At four numbers a run, one pass leaves room among the kernel's constants for the others.
_MOST_RUNS = 300


class ByTap(NamedTuple):
    """The cycles of instructions that take one tap of every window. That suits short ones."""

    first: float
    further: float


class ByWindow(NamedTuple):
    """The cycles a tap of instructions that take whole windows."""

    cycles: float
    strided: float = 0  # those of them that double where the taps lie far apart


class Form(NamedTuple):
    """Instructions that a kernel has for a pass."""

    name: str
    cost: ByTap | ByWindow
    limits: tuple[int, int, int]  # for `piece_shape`
    tabled: bool = False  # whether they read the table of weights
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
    band: Band
    length: int
    period: int
    advance: int
    runs: list[Run]
    repeats: list[Run]  # of neighbours with one window, as at the edges of an enlargement
    alike: list[_Alike]

    def cycles(self, tile: tuple[int, int, int], itemsize: int) -> float:
        """For (outer, outputs, inner) results, from sources of `itemsize` bytes."""
        outer, outputs, inner = tile
        total, share, cost = 0.0, min(1, outputs / self.length), self.form.cost
        for runs, length, taps in self.alike:
            # A run is cut once more by each edge between tiles that it crosses.
            parts = min(length, 1 + (length - 1) * self.period / outputs * (share < 1))
            space = outer, round(length / parts), inner
            _, steps, inners = shape = piece_shape(self.form.limits, *space)
            pieces = parts * math.prod(map(ceil_div, space, shape))
            size = outer * length * inner / pieces
            if isinstance(cost, ByWindow):
                is_wide = self.band.dilation * inner * itemsize > WIDE_STRIDE_BYTES
                cycles, instructions = cost.cycles + cost.strided * is_wide, math.ceil(cost.cycles)
                each = instructions * instruction_cycles(size * taps * cycles / instructions)
            else:
                step = max(4 * self.period, itemsize * self.advance) if steps > 1 else math.inf
                busy = instruction_cycles(size, 0 if inners > 1 else step * inner) - WAIT_CYCLES
                cycles = max(cost.first + cost.further * (taps - 1), 0.5)
                each = cycles * busy + min(cycles, 1) * WAIT_CYCLES
            total += runs * share * pieces * each
        return total

    def spelled(self, stencils: dict[Stencil, int]) -> tuple[Any, ...]:
        """For the kernel, with each stencil as its number in `stencils`, which this adds to."""
        rhythms = []
        for period, advance, runs in (1, 0, self.repeats), (self.period, self.advance, self.runs):
            numbered = [(*run[:3], stencils.setdefault(run.stencil, len(stencils))) for run in runs]
            rhythms.append((period, advance, tuple(numbered)))
        name, _, limits, _, _, options = self.form
        return name, options, limits, self.band.dilation, self.band.source_length, tuple(rhythms)


def ways(outline: Outline, outputs: range, forms: Sequence[Form]) -> Iterator[Way]:
    """In each period that gives clearly fewer runs than shorter ones, and each of `forms`."""
    most: float = _MOST_RUNS
    for period in outline.periods:
        heads = outline.heads(outputs, period)
        if (count := outline.count_runs(heads)) <= most:
            most, advance = 0.8 * count, outline.advance(outputs, period)
            runs, repeats = _listed(outline, outline.runs(heads, period, outputs.stop))
            alike = _alike(runs + repeats)
            for form in forms:
                yield Way(form, outline.band, len(outputs), period, advance, runs, repeats, alike)


def _listed(outline: Outline, heads: Iterator[tuple[int, int]]) -> tuple[list[Run], list[Run]]:
    runs, repeats = list[Run](), list[Run]()
    for head, length in sorted(heads):
        run = Run(head, length, int(outline.pattern[0, head]), outline.stencil(head))
        last = repeats[-1] if repeats else run
        if length > 1:
            runs.append(run)
        elif (last.output + last.outputs, last.source, last.stencil) == (head, *run[2:]):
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
