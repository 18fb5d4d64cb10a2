"""Resizing and pooling on the Vector and Scalar engines: load a tile, make its passes, store it."""

from nki_samples._kernels.passes import TileWork, load_work, own_work, pipeline
from nki_samples._kernels.pieces import new_result, pieces_of
from nki_samples._kernels.regions import store
from nki_samples._kernels.resample.weighted_sums import COPY, TAPS, WeightedSum, compute, is_small
from nki_samples._runtime.nki import Tensor, nki, nl


@nki.jit
def vector_resample_kernel(
    src: Tensor,
    indices: Tensor,
    table0: Tensor,
    table1: Tensor,
    table2: Tensor,
    shape: tuple,
    dtype: str,
    plan: tuple,
) -> Tensor:
    """Resample `src` to `shape` and `dtype`. Any table that no pass names is 0."""
    dst = nl.ndarray(shape, dtype=dtype, buffer=nl.shared_hbm)
    works = own_work(src, indices, plan, eases=False)
    for step in pipeline(works):
        sums: list = []
        for entry in step:
            number, stage = entry
            work = works[number]
            if stage == 0:
                load_work(work, [src], [table0, table1, table2])
            else:
                sums = mingled(sums, next_pass(work, stage, dtype))
        compute(sums)
        if stage == len(work.passes):
            store(dst, work.tile, work.data[0])
    return dst


def next_pass(work: TileWork, stage: int, dtype: str) -> list[WeightedSum]:
    """Make room for the tile with one more axis resampled, and return the sums that fill it."""
    each, sources = work.passes[stage - 1], work.data[0]
    if stage < len(work.passes):  # Copies round nothing, so they need no float32.
        dtype = sources.dtype if each.form == COPY else nl.float32
    work.data = [new_result(each, dtype, 0)]
    sums = []
    for piece in pieces_of(each):
        sums.append(WeightedSum(piece, sources, work.data[0]))
    return sums


def mingled(first: list[WeightedSum], second: list[WeightedSum]) -> list[WeightedSum]:
    """Both, evenly mixed. Writes to one tile wait for each other, and those to two do not."""
    for each in first + second:
        # Scalar has half the work of these, and two fill PSUM: any other would hold it up.
        piece = each.piece
        if piece.of.form == TAPS and piece.run.span == 2 and not is_small(piece):
            return first + second
    both, taken = [], 0
    for index in range(len(second)):
        while taken * len(second) < (index + 1) * len(first):
            both.append(first[taken])
            taken += 1
        both.append(second[index])
    return both + first[taken : len(first)]
