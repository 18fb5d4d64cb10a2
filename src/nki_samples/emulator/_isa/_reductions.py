"""Reductions and scans, and those that an instruction does on the side in its accumulators."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from nki_samples.emulator._errors import refuse
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._isa import _enums
from nki_samples.emulator._memory import PARTITIONS, SBUF, Allocation, MemoryRegion
from nki_samples.emulator._numbers import MAXIMUM, MINIMUM, NUMPY, MathOperator, as_float32, bits
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, current_core, issue
from nki_samples.emulator._values import Route, array, by_partition, matrix, undefined, union, write

_MOST_STATISTICS = 512
# The operators that an accumulator takes, and the value that a reset gives it.
_OPERATORS: dict[str, tuple[Any, Tensor | float]] = {
    "add": (np.add, 0),
    "subtract": (np.subtract, 0),
    "multiply": (np.multiply, 1),
    "maximum": (MAXIMUM, -np.inf),
    "minimum": (MINIMUM, np.inf),
}
_ALIASES = {"max": "maximum", "min": "minimum"}  # AWS's documents name these too

Compute = Callable[[Instruction], np.ndarray]  # writes dst, and returns it as float32


class Reduction:
    """One instruction's use of its engine's accumulators, of which a partition has one."""

    def __init__(
        self,
        engine: str,
        dst: Tensor,
        op: object,
        allowed: str,
        command: _enums.reduce_cmd,
        initial: Tensor | float | None = None,
    ) -> None:
        check.member("reduce_cmd", command, _enums.reduce_cmd)
        name = getattr(op, "name", None) or getattr(op, "__name__", "")
        name = _ALIASES.get(name, name)
        if name not in allowed.split() and command.name not in ("idle", "reset"):
            refuse(f"reduce_op must be one of {', '.join(allowed.split())}, got {op}")
        self.engine, self.dst, self.command = engine, dst, command.name
        self.ufunc, self.initial = _OPERATORS.get(name, _OPERATORS["add"])
        if self.command == "load_reduce":
            check.column("the initial value", initial, dst, "float32")
            self.initial = self.initial if initial is None else initial
        registers = current_core().accumulators
        if engine not in registers:
            label = f"the {engine} engine's accumulators"
            registers[engine] = Allocation((PARTITIONS, 1), "float32", MemoryRegion.sbuf, label)
        self.registers = Tensor.whole(registers[engine])[: dst.shape[0]]

    def start(self, instruction: Instruction) -> np.ndarray:
        """The accumulators, once any reset or load is done."""
        if self.command not in ("idle", "reduce"):
            write(instruction, self.registers, matrix(self.initial), undefined(self.initial))
        return array(self.registers)

    def finish(self, instruction: Instruction, totals: np.ndarray) -> None:
        array(self.registers)[...] = totals
        if (spoilt := by_partition(self.dst)) is not None:
            write(instruction, self.registers, totals, spoilt, undefined(self.registers))

    def issue(
        self, name: str, operands: tuple[object, ...], compute: Compute, label: str | None
    ) -> None:
        """Issue an instruction that runs `compute`, and then reduces what that gave."""

        def run(instruction: Instruction) -> None:
            earlier = self.start(instruction)
            values = compute(instruction)
            if self.command not in ("idle", "reset"):
                terms = np.hstack([earlier, values.reshape(len(earlier), -1)])
                self.finish(instruction, self.ufunc.accumulate(terms, axis=1)[:, -1:])

        issue(name, self.engine, self.dst, (*operands, self.initial), run, label)

    def read_into(self, result: Tensor | None, negate: bool = False) -> None:
        """Reading the accumulators takes an instruction of its own."""
        if result is None:
            return
        check.column("reduce_res", result, self.dst)
        if not isinstance(result, Tensor):
            refuse(f"reduce_res must be a tile, got {result!r}")

        def run(instruction: Instruction) -> None:
            totals = array(self.registers)
            write(instruction, result, -totals if negate else totals, undefined(self.registers))

        issue("read_accumulators", self.engine, result, (self.registers,), run, None)


def tensor_reduce(
    dst: Tensor,
    op: MathOperator,
    data: Tensor,
    axis: int | Sequence[int],
    negate: bool = False,
    keepdims: bool = False,
    name: str | None = None,
) -> None:
    """Reduce trailing free axes, one element after another."""
    check.operator("op", op, "arithmetic", "bitwise")
    if not op.reduces:
        refuse(f"op must be an operator that can reduce, got {op}")
    check.tile("dst", dst)
    check.tile("data", data)
    kept = data.ndim - check.reduced_axes(data, axis)
    if dst.shape[0] != data.shape[0] or dst.size != prod(data.shape[:kept]):
        refuse(f"dst must match the axes {list(data.shape[:kept])} that remain, got {dst}")
    if op.kind == "bitwise":
        check.bitwise(dst, data)
        if negate:
            refuse(f"negate needs an arithmetic operator, got {op}")

    def terms(values: np.ndarray) -> np.ndarray:
        # With the terms outermost, NumPy adds whole arrays in order, and not pairwise.
        moved = values.transpose(*range(kept, data.ndim), *range(kept))
        return np.ascontiguousarray(moved).reshape(-1, *dst.shape)

    run = partial(_reduce, op, terms, negate)
    issue("tensor_reduce", "vector", dst, (data,), run, name, op=op.name)


def tensor_partition_reduce(
    dst: Tensor, op: MathOperator, data: Tensor, name: str | None = None
) -> None:
    """Reduce all the partitions to one."""
    allowed = ("add", "maximum", "bitwise_or", "bitwise_and")
    if not isinstance(op, MathOperator) or op.name not in allowed:
        check.operator("op", op, "arithmetic", "bitwise")
        refuse(f"op must be one of {', '.join(allowed)}, got {op}")
    check.tile("data", data, SBUF)
    check.size("dst", dst, 1, data.free_size, SBUF)
    if op.kind == "bitwise":
        check.bitwise(dst, data)
    run = partial(_reduce, op, lambda values: values.reshape(len(values), -1), False)
    issue("tensor_partition_reduce", "gpsimd", dst, (data,), run, name)


def _reduce(op: MathOperator, terms: Route, negate: bool, instruction: Instruction) -> None:
    """`terms` brings what is to be reduced to the first axis."""
    (dst,), (data,) = instruction.writes, instruction.reads
    if op.kind == "bitwise":
        total = op.ufunc.reduce(terms(bits(array(data)))).view(NUMPY[dst.dtype])
    else:
        total = as_float32(op.ufunc.reduce(terms(as_float32(array(data)))))
    spoilt = undefined(data, lambda mask: terms(mask).max(axis=0))
    write(instruction, dst, -total if negate else total, spoilt)


def tensor_tensor_scan(
    dst: Tensor,
    data0: Tensor,
    data1: Tensor,
    initial: Tensor | float,
    op0: MathOperator,
    op1: MathOperator,
    reverse0: bool = False,
    reverse1: bool = False,
    name: str | None = None,
) -> None:
    """Along each partition, `state = (data0 op0 state) op1 data1`."""
    check.operator("op0", op0, "arithmetic")
    check.operator("op1", op1, "arithmetic")
    check.matching(dst, data0=data0, data1=data1)
    check.column("initial", initial, dst)

    def run(instruction: Instruction) -> None:
        state = matrix(initial).ravel()
        result = np.empty((dst.shape[0], dst.free_size), np.float32)
        for a, b, out in zip(matrix(data0).T, matrix(data1).T, result.T, strict=True):
            inner = op0.ufunc(state, a) if reverse0 else op0.ufunc(a, state)
            state = op1.ufunc(b, inner, out=out) if reverse1 else op1.ufunc(inner, b, out=out)
        _write_scanned(instruction, result, initial)

    issue("tensor_tensor_scan", "vector", dst, (data0, data1, initial), run, name)


def tensor_scalar_cumulative(
    dst: Tensor,
    src: Tensor,
    op0: MathOperator,
    op1: MathOperator,
    imm0: Tensor | float,
    imm1: Tensor | float | None = None,
    reduce_cmd: _enums.reduce_cmd = _enums.reduce_cmd.reset_reduce,
    name: str | None = None,
) -> None:
    """Along each partition, `state = (src op0 imm0) op1 state`, kept in the accumulators."""
    check.operator("op0", op0, "arithmetic")
    check.operator("op1", op1, "arithmetic")
    check.matching(dst, src=src)
    if {dst.dtype, src.dtype} & {"int32", "uint32"}:
        refuse(f"dst and src must not be int32 or uint32, got {dst} and {src}")
    reduction = Reduction("vector", dst, op1, " ".join(_OPERATORS), reduce_cmd, imm1)
    check.column("imm0", imm0, dst, "float32")

    def run(instruction: Instruction) -> None:
        state = reduction.start(instruction)[:, 0]
        result = as_float32(op0.ufunc(matrix(src), matrix(imm0)))
        for column in result.T:
            state = op1.ufunc(column, state, out=column)
        _write_scanned(instruction, result, reduction.registers)
        reduction.finish(instruction, result[:, -1:])

    issue("tensor_scalar_cumulative", "vector", dst, (src, imm0, reduction.initial), run, name)


def _write_scanned(instruction: Instruction, result: np.ndarray, state: Tensor | float) -> None:
    """In a scan, an unwritten element spoils all that follows it."""
    spoilt = union(result.shape, map(undefined, (state, *instruction.reads)))
    onwards = None if spoilt is None else np.logical_or.accumulate(spoilt, axis=1)
    write(instruction, instruction.writes[0], result, onwards)


def bn_stats(dst: Tensor, data: Tensor, name: str | None = None) -> None:
    """The count, mean and sum of squared deviations of the even elements, then of the odd."""
    check.tile("data", data)
    check.size("dst", dst, data.shape[0], 6)
    if data.free_size > _MOST_STATISTICS:
        refuse(f"data must have at most {_MOST_STATISTICS} elements a partition, got {data}")

    def run(instruction: Instruction) -> None:
        columns = []
        for half in (matrix(data)[:, 0::2], matrix(data)[:, 1::2]):
            mean = half.sum(axis=1, keepdims=True) / max(half.shape[1], 1)
            squares = np.square(half - mean).sum(axis=1, keepdims=True)
            columns += [np.full_like(mean, half.shape[1]), mean, squares]
        write(instruction, dst, np.hstack(columns), by_partition(data))

    issue("bn_stats", "vector", dst, (data,), run, name)


def bn_aggr(dst: Tensor, data: Tensor, name: str | None = None) -> None:
    """The mean and variance of all the elements that results of `bn_stats` describe."""
    check.tile("data", data)
    check.size("dst", dst, data.shape[0], 2)
    if data.free_size % 3:
        refuse(f"data must have a multiple of 3 elements a partition, got {data}")

    def run(instruction: Instruction) -> None:
        counts, means, squares = matrix(data).reshape(data.shape[0], -1, 3).T
        mean = (counts * means).sum(axis=0) / counts.sum(axis=0)
        variance = (squares + counts * np.square(means - mean)).sum(axis=0) / counts.sum(axis=0)
        write(instruction, dst, np.stack([mean, variance], axis=1), by_partition(data))

    issue("bn_aggr", "vector", dst, (data,), run, name)
