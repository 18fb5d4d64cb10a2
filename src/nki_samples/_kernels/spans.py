"""How the named kernels share their work among the partitions.

Work is counted in *steps*: planes along the first axis, and pools or gaps between sources along the
others. A *part* of the work is a `Span` of each axis, and a tile is a part that fits on chip.
"""

from dataclasses import dataclass

from nki_samples._kernels.chip import PARTITIONS, itemsize, most_partitions
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._runtime.nki import Tensor, nl

SHORTEST_RUN = 128  # DMA is slow in runs of fewer elements, and far slower in parts of words.
DMA_ELEMENTS = 800  # One more DMA takes as long as this many more elements in each partition.


@dataclass
class Span(nl.NKIObject):
    start: int
    steps: int
    copies: int = 1  # Further partitions hold spans like it, each `pitch` steps after the last.
    pitch: int = 0
    first_edge: bool = False  # whether the lone output at that end of the axis comes with it
    last_edge: bool = False


def cut(parts: list[list[Span]], axis: int, trips: int) -> list[list[Span]]:
    """Cut a span that the parts have in common into near-equal ones. The outer get its edges."""
    whole, smaller = parts[0][axis], []
    for trip in range(trips):
        each = ceil_div(whole.steps, trips)
        steps = min(each, whole.steps - trip * each)
        first, last = whole.first_edge and trip == 0, whole.last_edge and trip == trips - 1
        span = Span(whole.start + trip * each, steps, whole.copies, whole.pitch, first, last)
        for part in parts:
            smaller.append(part[:axis] + [span] + part[axis + 1 :])
    return smaller


def spread(whole: list[Span], small: Tensor, large: Tensor, most_dmas: int) -> list[list[Span]]:
    """Lay work across the partitions. They all do the same, so edges and remainders go apart."""
    pending, parts = [whole], []
    while len(pending) > 0:
        part = pending.pop()
        copies, laid = choose_copies(part, small, large, most_dmas), list(part)
        for axis in range(len(part) - 1, -1, -1):
            before, span, after = part[:axis], part[axis], part[axis + 1 :]
            if copies[axis] > 1:
                pitch, left = divmod(span.steps, copies[axis])
                laid[axis] = Span(span.start, pitch, copies[axis], pitch)
                if span.first_edge:
                    pending.append(before + [Span(span.start, 0, first_edge=True)] + after)
                if span.last_edge or left > 0:
                    rest = Span(span.start + span.steps - left, left, last_edge=span.last_edge)
                    pending.append(before + [rest] + after)
                part = before + [Span(span.start, span.steps - left)] + after
        parts.append(laid)
    return parts


def choose_copies(part: list[Span], small: Tensor, large: Tensor, most_dmas: int) -> list[int]:
    """For each axis, in the quickest way. Edges take one more DMA, as does a large remainder."""
    work, plane = product(large.shape) // product(small.shape), product(large.shape[1:])
    for span in part:
        work *= span.steps + int(span.first_edge or span.last_edge)
    best, least = [1] * len(part), 2_147_483_647
    for axis in range(1, len(part)):  # The planes and one other axis share the partitions.
        steps, stride = part[axis].steps, product(large.shape[axis:]) // small.shape[axis]
        words = steps * product(small.shape[axis + 1 :]) // (4 // itemsize(small.dtype))
        allowed = most_dmas if axis < len(part) - 1 else 1  # An edge of columns is slow to store.
        for wanted in (1, 2, 3, 4, 32, 42, 64, 128):  # pieces of the axis
            planes = min(PARTITIONS // wanted, most_copies(part[0].steps, plane, large.dtype))
            pieces = min(min(wanted, max(words, 1)), most_copies(steps, stride, large.dtype))
            dmas = min(planes, pieces) + int(pieces > 1) + int(steps % pieces > steps // 4)
            runs = work // (planes * steps * stride) if pieces > 1 else 0
            time = work // (planes * pieces) + dmas * DMA_ELEMENTS + runs * SHORTEST_RUN
            if time < least and min(planes, pieces) <= allowed:  # `hbm_views` gives so many DMAs.
                best, least = [planes] + [1] * (len(part) - 1), time
                best[axis] = pieces
    return best


def most_copies(steps: int, stride: int, dtype: str) -> int:
    reachable = most_partitions(max(steps // PARTITIONS, 1) * stride, itemsize(dtype))
    return max(min(steps // ceil_div(SHORTEST_RUN, stride), reachable), 1)


def hbm_views(tensor: Tensor, tile: list[Span], overlap: int = 0) -> list[Tensor]:
    """A view for each DMA of a tile. One axis goes `across` its partitions; another repeats it."""
    offset, across, again = 0, [1, 1], [1, 1]
    pattern = [[1, 1]]  # [stride, count] pairs, the outermost first
    for axis in range(len(tile) - 1, -1, -1):
        span, stride = tile[axis], product(tensor.shape[axis + 1 :])
        count = span.steps + overlap if axis > 0 else span.steps
        offset += span.start * stride
        if span.copies > across[1]:
            across, again = [span.pitch * stride, span.copies], across
        elif span.copies > 1:
            again = [span.pitch * stride, span.copies]
        if product(pattern[0]) == stride:  # The axes join into one longer run.
            pattern[0] = [pattern[0][0], pattern[0][1] * count]
        elif count > 1:
            pattern = [[stride, count]] + pattern
    views = []
    for dma in range(again[1]):
        views.append(tensor.ap(pattern=[across] + pattern, offset=offset + dma * again[0]))
    return views
