"""The rules that many instructions put on their operands. `argument` is an operand's name."""

from collections.abc import Sequence
from enum import Enum

from nki_samples.emulator._errors import Missing, not_offered, refuse
from nki_samples.emulator._isa import _enums
from nki_samples.emulator._memory import ON_CHIP, PARTITIONS, PSUM, Allocation, Buffers, capacity
from nki_samples.emulator._numbers import INTEGERS, Kind, MathOperator, checked_dtype
from nki_samples.emulator._patterns import integers
from nki_samples.emulator._tensor import MAX_DIMENSIONS, Tensor
from nki_samples.emulator._trace import current_core

# An engine's fields hold a stride in 16 signed bits, and a count in 16 unsigned ones.
_MAX_STRIDE = 2**15 - 1
_MAX_FREE_SIZE = 2**16


def allocation(storage: Allocation) -> None:
    """Tiles that only together exceed SBUF are accepted, since the compiler spills them."""
    checked_dtype(storage.dtype)
    if storage.on_chip:
        if storage.shape[0] > PARTITIONS:
            refuse(
                f"a tile must have at most {PARTITIONS} partitions, got {storage.shape[0]} "
                f"in {storage.label}"
            )
        limit = capacity(storage.buffer, current_core().chip)
        if storage.partition_bytes > limit:
            refuse(
                f"a tile must fit the {limit} bytes of a partition of {storage.buffer.name} on "
                f"{current_core().chip}, got {storage.partition_bytes} in {storage.label}"
            )
    storage.fits = True


def tensor(argument: str, operand: Tensor, buffers: Buffers) -> None:
    if not isinstance(operand, Tensor) or operand.allocation.buffer not in buffers:
        names = " or ".join(buffer.name for buffer in buffers)
        refuse(f"{argument} must be a tensor in {names}, got {operand!r}")
    if not operand.allocation.fits:
        allocation(operand.allocation)


def tile(argument: str, operand: Tensor, buffers: Buffers = ON_CHIP) -> None:
    """An operand of a compute engine."""
    tensor(argument, operand, buffers)
    if operand.scalar_offset is not None and current_core().chip == "trn1":
        refuse(f"{argument} must have no scalar_offset on trn1, where only a DMA takes one")
    shape, strides = operand.shape, operand.strides
    if start := operand.first_partition:
        step = next((group for group in (32, 64) if shape[0] <= group), PARTITIONS)
        if start % step:
            refuse(
                f"{argument} has {shape[0]} partitions, so its start partition must be one of "
                f"{list(range(0, PARTITIONS, step))}, got {start}"
            )
    if len(shape) > MAX_DIMENSIONS:
        refuse(f"{argument} must have at most {MAX_DIMENSIONS - 1} free axes, got {operand}")
    if operand.size > _MAX_FREE_SIZE * shape[0]:
        refuse(f"{argument} must have at most {_MAX_FREE_SIZE} elements a partition, got {operand}")
    if strides[0] > _MAX_STRIDE:
        for count, stride in zip(shape[1:], strides[1:], strict=True):
            if count > 1 and abs(stride) > _MAX_STRIDE:
                refuse(f"{argument} must have free strides of at most {_MAX_STRIDE}, got {stride}")


def matching(dst: Tensor, buffers: Buffers = ON_CHIP, **sources: Tensor) -> None:
    """The tiles of an element-wise instruction, which never broadcasts."""
    tile("dst", dst, buffers)
    for argument, source in sources.items():
        tile(argument, source, buffers)
        if source.size != dst.size or source.shape[0] != dst.shape[0]:
            refuse(
                f"{argument} must match dst in partitions and in elements a partition, "
                f"got {source} and {dst}"
            )
    if len(sources) == 2 and all(source.buffer in PSUM for source in sources.values()):
        refuse(f"{' and '.join(sources)} must not both be in psum")


def column(argument: str, operand: object, dst: Tensor, dtype: str | None = None) -> None:
    """A constant, or one value a partition."""
    if not isinstance(operand, Tensor):
        return number(argument, operand)
    tile(argument, operand)
    if operand.size != dst.shape[0] or operand.shape[0] != dst.shape[0]:
        refuse(f"{argument} must be a constant or of shape [{dst.shape[0]}, 1], got {operand}")
    if dtype is not None and operand.dtype != dtype:
        refuse(f"{argument} must be {dtype}, got {operand}")


def size(
    argument: str, operand: Tensor, partitions: int, width: int, buffers: Buffers = ON_CHIP
) -> None:
    tile(argument, operand, buffers)
    if (operand.shape[0], operand.free_size) != (partitions, width):
        refuse(f"{argument} must have {partitions} partitions of {width} elements, got {operand}")


def dtype(argument: str, operand: Tensor, *allowed: str) -> None:
    if operand.dtype not in allowed:
        refuse(f"{argument} must be {' or '.join(allowed)}, got {operand}")


def chip(oldest: str) -> None:
    if current_core().chip < oldest:
        refuse(f"needs {oldest} or later, got {current_core().chip}")


def number(argument: str, value: object) -> None:
    if not isinstance(value, (int, float)):
        refuse(f"{argument} must be a Python number, got {value!r}")


def operator(argument: str, op: object, *kinds: Kind) -> None:
    if isinstance(op, MathOperator) and op.kind in kinds:
        return
    name = op.name if isinstance(op, Missing) else getattr(op, "__name__", "")
    if name.endswith(("divide", "mod")):
        refuse(f"{argument} must not divide, which no engine can, got {name}")
    if isinstance(op, Missing):
        not_offered(f"{name} as an operator")
    refuse(f"{argument} must be an operator of nki.language ({' or '.join(kinds)}), got {op!r}")


def bitwise(*operands: Tensor) -> None:
    for operand in operands:
        if operand.dtype not in INTEGERS:
            refuse(f"a bitwise operator needs integer tiles, got {operand}")
        if operand.itemsize != operands[0].itemsize:
            not_offered(f"bitwise operators between {operands[0].dtype} and {operand.dtype}")


def member(argument: str, value: object, enum: type[Enum]) -> None:
    if not isinstance(value, enum):
        refuse(f"{argument} must be a member of nisa.{enum.__name__}, got {value!r}")


def engine(chosen: _enums.engine, *allowed: str) -> str:
    """Returns the name of the engine chosen, or the first allowed one if that is left open."""
    if chosen is _enums.engine.unknown:
        return allowed[0]
    member("engine", chosen, _enums.engine)
    if chosen.name not in allowed:
        refuse(f"engine must be {' or '.join(allowed)}, got {chosen.name}")
    return chosen.name


def reduced_axes(data: Tensor, axis: int | Sequence[int]) -> int:
    """Returns how many trailing axes `axis` names."""
    axes = integers("axis", axis if isinstance(axis, (tuple, list)) else (axis,))
    named = sorted(a + data.ndim if a < 0 else a for a in axes)
    if not named or named[0] < 1 or named != list(range(data.ndim - len(named), data.ndim)):
        refuse(f"axis must name the last free axes of {data}, got {axis}")
    return len(named)
