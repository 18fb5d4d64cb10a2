"""Deal the lanes of a matrix to the partitions, and move them between HBM and tiles.

A *strip* is the consecutive lanes of one partition, and a *step* is the same place in every strip.
A tile of strips has its steps side by side.
"""

from dataclasses import dataclass

from nki_samples._kernels.chip import PARTITIONS, core_count, itemsize, most_partitions
from nki_samples._kernels.cores import own_share, rows_to_a_word
from nki_samples._kernels.intervals import Interval, even_limit, intervals
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.shorthands import padded_tile
from nki_samples._runtime.nki import Tensor, nisa, nl


@dataclass
class Strips(nl.NKIObject):
    """`count` lanes from `first` on. Each partition takes `steps` of them, until none are left."""

    first: int
    count: int
    steps: int


@dataclass
class Section(nl.NKIObject):
    """What one tile holds of some strips: `steps` from `step` on, and `width` columns of each."""

    step: int
    steps: int
    left: int
    width: int


def even_strips(first: int, stop: int, most_steps: int, unit: int = 1) -> list[Strips]:
    """Those lanes, in as few batches as will do. Steps come in multiples of `unit`."""
    batches = []
    if first < stop:
        units = even_limit(ceil_div(stop - first, PARTITIONS * unit), max(most_steps // unit, 1))
        for lanes in intervals(first, stop, PARTITIONS * unit * units):
            steps = unit * ceil_div(lanes.size, PARTITIONS * unit)
            batches.append(Strips(lanes.start, lanes.size, steps))
    return batches


def own_strips(result: Tensor, most_steps: int) -> list[Strips]:
    """This core's rows of `result`. A store of less than a word is slow, so no strip is."""
    length, width = result.shape
    first, stop = own_share(result, length, width, core_count())
    return even_strips(first, stop, most_steps, rows_to_a_word(width, result.dtype))


def whole_strips(first: int, stop: int, most_steps: int, partitions: int) -> list[Strips]:
    """Those lanes, with no strip cut short. What is left over becomes a batch of one step."""
    batches = []
    while first < stop:
        steps = max(1, min((stop - first) // partitions, most_steps))
        count = min(stop - first, partitions * steps)
        batches.append(Strips(first, count, steps))
        first += count
    return batches


def used_partitions(strips: Strips) -> int:
    """With some to spare, since an indirect DMA is only known to take multiples of 16."""
    return 16 * max(1, ceil_div(strips.count, 16 * strips.steps))


def sections(strips: Strips, most_steps: int, width: int, most_columns: int) -> list[Section]:
    found = []
    for steps in intervals(0, strips.steps, most_steps):
        for columns in intervals(0, width, most_columns):
            found.append(Section(steps.start, steps.size, columns.start, columns.size))
    return found


def load_indices(indices: Tensor, strips: Strips) -> Tensor:
    """As int32, which makes a large uint32 negative. -1 stands where there is no lane."""
    return _fetch(indices, strips, Section(0, strips.steps, 0, 1), nl.int32, -1)


def load_strips(matrix: Tensor, strips: Strips, section: Section | None = None) -> Tensor:
    """That section, or else all. Zeros stand where there is no lane."""
    if section == None:
        section = Section(0, strips.steps, 0, matrix.shape[1])
    return _fetch(matrix, strips, section, matrix.dtype, 0)


def store_strips(
    matrix: Tensor, strips: Strips, tile: Tensor, section: Section | None = None
) -> None:
    if section == None:
        section = Section(0, strips.steps, 0, matrix.shape[1])
    for ends in _transfers(matrix, strips, section, tile, matrix.dtype):
        in_hbm, on_chip = ends
        nisa.dma_copy(dst=in_hbm, src=on_chip)


def _fetch(matrix: Tensor, strips: Strips, section: Section, dtype: str, padding: int) -> Tensor:
    has_gaps = strips.count < PARTITIONS * strips.steps
    tile = padded_tile(section.steps * section.width, dtype, padding, has_gaps)
    for ends in _transfers(matrix, strips, section, tile, dtype):
        in_hbm, on_chip = ends
        nisa.dma_copy(dst=on_chip, src=in_hbm)
    return tile


def _transfers(matrix: Tensor, strips: Strips, section: Section, tile: Tensor, dtype: str) -> list:
    """Both ends of each DMA. A strip that is cut short within the section needs one of its own."""
    pitch = matrix.shape[1]
    by_step = tile.reshape((PARTITIONS, section.steps, section.width))
    whole, rest = divmod(strips.count, strips.steps)
    if rest >= section.step + section.steps:
        whole, rest = whole + 1, 0
    groups = intervals(0, whole, most_partitions(strips.steps * pitch, itemsize(dtype)))
    if rest > section.step:
        groups.append(Interval(whole, whole + 1, 1))
    transfers = []
    for group in groups:
        steps = section.steps if group.start < whole else rest - section.step
        lane = strips.first + group.start * strips.steps + section.step
        pattern = [[strips.steps * pitch, group.size], [pitch, steps], [1, section.width]]
        in_hbm = matrix.ap(pattern=pattern, offset=lane * pitch + section.left, dtype=dtype)
        transfers.append((in_hbm, by_step[group.start : group.stop, 0:steps, :]))
    return transfers
