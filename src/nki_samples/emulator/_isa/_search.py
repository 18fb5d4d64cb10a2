"""Finding values within each partition, and picking them by position."""

from collections.abc import Sequence

import numpy as np

from nki_samples.emulator._errors import refuse
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._memory import QUADRANT, SBUF
from nki_samples.emulator._numbers import NUMPY
from nki_samples.emulator._patterns import integers
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, issue
from nki_samples.emulator._values import array, by_partition, matrix, move, undefined, write

_MOST_SEARCHED = 16_384
_GPSIMD_PARTITIONS = 16  # each of its eight processors reaches this many
_KEEP = 255  # in a shuffle, for a partition that stays as it is


def max8(dst: Tensor, src: Tensor, name: str | None = None) -> None:
    """The eight largest of each partition, in descending order."""
    _check_searched("src", src, dst=dst)

    def run(instruction: Instruction) -> None:
        largest = np.sort(np.partition(matrix(src), -8)[:, -8:])
        write(instruction, dst, largest[:, ::-1], by_partition(src))

    issue("max8", "vector", dst, (src,), run, name)


def nc_find_index8(dst: Tensor, data: Tensor, vals: Tensor, name: str | None = None) -> None:
    """Where each of eight values first occurs. A repeated value takes its next occurrence."""
    _check_searched("data", data, dst=dst, vals=vals)
    check.dtype("dst", dst, "uint16", "uint32")

    def run(instruction: Instruction) -> None:
        found = _first_matches(matrix(data), matrix(vals), range(8)).astype(NUMPY[dst.dtype])
        write(instruction, dst, found, by_partition(data), by_partition(vals))

    issue("nc_find_index8", "vector", dst, (data, vals), run, name)


def nc_match_replace8(
    dst: Tensor,
    data: Tensor,
    vals: Tensor,
    imm: float,
    dst_idx: Tensor | None = None,
    name: str | None = None,
) -> None:
    """`data`, with `imm` in place of the first occurrence of each of eight values."""
    check.matching(dst, data=data)
    check.number("imm", imm)
    indices = {} if dst_idx is None else {"dst_idx": dst_idx}
    _check_searched("data", data, vals=vals, **indices)

    def run(instruction: Instruction) -> None:
        values = matrix(data).copy()
        found = _first_matches(values, matrix(vals), range(7, -1, -1))
        values[np.nonzero(found >= 0)[0], found[found >= 0]] = imm
        spoilt = by_partition(data), by_partition(vals)
        write(instruction, dst, values, *spoilt)
        if dst_idx is not None:
            write(instruction, dst_idx, found.astype(NUMPY[dst_idx.dtype]), *spoilt)

    issue("nc_match_replace8", "vector", (dst, *indices.values()), (data, vals), run, name)


def _check_searched(argument: str, data: Tensor, **eights: Tensor) -> None:
    check.tile(argument, data)
    if not 8 <= data.free_size <= _MOST_SEARCHED:
        refuse(f"{argument} must have 8 to {_MOST_SEARCHED} elements a partition, got {data}")
    for other, tile in eights.items():
        check.size(other, tile, data.shape[0], 8)


def _first_matches(data: np.ndarray, wanted: np.ndarray, order: range) -> np.ndarray:
    """For each wanted value in turn, the first equal element not yet taken, or -1."""
    found, free = np.empty(wanted.shape, np.int64), np.ones(data.shape, bool)
    partitions = np.arange(len(data))
    for column in order:
        matches = (data == wanted[:, column, None]) & free
        first = matches.argmax(axis=1)
        hit = matches[partitions, first]
        free[partitions, first] &= ~hit
        found[:, column] = np.where(hit, first, -1)
    return found


def nonzero_with_count(
    dst: Tensor, src: Tensor, index_offset: int = 0, padding_val: int = -1, name: str | None = None
) -> None:
    """In every sixteenth partition: where `src` is not zero, then padding, then the count."""
    check.chip("trn2")
    check.tile("src", src, SBUF)
    check.size("dst", dst, src.shape[0], src.free_size + 1, SBUF)
    check.dtype("src", src, "float32", "int32")
    check.dtype("dst", dst, "int32")

    def run(instruction: Instruction) -> None:
        for partition in range(0, src.shape[0], _GPSIMD_PARTITIONS):
            found = np.flatnonzero(array(src[partition]))
            row = np.full(dst.free_size, padding_val, np.int32)
            row[: len(found)], row[-1] = found + index_offset, len(found)
            write(instruction, dst[partition], row, by_partition(src[partition]))

    issue("nonzero_with_count", "gpsimd", dst, (src,), run, name)


def nc_n_gather(dst: Tensor, data: Tensor, indices: Tensor, name: str | None = None) -> None:
    """`data[p, indices[p]]` in each partition."""
    check.matching(dst, SBUF, indices=indices)
    check.tile("data", data, SBUF)
    check.size("data", data, dst.shape[0], data.free_size)
    check.dtype("data", data, dst.dtype)
    check.dtype("indices", indices, "uint32")

    def run(instruction: Instruction) -> None:
        unknown = undefined(indices)
        picks = np.where(False if unknown is None else unknown, 0, array(indices))
        if picks.max() >= data.free_size:
            instruction.fail(f"indices must lie in [0, {data.free_size}), got {picks.max()}")

        def picked(values: np.ndarray) -> np.ndarray:
            rows = values.reshape(len(values), -1)
            return np.take_along_axis(rows, picks.reshape(len(rows), -1), axis=1)

        move(instruction, data, picked, unknown)

    issue("nc_n_gather", "gpsimd", dst, (data, indices), run, name)


def nc_stream_shuffle(
    dst: Tensor, src: Tensor, shuffle_mask: Sequence[int], name: str | None = None
) -> None:
    """Within each 32 partitions, the nth takes the one that `shuffle_mask[n]` names."""
    check.tile("src", src)
    check.tile("dst", dst)
    check.size("dst", dst, dst.shape[0], src.free_size)
    check.dtype("dst", dst, src.dtype)
    mask = np.array(integers("shuffle_mask", shuffle_mask))
    if len(mask) != QUADRANT or not np.isin(mask, [*range(QUADRANT), _KEEP]).all():
        refuse(f"shuffle_mask must be 32 numbers, each 0 to 31 or 255, got {shuffle_mask}")
    targets = np.flatnonzero(np.resize(mask, dst.shape[0]) != _KEEP)
    sources = targets // QUADRANT * QUADRANT + mask[targets % QUADRANT]
    # The engine moves whole quadrants, and what lies beyond `src` in one is anyone's.
    beyond = sources >= src.shape[0]
    sources[beyond] = 0

    def run(instruction: Instruction) -> None:
        values = array(src)[sources].reshape(len(targets), *dst.shape[1:])
        spoilt = undefined(src, rows=sources), beyond if beyond.any() else None
        write(instruction, dst, values, *spoilt, rows=targets)

    issue("nc_stream_shuffle", "vector", dst, (src,), run, name)
