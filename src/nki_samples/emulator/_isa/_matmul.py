"""The Tensor engine: matrix products and transposes."""

from collections.abc import Sequence

import numpy as np

from nki_samples.emulator._errors import not_offered, refuse, warn
from nki_samples.emulator._hazards import bank_range, first_byte
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._isa import _enums
from nki_samples.emulator._memory import PARTITIONS, PSUM, PSUM_BANK_BYTES, PSUM_BANKS, SBUF
from nki_samples.emulator._numbers import INTEGERS
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, current_core, issue
from nki_samples.emulator._values import (
    array,
    matrix,
    move,
    undefined,
    undefined_where,
    union,
    write,
)

_MAX_MOVING = 512
_MAX_VECTOR_TRANSPOSE = 32


def nc_matmul(
    dst: Tensor,
    stationary: Tensor,
    moving: Tensor,
    is_stationary_onezero: bool = False,
    is_moving_onezero: bool = False,
    is_transpose: bool = False,
    accumulate: bool | None = None,
    tile_position: Sequence[int] = (),
    tile_size: Sequence[int] = (),
    perf_mode: _enums.matmul_perf_mode = _enums.matmul_perf_mode.none,
    name: str | None = None,
) -> None:
    """`stationary.T @ moving`. By default it overwrites unwritten PSUM and adds to the rest."""
    check.tile("dst", dst, PSUM)
    chip = current_core().chip
    trn3 = chip == "trn3"  # whose results may be bfloat16, and fill all of PSUM
    rows = _rows_a_partition(perf_mode, stationary, moving)
    widest = PSUM_BANKS * PSUM_BANK_BYTES // dst.itemsize if trn3 else _MAX_MOVING
    factors = [("stationary", stationary, PARTITIONS), ("moving", moving, widest)]
    for argument, tile, limit in factors:
        check.tile(argument, tile, SBUF)
        if tile.dtype in INTEGERS:
            refuse(f"{argument} must have a float dtype, got {tile}")
        if tile.dtype == "float8_e4m3fn" and not trn3:
            refuse(f"{argument} must not be float8_e4m3fn before trn3, got {tile}")
        if tile.free_size > limit * rows:
            refuse(f"{argument} must have at most {limit * rows} elements a partition, got {tile}")
    if (stationary.dtype == "float32") != (moving.dtype == "float32"):
        refuse(f"float32 must be paired with float32, got {stationary} and {moving}")
    if stationary.shape[0] != moving.shape[0]:
        refuse(f"stationary and moving must have equal partitions, got {stationary} and {moving}")
    shape = (stationary.free_size // rows, moving.free_size // rows)
    if tile_position or tile_size:
        _check_array_tile(tile_position, tile_size, (moving.shape[0], shape[0]))
    dtypes: tuple[str, ...] = ("float32", "bfloat16") if trn3 else ("float32",)
    if is_transpose and chip != "trn1":
        dtypes = (stationary.dtype,)
    if dst.dtype not in dtypes or (dst.shape[0], dst.free_size) != shape:
        refuse(f"dst must be {' or '.join(dtypes)}{list(shape)}, got {dst}")
    if not trn3:
        _check_one_bank(dst)
    if is_transpose and chip != "trn1":
        issue("nc_transpose", "tensor", dst, (stationary, moving), _transpose_by_identity, name)
        return
    if accumulate is not None and not accumulate and (byte := first_byte(dst) % PSUM_BANK_BYTES):
        warn(
            f"accumulate=False starts at byte {byte} of a psum bank, where it has lost terms on "
            "trn2; start each result at a bank's beginning"
        )
    reads = (stationary, moving)
    issue("nc_matmul", "tensor", dst, reads, _multiply, name, accumulate=accumulate, rows=rows)


def _multiply(instruction: Instruction) -> None:
    (dst,), (stationary, moving) = instruction.writes, instruction.reads
    depth = moving.shape[0] * instruction.options["rows"]
    product = matrix(stationary).reshape(depth, -1).T @ matrix(moving).reshape(depth, -1)
    # An unwritten element of `stationary` spoils a row of the product, and of `moving` a column.
    spoilt = [
        undefined(stationary, lambda mask: mask.reshape(depth, -1).max(axis=0)),
        undefined(moving, lambda mask: np.tile(mask.reshape(depth, -1).max(axis=0), len(product))),
    ]
    if (adding := _partial_sums(instruction)) is not None:
        sums = matrix(dst)
        product += sums if adding.all() else np.where(adding.reshape(sums.shape), sums, 0)
        spoilt.append(undefined_where(dst, adding))
    write(instruction, dst, product, *spoilt)
    dst.allocation.from_matmul.mark(dst)


def _partial_sums(instruction: Instruction) -> np.ndarray | None:
    """Where a matmul adds to its destination, which it can only where a matmul wrote that."""
    (dst,), accumulate = instruction.writes, instruction.options["accumulate"]
    if accumulate is not None and not accumulate:
        return None
    sums = dst.allocation.from_matmul.within(dst)
    if sums is None or not sums.all():
        # Left to the compiler, the first matmul overwrites. On zeros that is the same as adding.
        harmless = union(dst.shape, [sums, array(dst) == 0, undefined(dst)])
        # A tile with an address starts with whatever the last one there left.
        if accumulate or not (np.all(harmless) or dst.allocation.address):
            instruction.fail(
                f"accumulating is undefined unless a matmul wrote dst, got {dst} that is "
                "unwritten or was set another way; begin with accumulate=False"
            )
    return sums


def _rows_a_partition(perf_mode: _enums.matmul_perf_mode, *factors: Tensor) -> int:
    """`double_row` sums over the first free axis too."""
    check.member("perf_mode", perf_mode, _enums.matmul_perf_mode)
    if perf_mode is _enums.matmul_perf_mode.none:
        return 1
    check.chip("trn2")
    for tile in factors:
        if not tile.dtype.startswith("float8") or tile.ndim < 3 or tile.shape[1] != 2:
            refuse(f"double_row needs float8 tiles of shape [partitions, 2, columns], got {tile}")
    return 2


def _check_array_tile(position: Sequence[int], size: Sequence[int], used: tuple[int, int]) -> None:
    """Which part of the engine's array does the work changes no value."""
    if len(position) != 2 or len(size) != 2:
        refuse(f"tile_position and tile_size must both be pairs, got {position} and {size}")
    for start, length, needed in zip(position, size, used, strict=True):
        if length not in (32, 64, 128) or start % length or start >= PARTITIONS or needed > length:
            refuse(
                f"tile_size must be 32, 64 or 128, hold the stationary {list(used)} and divide "
                f"tile_position, got {size} at {position}"
            )


def _transpose_by_identity(instruction: Instruction) -> None:
    """Transpose mode keeps every bit: each column of `moving` picks one partition."""
    data, identity = instruction.reads
    weights = matrix(identity)
    picks = weights.argmax(axis=0)
    if not np.array_equal(weights, np.eye(len(weights))[:, picks]):
        instruction.fail("moving must be an identity matrix with is_transpose, got other values")
    move(instruction, data, _transposed, rows=picks)


def _transposed(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).T


def _check_one_bank(dst: Tensor) -> None:
    if len(banks := bank_range(dst)) > 1:
        refuse(
            f"dst must lie in one psum bank of {PSUM_BANK_BYTES} bytes, "
            f"got {dst} across banks {banks[0]} to {banks[-1]}"
        )


def nc_transpose(
    dst: Tensor,
    data: Tensor,
    engine: _enums.engine = _enums.engine.unknown,
    name: str | None = None,
) -> None:
    """Swap partitions and free elements. trn1's Tensor engine multiplies by the identity."""
    check.tile("dst", dst)
    check.tile("data", data)
    shape = (data.shape[0], data.free_size)
    small = max(shape) <= _MAX_VECTOR_TRANSPOSE
    prefers_vector = small and not (data.buffer in SBUF and dst.buffer in PSUM)
    engines = ("vector", "tensor") if prefers_vector else ("tensor", "vector")
    runs_on = check.engine(engine, *engines)
    limit = _MAX_VECTOR_TRANSPOSE if runs_on == "vector" else PARTITIONS
    if max(shape) > limit:
        refuse(f"data must be at most {limit} by {limit} on the {runs_on} engine, got {data}")
    if (dst.free_size, dst.shape[0]) != shape:
        refuse(f"dst must have shape {list(shape[::-1])}, got {dst}")
    if runs_on == "tensor":
        check.tile("dst", dst, PSUM)
        check.tile("data", data, SBUF)
        _check_one_bank(dst)
    multiplies = runs_on == "tensor" and current_core().chip == "trn1"
    if multiplies and data.dtype in INTEGERS:
        not_offered("integers on trn1's Tensor engine")
    if multiplies and dst.dtype != "float32":
        refuse(f"dst must be float32 on trn1's Tensor engine, got {dst}")
    if not multiplies and dst.dtype != data.dtype:
        refuse(f"dst must have data's dtype, got {dst} and {data}")

    def run(instruction: Instruction) -> None:
        if multiplies:
            product = matrix(data).T @ np.eye(shape[0], dtype=np.float32)
            write(instruction, dst, product, undefined(data, lambda mask: mask.max(axis=0)))
        else:
            move(instruction, data, _transposed)

    issue("nc_transpose", runs_on, dst, (data,), run, name)
