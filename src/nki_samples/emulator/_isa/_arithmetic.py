"""Element-wise arithmetic and activations. Each instruction is a few steps, applied in turn."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nki_samples.emulator._errors import refuse
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._isa import _enums
from nki_samples.emulator._isa._reductions import Reduction
from nki_samples.emulator._memory import REACHES, SBUF
from nki_samples.emulator._numbers import INTEGERS, Kind, MathOperator, as_float32, bits, flush
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, current_core, issue
from nki_samples.emulator._values import (
    aligned,
    array,
    mark_written,
    matrix,
    undefined,
    union,
    write,
)

_NATIVE_INTEGER_OPS = ("add", "subtract", "multiply")
_SCALAR_ENGINE_OPS = (["multiply"], ["add"], ["multiply", "add"])


class _Step(NamedTuple):
    ufunc: Callable[..., np.ndarray]
    operand: Tensor | float | None = None  # the second, if there is one
    reverse: bool = False  # whether that comes first


def _evaluate(steps: list[_Step], on_bits: bool, instruction: Instruction) -> np.ndarray:
    """Apply `steps` to the first operand, in float32 or on bits. Returns the result uncast."""
    (dst,) = instruction.writes
    read = bits if on_bits else as_float32
    target = bits(array(dst)) if on_bits else array(dst)
    value = read(array(instruction.reads[0])).reshape(dst.shape)
    direct = target.dtype == value.dtype  # so that the last step can write in place
    scratch = target if direct and len(steps) == 1 else np.empty(dst.shape, value.dtype)
    for number, step in enumerate(steps, 1):
        operands = [value]
        if isinstance(step.operand, Tensor):
            operands.append(aligned(read(array(step.operand)), dst.shape))
        elif step.operand is not None:
            constant = np.array(step.operand, np.int64 if on_bits else np.float64)
            operands.append(constant.astype(value.dtype))
        out = target if direct and number == len(steps) else scratch
        value = step.ufunc(*(operands[::-1] if step.reverse else operands), out=out)
    spoilt = union(dst.shape, map(undefined, instruction.reads))
    if direct:
        mark_written(instruction, dst, spoilt)
    else:
        write(instruction, dst, value, spoilt)
    return value


def tensor_tensor(
    dst: Tensor,
    data1: Tensor,
    data2: Tensor,
    op: MathOperator,
    engine: _enums.engine = _enums.engine.unknown,
    name: str | None = None,
) -> None:
    """`data1 op data2`. Only GpSimd adds, subtracts and multiplies 32-bit integers exactly."""
    check.operator("op", op, "arithmetic", "bitwise")
    engines = ("gpsimd",) if op.name == "power" else ("vector", "gpsimd")
    runs_on = check.engine(engine, *engines)
    check.matching(dst, REACHES[runs_on], data1=data1, data2=data2)
    tiles = (dst, data1, data2)
    on_bits = op.kind == "bitwise"
    if on_bits:
        check.bitwise(*tiles)
    elif op.name in _NATIVE_INTEGER_OPS and engine is not _enums.engine.vector:
        if all(tile.dtype in ("int32", "uint32") and tile.buffer in SBUF for tile in tiles):
            runs_on, on_bits = "gpsimd", True
    if runs_on == "gpsimd" and op.name != "power" and current_core().chip == "trn1":
        for tile in tiles:
            if tile.dtype not in INTEGERS:
                refuse(f"tiles must be integers on trn1's GpSimd engine (NCC_IXCG965), got {tile}")
    run = partial(_evaluate, [_Step(op.ufunc, data2)], on_bits)
    issue("tensor_tensor", runs_on, dst, (data1, data2), run, name, op=op.name)


def tensor_scalar(
    dst: Tensor,
    data: Tensor,
    op0: MathOperator,
    operand0: Tensor | float | None,
    reverse0: bool = False,
    op1: MathOperator | None = None,
    operand1: Tensor | float | None = None,
    reverse1: bool = False,
    engine: _enums.engine = _enums.engine.unknown,
    name: str | None = None,
) -> None:
    """`(data op0 operand0) op1 operand1`, each operand a constant or one value a partition."""
    check.operator("op0", op0, "arithmetic", "bitwise", "unary")
    check.matching(dst, data=data)
    on_bits = op0.kind == "bitwise"
    ops, steps = [op0.name], [_checked_step("operand0", op0, operand0, reverse0, dst)]
    if op1 is not None:
        kinds: tuple[Kind, ...] = ("bitwise",) if on_bits else ("arithmetic", "unary")
        check.operator("op1", op1, *kinds)
        ops.append(op1.name)
        steps.append(_checked_step("operand1", op1, operand1, reverse1, dst))
    elif operand1 is not None:
        refuse(f"operand1 must be None without op1, got {operand1}")
    reads = (data, operand0, operand1)
    if on_bits:
        check.bitwise(dst, *(tile for tile in reads if isinstance(tile, Tensor)))
        if isinstance(operand0, float) or isinstance(operand1, float):
            refuse(f"a bitwise operator needs integer operands, got {operand0} and {operand1}")
    suits_scalar = ops in _SCALAR_ENGINE_OPS or (current_core().chip == "trn3" and not on_bits)
    engines = ("vector", "scalar") if suits_scalar else ("vector",)
    if ops == ["rsqrt"]:
        engines = ("gpsimd",)
        check.matching(dst, SBUF, data=data)
    runs_on = check.engine(engine, *engines)
    if runs_on == "scalar":
        steps.append(_Step(flush))
    issue("tensor_scalar", runs_on, dst, reads, partial(_evaluate, steps, on_bits), name)


def scalar_tensor_tensor(
    dst: Tensor,
    data: Tensor,
    op0: MathOperator,
    operand0: Tensor | float,
    op1: MathOperator,
    operand1: Tensor,
    reverse0: bool = False,
    reverse1: bool = False,
    name: str | None = None,
) -> None:
    """`(data op0 operand0) op1 operand1`, where `operand1` is a whole tile."""
    check.operator("op0", op0, "arithmetic")
    check.operator("op1", op1, "arithmetic")
    check.matching(dst, data=data, operand1=operand1)
    check.column("operand0", operand0, dst)
    steps = [_Step(op0.ufunc, operand0, reverse0), _Step(op1.ufunc, operand1, reverse1)]
    run = partial(_evaluate, steps, False)
    issue("scalar_tensor_tensor", "vector", dst, (data, operand0, operand1), run, name)


def tensor_scalar_reduce(
    dst: Tensor,
    data: Tensor,
    op0: MathOperator,
    operand0: Tensor | float | None,
    reduce_op: MathOperator,
    reduce_res: Tensor | None = None,
    reverse0: bool = False,
    reduce_cmd: _enums.reduce_cmd = _enums.reduce_cmd.reset_reduce,
    reduce_init: Tensor | float | None = None,
    reduce_res_negate: bool = False,
    name: str | None = None,
) -> None:
    """`data op0 operand0`, and its reduction along each partition."""
    check.operator("op0", op0, "arithmetic", "unary")
    check.matching(dst, data=data)
    step = _checked_step("operand0", op0, operand0, reverse0, dst)
    allowed = "add multiply maximum minimum"
    reduction = Reduction("vector", dst, reduce_op, allowed, reduce_cmd, reduce_init)
    run = partial(_evaluate, [step], False)
    reduction.issue("tensor_scalar_reduce", (data, operand0), run, name)
    reduction.read_into(reduce_res, reduce_res_negate)


def _checked_step(
    argument: str, op: MathOperator, operand: Tensor | float | None, reverse: bool, dst: Tensor
) -> _Step:
    """One stage of a `tensor_scalar`."""
    if op.kind == "unary":
        if operand not in (None, 0):
            refuse(f"{argument} must be None or 0 with {op}, got {operand}")
        return _Step(op.ufunc)
    check.column(argument, operand, dst, None if op.kind == "bitwise" else "float32")
    return _Step(op.ufunc, operand, reverse)


def activation(
    dst: Tensor,
    op: MathOperator,
    data: Tensor,
    bias: Tensor | float | None = None,
    scale: Tensor | float = 1.0,
    reduce_op: MathOperator | None = None,
    reduce_res: Tensor | None = None,
    reduce_cmd: _enums.reduce_cmd = _enums.reduce_cmd.idle,
    name: str | None = None,
) -> None:
    """`op(data * scale + bias)` on the Scalar engine, which can also sum each partition."""
    check.operator("op", op, "activation", "unary")
    check.matching(dst, data=data)
    steps = [_Step(np.multiply, scale), _Step(flush)]
    if bias is not None:
        _check_bias(op, bias, dst)
        steps[0] = _Step(partial(_multiply_add, scale, bias))
    check.column("scale", scale, dst, "float32")
    if op.name != "copy":
        steps += [_Step(op.ufunc), _Step(flush)]
    reads, run = (data, bias, scale), partial(_evaluate, steps, False)
    if reduce_res is None and reduce_cmd is _enums.reduce_cmd.idle:
        copies = op.name == "copy" and scale == 1 and not bias
        issue("activation", "scalar", dst, reads, run, name, copies=copies)
        return
    reduction = Reduction("scalar", dst, reduce_op, "add", reduce_cmd)
    reduction.issue("activation", reads, run, name)
    reduction.read_into(reduce_res)


def _multiply_add(
    scale: Tensor | float, bias: Tensor | float, data: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """`data * scale + bias`, rounded once.

    float64 holds the product but not always the sum. Where that is inexact it takes the neighbour
    whose last bit is odd, which is never a tie in float32.
    """
    product = data.reshape(len(data), -1).astype(np.float64) * matrix(scale)
    addend = matrix(bias)
    total = product + addend
    added = total - product
    outwards = ((product - (total - added)) + (addend - added)) * total  # the sign of what was lost
    pattern = total.view(np.int64)
    pattern -= outwards < 0
    pattern |= np.abs(outwards) > 0
    out[...] = total.reshape(out.shape)
    return out


def _check_bias(op: MathOperator, bias: Tensor | float, dst: Tensor) -> None:
    check.column("bias", bias, dst)
    if current_core().chip != "trn1":
        return
    if op.name == "reciprocal":
        refuse(f"bias must be None with nl.reciprocal on trn1, got {bias}")
    if op.name == "copy" and isinstance(bias, Tensor):
        refuse(f"bias must be a constant with nl.copy on trn1 (NCC_IBVF043), got {bias}")
    if op.name != "copy" and not isinstance(bias, Tensor):
        refuse(f"bias must be a tile of shape [{dst.shape[0]}, 1] on trn1, got {bias}")


def activation_reduce(
    dst: Tensor,
    op: MathOperator,
    data: Tensor,
    reduce_op: MathOperator,
    reduce_res: Tensor | None,
    bias: Tensor | float | None = None,
    scale: Tensor | float = 1.0,
    name: str | None = None,
) -> None:
    command = _enums.reduce_cmd.reset_reduce
    activation(dst, op, data, bias, scale, reduce_op, reduce_res, command, name)


def reciprocal(dst: Tensor, data: Tensor, name: str | None = None) -> None:
    check.matching(dst, data=data)
    run = partial(_evaluate, [_Step(np.reciprocal)], False)
    issue("reciprocal", "vector", dst, (data,), run, name)


def exponential(
    dst: Tensor,
    src: Tensor,
    max_value: Tensor | float = 0.0,
    reduce_res: Tensor | None = None,
    reduce_cmd: _enums.reduce_cmd = _enums.reduce_cmd.idle,
    reduce_init: Tensor | float = 0.0,
    name: str | None = None,
) -> None:
    """`exp(src - max_value)` on the Vector engine, which can also sum each partition."""
    check.chip("trn3")
    check.matching(dst, src=src)
    reduction = Reduction("vector", dst, np.add, "add", reduce_cmd, reduce_init)
    check.column("max_value", max_value, dst, "float32")
    run = partial(_evaluate, [_Step(np.subtract, max_value), _Step(np.exp)], False)
    reduction.issue("exponential", (src, max_value), run, name)
    reduction.read_into(reduce_res)
