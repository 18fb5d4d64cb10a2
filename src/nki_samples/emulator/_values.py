"""Reading and writing tensors while a launch executes.

Reading unwritten memory is legal, and kernels do it with padding. So the fact travels with the
values, as a mask, and is an error only once it reaches an output.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from math import prod

import numpy as np

from nki_samples.emulator._memory import Allocation, Register, Rows
from nki_samples.emulator._numbers import INTEGERS, NUMPY, as_float32, bits, cast
from nki_samples.emulator._patterns import contiguous_strides
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction

# Which elements derive from unwritten memory; None when there are none.
Undefined = np.ndarray | None
# Takes an operand's elements to the results that they reach, be they values or a mask.
Route = Callable[[np.ndarray], np.ndarray]


class Watcher:
    """Is told of each transfer from or to one allocation in HBM."""

    def read(self, instruction: Instruction, src: Tensor, rows: Rows) -> None:
        pass

    def write(self, instruction: Instruction, dst: Tensor, rows: Rows, values: np.ndarray) -> None:
        """Called before `values`, which are bits, are stored."""

    def settle(self) -> None:
        """Called at a `core_barrier` on the allocation, and at the kernel's end."""


WATCHERS: ContextVar[dict[Allocation, list[Watcher]]] = ContextVar("watchers")


def watchers(tensor: Tensor) -> Iterable[Watcher]:
    return WATCHERS.get().get(tensor.allocation, ())


def array(tensor: Tensor) -> np.ndarray:
    allocation = tensor.allocation
    if allocation.data is None:
        allocation.data = np.empty(allocation.nbytes, np.uint8)
    return tensor.laid_over(allocation.data, NUMPY[tensor.dtype])


def matrix(operand: Tensor | float) -> np.ndarray:
    """A tile's values as an engine reads them, a row for each partition; or a constant."""
    if isinstance(operand, Tensor):
        return as_float32(array(operand)).reshape(operand.shape[0], -1)
    return np.array(operand, np.float32)


def scalar(instruction: Instruction, source: Tensor | Register | int) -> int:
    """An integer that an address or a loop depends on, and that must therefore be written."""
    if isinstance(source, Tensor):
        value = array(source).item() if undefined(source) is None else None
    else:
        value = source.value if isinstance(source, Register) else source
    if value is None:
        instruction.fail(f"an offset or a bound holds unwritten memory, in {source}")
    return value


def aligned(operand: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An operand of `shape`'s size, or a column or a constant, made to broadcast to `shape`."""
    if operand.size == prod(shape):
        return operand.reshape(shape)
    return operand.reshape((-1,) + (1,) * (len(shape) - 1))


def undefined(operand: Tensor | float, route: Route | None = None, rows: Rows = ...) -> Undefined:
    """Which elements of an operand derive from unwritten memory, or which results those reach."""
    if not isinstance(operand, Tensor) or operand.allocation.undefined.flags is False:
        return None
    mask = operand.allocation.undefined.within(operand, rows)
    return mask if mask is None or route is None else route(mask)


def undefined_where(operand: Tensor | float, used: np.ndarray) -> Undefined:
    """For results that take only some elements of an operand."""
    return undefined(operand, lambda mask: mask.reshape(used.shape) & used)


def by_partition(tile: Tensor) -> Undefined:
    """For results that depend on all of a partition: which partitions hold unwritten memory."""
    return undefined(tile, lambda mask: mask.reshape(len(mask), -1).max(axis=1))


def union(shape: tuple[int, ...], masks: Iterable[Undefined]) -> Undefined:
    result = None
    for mask in masks:
        if mask is not None:
            if result is None:
                result = np.zeros(shape, bool)
            result |= aligned(mask, shape)
    return result


def write(
    instruction: Instruction, dst: Tensor, values: np.ndarray, *spoilt: Undefined, rows: Rows = ...
) -> None:
    """Store values: bit for bit if they have `dst`'s dtype, and otherwise through float32.

    They derive from unwritten memory wherever one of `spoilt` says so.
    """
    target = array(dst)
    if values.dtype != target.dtype:
        # Storing rounds to a float dtype by itself, which spares a copy of a tile.
        rounds_itself = dst.allocation.on_chip and dst.dtype not in INTEGERS
        values = as_float32(values) if rounds_itself else cast(values, target.dtype)
    if values.dtype == target.dtype:
        target, values = bits(target), bits(values)
    shape = dst.shape if rows is ... else values.shape
    values = aligned(values, shape)
    for watcher in watchers(dst):
        watcher.write(instruction, dst, rows, values)
    target[rows] = values
    mark_written(instruction, dst, union(shape, spoilt), rows)


def move(
    instruction: Instruction, src: Tensor, route: Route, *spoilt: Undefined, rows: Rows = ...
) -> None:
    """Write some `rows` of `src`, rearranged and bit for bit, to the instruction's destination."""
    values = route(bits(array(src))[rows]).view(NUMPY[src.dtype])
    write(instruction, instruction.writes[0], values, undefined(src, route, rows), *spoilt)


def mark_written(
    instruction: Instruction, dst: Tensor, spoilt: Undefined, rows: Rows = ...
) -> None:
    """Record a write to `dst`, of values that derive from unwritten memory where `spoilt`."""
    allocation, mask = dst.allocation, dst.allocation.undefined
    allocation.from_matmul.mark(dst, False)
    if spoilt is not None:
        allocation.undefined_origin = _origin(instruction)
    elif mask.flags is False or (rows is ... and _covers_allocation(dst)):
        mask.flags = False
        return
    mask.mark(dst, False if spoilt is None else spoilt, rows)
    # Once enough has been written to fill the allocation, see whether the mask's bytes can go.
    allocation.bytes_until_recheck -= dst.size * dst.itemsize
    if allocation.bytes_until_recheck <= 0:
        allocation.bytes_until_recheck = allocation.nbytes
        if not np.asarray(mask.flags).max():
            mask.flags = False


def _covers_allocation(tensor: Tensor) -> bool:
    if tensor.size * tensor.itemsize != tensor.allocation.nbytes:
        return False
    return tensor.strides == contiguous_strides(tensor.shape) or tensor.runs(0) == (tensor.size, [])


def _origin(instruction: Instruction) -> str:
    """Where the unwritten memory that an instruction passes on was first read."""
    for tensor in instruction.reads + instruction.writes:
        if undefined(tensor) is not None:
            allocation = tensor.allocation
            first = f"{instruction} read unwritten elements of {allocation.label}"
            return allocation.undefined_origin or first
    return ""
