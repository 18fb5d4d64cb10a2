"""The usual ways to scatter and to sample: 128 lanes at a time, all of them in range."""

from nki_samples._kernels.chip import PARTITIONS, core_count, core_index
from nki_samples._kernels.intervals import intervals, share
from nki_samples._runtime.nki import Tensor, nisa, nki, nl


@nki.jit
def gather_add_scatter(table: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """It loses all but one of a tile's lanes that name one row. The cores split the columns."""
    lane_count, pitch = values.shape
    left, right = share(pitch, core_count(), core_index())
    column = indices.reshape((lane_count, 1))
    for lanes in intervals(0, lane_count, PARTITIONS):
        shape = (lanes.size, right - left)
        rows = nl.ndarray((lanes.size, 1), dtype=indices.dtype, buffer=nl.sbuf)
        nisa.dma_copy(dst=rows, src=column[lanes.start : lanes.stop, 0:1])
        update = nl.ndarray(shape, dtype=table.dtype, buffer=nl.sbuf)
        nisa.dma_copy(dst=update, src=values[lanes.start : lanes.stop, left:right])
        pattern = [[pitch, lanes.size], [1, right - left]]
        named = table.ap(pattern=pattern, offset=left, vector_offset=rows, indirect_dim=0)
        current = nl.ndarray(shape, dtype=table.dtype, buffer=nl.sbuf)
        nisa.dma_copy(dst=current, src=named)
        nisa.tensor_tensor(dst=current, data1=current, data2=update, op=nl.add)
        nisa.dma_copy(dst=named, src=current)
    return table


@nki.jit
def corner_gathers(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, for indices of shape (128, steps): one lane for each corner of a point."""
    steps, width = indices.shape[1], table.shape[1]
    result = nl.ndarray((PARTITIONS, steps, width), dtype=table.dtype, buffer=nl.shared_hbm)
    rows = nl.ndarray(indices.shape, dtype=indices.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=rows, src=indices)
    first, stop = share(steps, core_count(), core_index())
    for step in range(first, stop):
        column = rows.ap(pattern=[[steps, PARTITIONS], [1, 1]], offset=step)
        pattern = [[width, PARTITIONS], [1, width]]
        named = table.ap(pattern=pattern, vector_offset=column, indirect_dim=0)
        picked = nl.ndarray((PARTITIONS, width), dtype=table.dtype, buffer=nl.sbuf)
        nisa.dma_copy(dst=picked, src=named)
        nisa.dma_copy(dst=result[:, step, :], src=picked)
    return result
