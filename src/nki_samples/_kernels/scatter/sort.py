"""Sort lanes by their rows with a bitonic network, into lines of keys in HBM.

`minimum` and `maximum` round large integers, but return a float unchanged, and floats of one sign
order as their bits do. So a key is `row << bits | lane`, read as a float32. Where both do not fit,
the key is the row alone, and a second line moves the lane with it.

Level n of the network sorts each 2**n keys, in stages that order the keys 2**(n-1) apart, then
2**(n-2), down to 1. Every other 2**n must go the other way, so those keys are negated.
"""

from dataclasses import dataclass

from nki_samples._kernels.chip import PARTITIONS, core_index
from nki_samples._kernels.cores import hbm_scratch, wait_for_other_core
from nki_samples._kernels.rows import mask_inactive
from nki_samples._kernels.shorthands import (
    apply_in_place,
    counting,
    filled_tile,
    halves,
    sbuf_tile,
    with_both,
    with_scalar,
    with_tile,
)
from nki_samples._kernels.strips import Strips, load_indices
from nki_samples._runtime.nki import Tensor, nisa, nl

QUADRANT = 32  # partitions that a shuffle moves among
TILE_BITS = 18  # of the most keys that are sorted within SBUF
SHARED_BITS = 14  # of the most that are not worth sharing between cores
MARGIN = 3 * PARTITIONS  # inactive keys at each end of a line, more than the strips read there
KEY_LIMIT = 0x7E800000  # of a row and lane in one key
NORMAL = 0x40000000  # a bit that makes a lane a normal float
# A key's high half is limited, and then added to. That avoids subnormals and NaNs, and makes the
# inactive keys the most negative.
PACKED_LIMIT, PACKED_BIAS = float(KEY_LIMIT >> 16), float(0x8080)
ALONE_LIMIT, ALONE_BIAS = float(0xC000), float(0x80)


@dataclass
class SortedKeys(nl.NKIObject):
    lines: list[Tensor]  # the keys in falling order, and then the lanes if the keys lack them
    bits: int  # of a lane


