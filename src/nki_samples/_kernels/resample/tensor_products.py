"""Multiplies one axis by its band, leaving out most of the weights that are zero.

The axis is cut into *panels* of outputs. A panel's sources come in *chunks* of up to 128, one in
each partition, and its outputs in *blocks* of up to 512. A *product* multiplies one chunk by its
weights for some outputs of one block. A *line* is up to 128 places on the other axis, which become
the partitions of the result.

A sum that began inside a bank of PSUM has lost terms on a device. So each line of a block has a
bank to itself: the first product sets the whole block, and the others add to parts of it.
"""

from dataclasses import dataclass

from nki_samples._kernels.chip import itemsize
from nki_samples._kernels.intervals import intervals
from nki_samples._kernels.shorthands import BANK, PSUM_COLUMNS, psum_tile
from nki_samples._kernels.versions import is_trn2
from nki_samples._runtime.nki import Tensor, nisa, nl

LINES_AT_ONCE = PSUM_COLUMNS // BANK  # in one tile of PSUM, which one instruction copies out
TRANSPOSE = -1  # in place of a product's weights, where they are the identity
VECTOR, SCALAR = 0, 1
SCALAR_TIME = 0.8  # for a copy that takes the Vector engine 1


@dataclass
class Panel(nl.NKIObject):
    source: int
    sources: int
    output: int
    outputs: int
    blocks: tuple  # of products: a chunk, a first output, how many, and a first column of weights
    weights: Tensor
    overlap: int  # sources that a chunk shares with the next


@dataclass
class Destination(nl.NKIObject):
    """Where in SBUF some lines leave the outputs of a panel."""

    panel: Panel
    lines: list  # each a list of chunks
    terms: list  # one tile, or two that add up to the outputs
    interleaved: bool  # or else one line follows another
    stores: list  # where the tile then goes: a place in HBM, or none


def fill(destinations: list[Destination], busy: list[float]) -> None:
    for some in intervals(0, len(destinations), 2):
        pair = destinations[some.start : some.stop]
        fill_pair(pair, busy)
        for destination in pair:
            for place in destination.stores:
                nisa.dma_copy(dst=place, src=destination.terms[0])


def fill_pair(destinations: list[Destination], busy: list[float]) -> None:
    """The Vector and Scalar engines take a destination each, and are fed in turn.

    Leaving PSUM takes longer than multiplying, and writes to one tile wait for each other.
    """
    engines, queues = [], []
    for destination in destinations:
        engines.append(book_engine(busy, destination.terms))
        copies = []
        for block in destination.panel.blocks:
            for some in intervals(0, len(destination.lines), LINES_AT_ONCE):
                copies.append((block, some))
        queues.append(copies)
    for turn in range(max(len(queues[0]), len(queues[-1]))):
        for index in range(len(destinations)):
            if turn < len(queues[index]):
                destination = destinations[index]
                block, some = queues[index][turn]
                lines = destination.lines[some.start : some.stop]
                sums = multiply(lines, block, destination.panel.weights)
                copy_out(destination, some.start, block[0][1], sums, engines[index])


def book_engine(busy: list[float], terms: list[Tensor]) -> int:
    """The idler of Vector and Scalar, for the first term. Only Vector can make a second."""
    elements = terms[0].shape[1]
    engine = VECTOR if busy[VECTOR] < busy[SCALAR] else SCALAR
    busy[engine] += elements if engine == VECTOR else elements * SCALAR_TIME
    busy[VECTOR] += elements * (len(terms) - 1)
    return engine


def multiply(lines: list[list[Tensor]], block: tuple, weights: Tensor) -> Tensor:
    """The block's outputs for each line, in a bank of PSUM each."""
    _chunk, first, width, column = block[0]
    data = lines[0][0]
    # From trn2 on a transpose keeps its dtype. On trn1 it is a product with the identity.
    dtype = data.dtype if column == TRANSPOSE and is_trn2() else nl.float32
    bank = BANK * itemsize(nl.float32) // itemsize(dtype)
    sums = psum_tile((data.shape[1], len(lines), bank), dtype)
    for line in range(len(lines)):
        for number in range(len(block)):
            chunk, output, outputs, column = block[number]
            data = lines[line][chunk]
            place = sums[:, line, output - first : output - first + outputs]
            if column == TRANSPOSE:
                nisa.nc_transpose(dst=place, data=data, engine=nisa.engine.tensor)
            else:
                band = weights[: data.shape[0], column : column + outputs]
                nisa.nc_matmul(dst=place, stationary=data, moving=band, accumulate=number > 0)
    return sums[:, :, :width]


def copy_out(destination: Destination, line: int, output: int, sums: Tensor, engine: int) -> None:
    """To the places from `line` and `output` on. A cast to uint8 rounds, and saturates."""
    partitions, lines, outputs = sums.shape
    line_step, output_step = destination.panel.outputs, 1
    if destination.interleaved:
        line_step, output_step = 1, len(destination.lines)
    width = destination.terms[0].shape[1]
    pattern = [[width, partitions], [line_step, lines], [output_step, outputs]]
    offset = line * line_step + output * output_step

    rounded = destination.terms[0].ap(pattern=pattern, offset=offset)
    if engine == VECTOR:
        nisa.tensor_copy(dst=rounded, src=sums, engine=nisa.engine.vector)
    else:
        nisa.activation(dst=rounded, op=nl.copy, data=sums)
    if len(destination.terms) > 1:
        remainder = destination.terms[1].ap(pattern=pattern, offset=offset)
        nisa.tensor_tensor(dst=remainder, data1=sums, data2=rounded, op=nl.subtract)
