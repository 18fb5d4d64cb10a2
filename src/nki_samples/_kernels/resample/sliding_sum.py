"""Sums over a long window at every place, in a time that grows with the window's logarithm.

Four neighbouring sums of one length make a sum four times as long, which is two doublings in one
trip through HBM. Nothing is subtracted, so a NaN stays in its windows. The DMA engines add.
"""

from nki_samples._kernels.chip import PARTITIONS, core_count, core_index
from nki_samples._kernels.cores import hbm_scratch, wait_for_other_core
from nki_samples._kernels.intervals import share
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

RADIX = 4
_RUN = 4096  # elements


@nki.jit
def sliding_sum_kernel(src: Tensor, window: int, pitch: int) -> Tensor:
    """At each element of a float32 row, the sum of `window` elements that lie `pitch` apart.

    The last elements, whose windows would run off the row, are those of `src`.
    """
    size = src.shape[1]
    dst = nl.ndarray(src.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    # The lengths of the sums: the leading digits of `window`, one more each time.
    lengths = [window]
    while lengths[-1] >= RADIX:
        lengths.append(lengths[-1] // RADIX)
    lengths.reverse()

    sums, summed = src, 0
    for length in lengths:
        terms = []
        for start in range(0, RADIX * summed, max(summed, 1)):
            terms.append((sums, start * pitch))
        for start in range(RADIX * summed, length):
            terms.append((src, start * pitch))
        if length == window:
            add_shifted(dst, terms, size - (length - 1) * pitch)
        elif length > 1:
            sums = hbm_scratch((1, size), nl.float32, f"sums_{length}", core_count())
            add_shifted(sums, terms, size - (length - 1) * pitch)
            wait_for_other_core(sums, core_count())
        summed = length

    for part in own_parts(size - (window - 1) * pitch, size):
        pattern, offset = part
        ours = dst.ap(pattern=pattern, offset=offset)
        nisa.dma_copy(dst=ours, src=src.ap(pattern=pattern, offset=offset))
    return dst


def add_shifted(sums: Tensor, terms: list[tuple], count: int) -> None:
    """`count` elements, each the sum of one from every (tensor, shift)."""
    for part in own_parts(0, count):
        pattern, offset = part
        views = []
        for term in terms:
            tensor, shift = term
            views.append(tensor.ap(pattern=pattern, offset=offset + shift))
        nisa.dma_compute(dst=sums.ap(pattern=pattern, offset=offset), srcs=views, reduce_op=nl.add)


def own_parts(first: int, last: int) -> list[tuple]:
    """The patterns and offsets of this core's half of a range of elements."""
    start, stop = share(last - first, core_count(), core_index())
    parts = []
    while start < stop:
        run = min(_RUN, stop - start)
        runs = min(PARTITIONS, (stop - start) // run)
        parts.append(([[run, runs], [1, run]], first + start))
        start += runs * run
    return parts