def sort_lanes(indices: Tensor, row_count: int, cores: int) -> SortedKeys:
    """Bring the lanes of each row together, and put the inactive ones last."""
    bits = 1
    while 1 << bits < indices.shape[0]:
        bits += 1
    cores = cores if bits > SHARED_BITS else 1  # Otherwise each sorts all of them for itself.
    size, core = 1 << bits, core_index() % cores
    lines, margin = [], filled_tile((1, MARGIN), nl.float32, -(2.0**127))
    for number in range(1 if row_count <= KEY_LIMIT >> bits else 2):
        lines.append(hbm_scratch((1, size + 2 * MARGIN), nl.float32, f"keys_{number}", cores))
        if core == 0:
            nisa.dma_copy(dst=lines[number][:, 0:MARGIN], src=margin)
            nisa.dma_copy(dst=lines[number][:, MARGIN + size :], src=margin)
    keys = SortedKeys(lines, bits)

    # The cores take tiles of keys in turn, and sort each within SBUF.
    tile_bits = min(bits + 1 - cores, TILE_BITS)
    each = 1 << tile_bits
    width = min(each, max(64, each // PARTITIONS))
    whole_tile = [[width, each // width], [1, width]]
    for first in range(core * each, size, cores * each):
        places = counting((PARTITIONS, width), first, across=1, down=width)
        tiles = _keys(keys, indices, row_count, first, places)
        _write(lines, whole_tile, first, _levels(tiles, places, 0, tile_bits, tile_bits))

    for level in range(tile_bits + 1, bits + 1):
        for stage in range(level - 1, tile_bits - 1, -1):  # Keys of different tiles meet in HBM.
            _wait(lines, cores)
            pairs = [[width // 2, each // width], [1 << stage, 2], [1, width // 2]]
            for first in range(core * each, size, cores * each):
                start = first // 2 + (first // 2 >> stage << stage)
                _write(lines, pairs, start, _within(_read(lines, pairs, start), width // 2))
        _wait(lines, cores)
        for first in range(core * each, size, cores * each):
            places = counting((PARTITIONS, width), first, across=1, down=width)
            tiles = _read(lines, whole_tile, first)
            _write(lines, whole_tile, first, _levels(tiles, places, level, level, tile_bits))
    _wait(lines, cores)
    return keys


def load_sorted(keys: SortedKeys, pattern: list[list[int]], first: int) -> tuple[Tensor, Tensor]:
    """The rows and lanes at those places. An inactive lane has some row that is out of range."""
    tiles = _read(keys.lines, pattern, first)
    packed, tops, words = len(tiles) == 1, halves(tiles[0], 1, 2), tiles[0].view(nl.int32)
    bias = PACKED_BIAS if packed else ALONE_BIAS
    nisa.tensor_scalar(dst=tops, data=tops, op0=nl.subtract, operand0=bias)
    lanes = with_scalar(tiles[-1].view(nl.int32), nl.bitwise_and, (1 << keys.bits) - 1, nl.int32)
    if packed:
        return with_scalar(words, nl.right_shift, keys.bits, nl.int32), lanes
    high = with_scalar(words, nl.left_shift, 1, nl.int32)
    low = with_scalar(words, nl.right_shift, 31, nl.int32)
    return with_tile(high, nl.bitwise_or, low, nl.int32), lanes


def _keys(
    keys: SortedKeys, indices: Tensor, row_count: int, first: int, places: Tensor
) -> list[Tensor]:
    """What the lines hold of the lanes from `first` on, whose numbers are `places`."""
    width = places.shape[1]
    count = max(0, min(indices.shape[0] - first, PARTITIONS * width))
    rows = load_indices(indices, Strips(first, count, width))
    mask_inactive(rows, row_count)
    if len(keys.lines) == 1:
        shifted = with_scalar(rows, nl.left_shift, keys.bits, nl.int32)
        return [_as_keys(shifted, places, PACKED_LIMIT, PACKED_BIAS)]
    # The row's lowest bit goes to the sign, so that the largest row is no NaN.
    lanes = sbuf_tile(places.shape, nl.float32)
    nisa.tensor_scalar(dst=lanes.view(nl.int32), data=places, op0=nl.bitwise_or, operand0=NORMAL)
    high = with_scalar(rows, nl.left_shift, 31, nl.int32)
    low = with_scalar(rows, nl.right_shift, 1, nl.int32)
    return [_as_keys(high, low, ALONE_LIMIT, ALONE_BIAS), lanes]


def _as_keys(high: Tensor, low: Tensor, limit: float, bias: float) -> Tensor:
    keys = sbuf_tile(high.shape, nl.float32)
    nisa.tensor_tensor(dst=keys.view(nl.int32), data1=high, data2=low, op=nl.bitwise_or)
    tops = halves(keys, 1, 2)
    nisa.tensor_scalar(
        dst=tops, data=tops, op0=nl.minimum, operand0=limit, op1=nl.add, operand1=bias
    )
    return keys


def _levels(
    tiles: list[Tensor], places: Tensor, first: int, last: int, tile_bits: int
) -> list[Tensor]:
    """The stages of those levels that stay within a tile, with the signs ready for the next."""
    width = places.shape[1]
    doubled = with_scalar(places, nl.left_shift, 1, nl.int32)
    changes = with_tile(places, nl.bitwise_xor, doubled, nl.int32)  # where bits n and n - 1 differ
    for level in range(first, last + 1):
        top = min(level, tile_bits) - 1
        for stage in range(top, -1, -1):
            if 1 << stage < width:
                tiles = _within(tiles, 1 << stage)
                continue
            # The later key of each pair is negated while it meets the earlier.
            if stage == top:
                _negate(tiles[0], places, stage)
            tiles = _across(tiles, (1 << stage) // width)
            _negate(tiles[0], changes if 1 << stage > width else places, stage)
        _negate(tiles[0], changes if level > 0 else places, level + 1)
    return tiles


def _negate(keys: Tensor, numbers: Tensor, bit: int) -> None:
    """Negate the keys whose number has that bit."""
    signs = with_scalar(numbers, nl.right_shift, bit, nl.int32, nl.left_shift, 31)
    apply_in_place(keys.view(nl.int32), nl.bitwise_xor, signs)


def _within(tiles: list[Tensor], distance: int) -> list[Tensor]:
    """Order the keys that lie `distance` apart in a partition."""
    height, width = tiles[0].shape
    pairs = [[width, height], [2 * distance, width // (2 * distance)], [1, distance]]
    left, right = tiles[0].ap(pattern=pairs), tiles[0].ap(pattern=pairs, offset=distance)
    keys = sbuf_tile((height, width), nl.float32)
    earlier, later = keys.ap(pattern=pairs), keys.ap(pattern=pairs, offset=distance)
    nisa.tensor_tensor(dst=earlier, data1=left, data2=right, op=nl.maximum)
    nisa.tensor_tensor(dst=later, data1=left, data2=right, op=nl.minimum)
    if len(tiles) == 1:
        return [keys]
    swapped = sbuf_tile((height, width), nl.uint8).ap(pattern=pairs)
    nisa.tensor_tensor(dst=swapped, data1=left, data2=right, op=nl.less)
    lanes = with_scalar(tiles[1], nl.add, 0.0, nl.float32)
    for side in (0, distance):
        own = lanes.ap(pattern=pairs, offset=side)
        other = tiles[1].ap(pattern=pairs, offset=distance - side)
        nisa.tensor_copy_predicated(dst=own, src=other, predicate=swapped)
    return [keys, lanes]


def _across(tiles: list[Tensor], distance: int) -> list[Tensor]:
    """Order the keys that lie `distance` partitions apart, of which the later is negated."""
    keys = with_both(_swapped(tiles[0], distance), nl.multiply, -1.0, nl.maximum, tiles[0])
    if len(tiles) == 1:
        return [keys]
    changed = with_tile(keys, nl.greater, tiles[0], nl.uint8)
    nisa.tensor_copy_predicated(dst=tiles[1], src=_swapped(tiles[1], distance), predicate=changed)
    return [keys, tiles[1]]


def _swapped(tile: Tensor, distance: int) -> Tensor:
    """Swap the partitions that lie `distance` apart: within each quadrant, or whole quadrants."""
    result, mask = sbuf_tile(tile.shape, tile.dtype), []
    for partition in range(QUADRANT):
        mask.append(_partner(partition, distance) % QUADRANT)
    height = tile.shape[0] if distance < QUADRANT else QUADRANT
    for first in range(0, tile.shape[0], height):
        other = _partner(first, distance) // QUADRANT * QUADRANT
        dst, src = result[first : first + height, :], tile[other : other + height, :]
        nisa.nc_stream_shuffle(dst=dst, src=src, shuffle_mask=mask)
    return result


def _partner(partition: int, distance: int) -> int:
    is_later = partition // distance % 2 == 1
    return partition - distance if is_later else partition + distance


def _wait(lines: list[Tensor], cores: int) -> None:
    for line in lines:
        wait_for_other_core(line, cores)


def _read(lines: list[Tensor], pattern: list[list[int]], first: int) -> list[Tensor]:
    tiles = []
    for number in range(len(lines)):
        view = lines[number].ap(pattern=pattern, offset=MARGIN + first)
        width = pattern[1][1] * (pattern[2][1] if len(pattern) > 2 else 1)
        tiles.append(sbuf_tile((pattern[0][1], width), nl.float32))
        nisa.dma_copy(dst=tiles[number], src=view)
    return tiles


def _write(lines: list[Tensor], pattern: list[list[int]], first: int, tiles: list[Tensor]) -> None:
    for number in range(len(lines)):
        view = lines[number].ap(pattern=pattern, offset=MARGIN + first)
        nisa.dma_copy(dst=view, src=tiles[number][0 : pattern[0][1], :])
