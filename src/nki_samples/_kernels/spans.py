"""How the named kernels fill the cores and the partitions. A part is a `Span` of every axis."""

from dataclasses import dataclass

from nki_samples._kernels.chip import PARTITIONS, core_count, core_index, itemsize, most_partitions
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._runtime.nki import Tensor, nl

SHORTEST_RUN = 128  # DMA is slow in runs of fewer elements.


@dataclass
class Span(nl.NKIObject):
    start: int
    stop: int
    partitions: int = 1  # Each further partition has as many elements of the axis, `pitch` later.
    pitch: int = 0
    overlap: int = 0  # how many elements it shares with the next span
    first_edge: bool = False  # whether it also has the special output at that end of the axis
    last_edge: bool = False


def narrow(spans: list[Span], axis: int, start: int, stop: int) -> list[Span]:
    old = spans[axis]
    first, last = old.first_edge and start == old.start, old.last_edge and stop == old.stop
    new = Span(start, stop, old.partitions, old.pitch, old.overlap, first, last)
    return spans[:axis] + [new] + spans[axis + 1 :]


def my_half(spans: list[Span], axis: int, seam: int) -> list[Span]:
    whole = spans[axis]
    if core_count() == 1 or not whole.start < seam < whole.stop - whole.overlap:
        return spans  # With no seam both cores take all, since each has to store something.
    if core_index() == 0:
        return narrow(spans, axis, whole.start, seam + whole.overlap)
    return narrow(spans, axis, seam, whole.stop)


def spread(pending: list[list[Span]], small: Tensor, large: Tensor) -> list[list[Span]]:
    """Lay each part of `small` across the partitions, along the axis that fills the most."""
    parts = []
    while len(pending) > 0:
        part = pending.pop()
        across, best = 0, across_partitions(part[0], 0, small, large)
        for axis in range(1, len(part)):
            span = across_partitions(part[axis], axis, small, large)
            if span.partitions > best.partitions + best.partitions // 8:  # Longer runs win a tie.
                across, best = axis, span
        parts.append(part[:across] + [best] + part[across + 1 :])
        # All partitions run the same instructions, so edges and any remainder become new parts.
        whole, end = part[across], best.start + best.partitions * best.pitch
        if whole.first_edge:
            pending.append(narrow(part, across, whole.start, whole.start + 1))
        if whole.last_edge or end + whole.overlap < whole.stop:
            pending.append(narrow(part, across, end, whole.stop))
    return parts


def across_partitions(span: Span, axis: int, small: Tensor, large: Tensor) -> Span:
    steps = span.stop - span.start - span.overlap
    stride = product(large.shape[axis:]) // small.shape[axis]
    pitch = max(steps // PARTITIONS, min(ceil_div(SHORTEST_RUN, stride), max(steps, 1)))
    partitions = min(steps // pitch, most_partitions(pitch * stride, itemsize(large.dtype)))
    return Span(span.start, span.start + pitch + span.overlap, partitions, pitch, span.overlap)


def hbm_view(tensor: Tensor, tile: list[Span], first: int = 0, last: int = PARTITIONS) -> Tensor:
    """The elements of `tensor` that these partitions of a tile have, for one DMA."""
    offset, partitions, pitch = 0, 1, 1
    pattern = [[1, 1]]  # [stride, count] pairs, the outermost first
    for axis in range(len(tile) - 1, -1, -1):
        span, stride = tile[axis], product(tensor.shape[axis + 1 :])
        offset += span.start * stride
        if span.partitions > 1:
            partitions, pitch = span.partitions, span.pitch * stride
        if product(pattern[0]) == stride:  # The axes join into one longer run.
            pattern[0] = [pattern[0][0], pattern[0][1] * (span.stop - span.start)]
        elif span.stop - span.start > 1:
            pattern = [[stride, span.stop - span.start]] + pattern
    pattern = [[pitch, min(partitions, last) - first]] + pattern
    return tensor.ap(pattern=pattern, offset=offset + first * pitch)
