"""Walks over the tiles that `_operators/tiles.py` has planned, and loads and stores them.

A *region* is a number of equal blocks of the output, one for each partition. They are taken a
*group* of up to 128 at a time, and a *tile* is the same part of every block in a group. A kernel
works in the coordinates of the region's first block, as if there were no other.

The others are found by an *address*, (step, indirect). If they are evenly spaced, `step` is their
distance in elements. If not, a table of indices says how many rows of `step` elements each one
lies beyond the first.
"""

from dataclasses import dataclass
from typing import Any

from nki_samples._kernels.chip import core_count, core_index
from nki_samples._kernels.intervals import intervals
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._kernels.shorthands import sbuf_tile
from nki_samples._runtime.nki import Tensor, nisa, nl

ANY_CORE = -1
# A group has these columns of indices, and then one for each axis.
SOURCES, OUTPUTS, AXES = 0, 1, 2
# A tile loads this many unused sources of a line, if that joins its lines into one DMA run.
SPARE_SOURCES = 32
# Every chip is known to take an indirect DMA whose partitions are a multiple of this.
_INDIRECT_GRAIN = 16


@dataclass
class Group(nl.NKIObject):
    region: int
    number: int  # counted through all regions
    block: int  # the number of the first partition's, in its region
    partitions: int
    cut: tuple  # for each axis, whether the partitions differ along it
    addresses: tuple  # of the sources and of the outputs
    indices: Any  # in SBUF, or 0 if no region needs any


@dataclass
class Tile(nl.NKIObject):
    group: Group
    starts: list[int]  # of the outputs, along each axis
    counts: list[int]


def own_tiles(regions: tuple, indices: Tensor) -> list[Tile]:
    """This core's tiles. The cores take turns at any region that names neither."""
    on_chip = indices
    if not isinstance(indices, int):
        on_chip = sbuf_tile(indices.shape, nl.int32)
        nisa.dma_copy(dst=on_chip, src=indices)
    tiles, turn, number = [], 0, 0
    for region in range(len(regions)):
        core, blocks, abreast, extents, cut, addresses = regions[region]
        for some in intervals(0, blocks, abreast):
            group = Group(region, number, some.start, some.size, cut, addresses, on_chip)
            number += 1
            for tile in tiles_of(group, extents):
                if core_index() == (turn % core_count() if core == ANY_CORE else core):
                    tiles.append(tile)
                turn += 1
    return tiles


def tiles_of(group: Group, extents: tuple) -> list[Tile]:
    """From each axis's (start, stop, size of a tile)."""
    tiles = [Tile(group, [], [])]
    for extent in extents:
        start, stop, size = extent
        longer = []
        for part in intervals(start, stop, size):
            for tile in tiles:
                longer.append(Tile(group, tile.starts + [part.start], tile.counts + [part.size]))
        tiles = longer
    return tiles


def eased(tiles: list[Tile]) -> list[Tile]:
    """Nothing overlaps the first load or the last store, so this makes those short."""
    tiles.extend(in_two(tiles.pop(), 5))
    return in_two(tiles[0], 2) + tiles[1 : len(tiles)]


def in_two(tile: Tile, sixths: int) -> list[Tile]:
    """A large tile as two, of which the first is so many sixths."""
    axis = 0 if tile.counts[0] > 1 else 1
    if tile.counts[axis] < 8 or product(tile.counts) < 512:
        return [tile]
    first = Tile(tile.group, tile.starts, list(tile.counts))
    second = Tile(tile.group, list(tile.starts), list(tile.counts))
    first.counts[axis] = tile.counts[axis] * sixths // 6
    second.starts[axis] += first.counts[axis]
    second.counts[axis] -= first.counts[axis]
    return [first, second]


def room_for(partitions: int, elements: int, dtype: str) -> Tensor:
    """In SBUF, with any spare partitions that an indirect DMA needs."""
    return sbuf_tile((padded(partitions), elements), dtype)


def load(src: Tensor, group: Group, starts: list[int], counts: list[int]) -> Tensor:
    """`counts` sources from `starts` on, along each axis of `src`, in row-major order."""
    return fetch(in_hbm(src, group, group.addresses[SOURCES], SOURCES, starts, counts))


def load_table(table: Tensor, tile: Tile, axis: int) -> Tensor:
    """From a table with a row for each output along `axis`, the rows of each partition's own."""
    width, group = table.shape[1], tile.group
    address = (width, True) if group.cut[axis] else (0, False)
    starts, counts = [tile.starts[axis], 0], [tile.counts[axis], width]
    return fetch(in_hbm(table, group, address, AXES + axis, starts, counts))


def fetch(view: Tensor) -> Tensor:
    data = room_for(view.shape[0], product(view.shape[1:]), view.dtype)
    nisa.dma_copy(dst=data[0 : view.shape[0], :], src=view)
    return data


def store(dst: Tensor, tile: Tile, data: Tensor) -> None:
    group = tile.group
    outputs = in_hbm(dst, group, group.addresses[OUTPUTS], OUTPUTS, tile.starts, tile.counts)
    # Spare partitions have an index of -1.
    mode = nisa.oob_mode.skip if outputs.shape[0] > group.partitions else nisa.oob_mode.error
    nisa.dma_copy(dst=outputs, src=data[0 : outputs.shape[0], :], oob_mode=mode)


def in_hbm(
    tensor: Tensor, group: Group, address: tuple, column: int, starts: list[int], counts: list[int]
) -> Tensor:
    """The same elements of each partition's block."""
    step, indirect = address
    offset = 0
    for axis in range(len(starts)):
        offset = offset * tensor.shape[axis] + starts[axis]
    pattern = free_pattern(tensor.shape, counts)
    if not indirect:
        pattern = [[step, group.partitions]] + pattern
        return tensor.ap(pattern=pattern, offset=offset + group.block * step)
    _, run = pattern[-1]
    if len(pattern) < 3 and run > step and run % step == 0:  # as AWS's kernels move several rows
        pattern.pop()
        pattern.extend([[step, run // step], [1, step]])
    elif len(pattern) == 1:
        pattern = [[run, 1], [1, run]]
    partitions, column = padded(group.partitions), column + group.number * (AXES + len(group.cut))
    return tensor.reshape((product(tensor.shape) // step, step)).ap(
        pattern=[[step, partitions]] + pattern,
        offset=offset,
        vector_offset=group.indices[0:partitions, column : column + 1],
        indirect_dim=0,
    )


def free_pattern(lengths: Any, counts: Any) -> list[list[int]]:
    """The fewest [stride, count] pairs that walk a box of a tensor. The last is contiguous."""
    pattern, stride = [[1, 1]], 1
    for axis in range(len(lengths) - 1, -1, -1):
        inner_stride, inner_count = pattern[0]
        if inner_stride * inner_count == stride:
            pattern[0] = [inner_stride, inner_count * counts[axis]]
        elif counts[axis] > 1:
            pattern = [[stride, counts[axis]]] + pattern
        stride *= lengths[axis]
    return pattern


def padded(partitions: int) -> int:
    return ceil_div(partitions, _INDIRECT_GRAIN) * _INDIRECT_GRAIN
