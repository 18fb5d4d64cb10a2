"""Fills the partitions, by cutting axes into equal blocks until there are enough of those.

Many planes are enough by themselves. A few need blocks of rows, and one picture with its channels
last a grid. What a cut leaves over, such as the edges, is cut again in the same way.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.rules import ceil_div
from nki_samples._operators.axis import Blocks, Unchanged
from nki_samples._operators.tile_shapes import Box, Region, Shaper, ladder, total_ns

_MOST_GROUPS = 32
# How many cuts of each ranking are worked out: of the whole, of its pieces, of theirs...
_TRIED_CUTS = 3, 3, 1, 1
# A cut must promise to save this share of the whole time, and this much more.
_LEAST_GAIN, _LEAST_GAIN_NS = 0.02, 1000
# A guess allows for the sources that blocks share, and may still prove this much too high.
_HALO, _HOPE = 1.1, 0.8
_SMALLEST_TILE_NS = 2700


class _Guess(NamedTuple):
    """Of a box that has been cut, with two guesses at its time."""

    box: Box
    first_axis: int  # that may be cut again
    as_is_ns: float
    hoped_ns: float  # if it is cut again as well as can be


class Cutter:
    def __init__(self, shaper: Shaper, most_regions: int) -> None:
        self.shaper, self.most_regions = shaper, most_regions
        self._cuts_of = cache(lambda axis, *cut: list(shaper.axes[axis].cuts(*cut)))

    def regions(
        self, box: Box, first_axis: int = 0, depth: int = 0, gain: float = 0
    ) -> list[Region]:
        """The box as it is, or cut where that may save `gain` ns. Empty if nothing fits."""
        best, rate = [], 0.0
        if region := self.shaper.region(box):
            blocks = math.prod(map(len, box))
            groups, best = ceil_div(blocks, PARTITIONS), [region]
            filled_ns = region.ns * blocks / PARTITIONS / groups
            gain = gain or _LEAST_GAIN * filled_ns + _LEAST_GAIN_NS
            if region.ns - filled_ns < gain:
                return best
            rate = region.ns * self.shaper.cores / groups / self.shaper.elements(box)
        if depth == len(_TRIED_CUTS):
            return best

        # Finding tiles takes long, so cuts are first ranked by guesses. A hope may be vain.
        cuts = [self._pieces(box, *cut, rate) for cut in self._cuts(box, first_axis)]
        cuts.sort(key=lambda pieces: sum(piece.as_is_ns for piece in pieces))
        count = _TRIED_CUTS[depth]
        for pieces in cuts[:count] + sorted(cuts[count:], key=_hoped_ns)[:count]:
            limit = sum(region.ns for region in best) - gain if best else math.inf
            best = min(best, self._worked_out(pieces, limit, depth + 1, gain), key=total_ns)
        return best

    def _worked_out(
        self, pieces: list[_Guess], limit: float, depth: int, gain: float
    ) -> list[Region]:
        """Empty as soon as they cannot hope to take less than `limit`."""
        regions: list[Region] = []
        for number, piece in enumerate(pieces):
            if sum(region.ns for region in regions) + _HOPE * _hoped_ns(pieces[number:]) > limit:
                return []
            found = self.regions(piece.box, piece.first_axis, depth, gain)
            regions += found
            if not found or len(regions) > self.most_regions:
                return []
        return regions

    def _cuts(self, box: Box, first_axis: int) -> Iterator[tuple[int, list[Blocks]]]:
        """Into as many blocks as fill whole groups; or fewer, for a later axis to make up."""
        copies = math.prod(map(len, box))
        for axis in range(first_axis, len(box)):
            outputs, unchanged = box[axis].first, isinstance(self.shaper.axes[axis], Unchanged)
            most = 1 if unchanged and copies == 1 else _MOST_GROUPS
            counts = [groups * PARTITIONS // copies for groups in ladder(most)]
            if axis < len(box) - 1 and not unchanged:
                counts += [counts[0] >> shift for shift in range(1, 6)]
            elif axis < len(box) - 1 and len(outputs) < 8 * PARTITIONS:
                counts.append(len(outputs))
            wanted = tuple(sorted({min(count, len(outputs)) for count in counts} - {0, 1}))
            cuts = self._cuts_of(axis, outputs, wanted) if wanted else []
            for cut in {tuple((b.first, len(b)) for b in cut): cut for cut in cuts}.values():
                if len(cut) <= self.most_regions and len(cut[0]) > 1:
                    yield axis, cut

    def _pieces(self, box: Box, axis: int, cut: list[Blocks], rate: float) -> list[_Guess]:
        """`rate` is how long the uncut box took for each element of a block."""
        pieces = []
        for blocks in cut:
            part = (*box[:axis], blocks.within(box[axis]), *box[axis + 1 :])
            # The main blocks may be cut again along later axes, and the others along this one too.
            first_axis = axis + (blocks is cut[0])
            room = math.prod(len(each.first) for each in part[first_axis:])
            filled, ns = (
                math.prod(map(len, part)) / PARTITIONS,
                max(self.shaper.moving_ns(part), self.shaper.elements(part) * rate),
            )
            as_is = math.ceil(filled) * max(ns, _SMALLEST_TILE_NS)
            hoped = min(as_is, max(filled, 1 / room) * ns * _HALO + _SMALLEST_TILE_NS)
            pieces.append(_Guess(part, first_axis, as_is, hoped / self.shaper.cores))
        return pieces


def _hoped_ns(pieces: list[_Guess]) -> float:
    return sum(piece.hoped_ns for piece in pieces)
