"""Copies, generated values and selections on chip."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nki_samples.emulator._errors import not_offered, refuse
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._isa import _enums
from nki_samples.emulator._isa._reductions import Reduction
from nki_samples.emulator._memory import REACHES, SBUF
from nki_samples.emulator._numbers import INTEGERS, MAXIMUM, NUMPY, MathOperator, bits, cast, flush
from nki_samples.emulator._patterns import Pattern, integers, steps_and_counts
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, current_core, issue
from nki_samples.emulator._values import (
    aligned,
    array,
    mark_written,
    matrix,
    undefined,
    undefined_where,
    union,
    write,
)

_EQUAL = MathOperator("equal", "arithmetic", np.equal)
_MAXIMUM = MathOperator("maximum", "arithmetic", MAXIMUM)
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_LOWEST = float(np.finfo(np.float32).min)


def tensor_copy(
    dst: Tensor, src: Tensor, engine: _enums.engine = _enums.engine.unknown, name: str | None = None
) -> None:
    """Bit for bit within one dtype, except on the Scalar engine; otherwise through float32."""
    runs_on = check.engine(engine, "vector", "scalar", "gpsimd")
    if runs_on == "scalar" and current_core().chip == "trn1":
        refuse("engine must be vector or gpsimd on trn1, got scalar")
    check.matching(dst, REACHES[runs_on], src=src)

    def run(instruction: Instruction) -> None:
        values = flush(matrix(src)) if runs_on == "scalar" else array(src)
        write(instruction, dst, values, undefined(src))

    issue("tensor_copy", runs_on, dst, (src,), run, name, copies=True)


def tensor_copy_predicated(
    dst: Tensor,
    src: Tensor | float,
    predicate: Tensor,
    reverse_pred: bool = False,
    name: str | None = None,
) -> None:
    """Copy where `predicate` is not zero, and leave the rest of `dst`."""
    if isinstance(src, Tensor):
        check.matching(dst, src=src, predicate=predicate)
        if src.dtype != dst.dtype:
            refuse(f"src must have dst's dtype, got {src} and {dst}")
        if reverse_pred:
            refuse(f"src must be a number with reverse_pred (NKI 0.7), got {src}")
    else:
        check.number("src", src)
        check.matching(dst, predicate=predicate)
    if NUMPY[predicate.dtype].kind != "u":
        refuse(f"predicate must be uint8, uint16 or uint32, got {predicate}")

    def run(instruction: Instruction) -> None:
        chosen = (array(predicate).reshape(dst.shape) == 0) == bool(reverse_pred)
        values = array(src) if isinstance(src, Tensor) else cast(np.array([src]), NUMPY[dst.dtype])
        np.copyto(bits(array(dst)), aligned(bits(values), dst.shape), where=chosen)
        spoilt = undefined_where(src, chosen), undefined_where(dst, ~chosen), undefined(predicate)
        mark_written(instruction, dst, union(dst.shape, spoilt))

    issue("tensor_copy_predicated", "vector", dst, (src, predicate), run, name)


def memset(
    dst: Tensor,
    value: float,
    engine: _enums.engine = _enums.engine.unknown,
    name: str | None = None,
) -> None:
    runs_on = check.engine(engine, "vector", "gpsimd")
    check.tile("dst", dst, REACHES[runs_on])
    check.number("value", value)
    limits = INTEGERS.get(dst.dtype)
    if limits:
        if not float(value).is_integer():
            refuse(f"value must be an integer for {dst}, got {value}")
        if not limits.min <= value <= limits.max:
            not_offered(f"a value outside the range of {dst.dtype}, got {value}")

    def run(instruction: Instruction) -> None:
        write(instruction, dst, np.array(int(value), limits.dtype) if limits else matrix(value))

    issue("memset", runs_on, dst, (), run, name)


def iota(
    dst: Tensor,
    pattern: Pattern,
    offset: int = 0,
    channel_multiplier: int = 0,
    name: str | None = None,
) -> None:
    """`offset + partition * channel_multiplier`, plus a step for each axis of `pattern`."""
    check.tile("dst", dst, SBUF)
    generate = _affine_values(dst, pattern, offset, channel_multiplier)

    def run(instruction: Instruction) -> None:
        values = generate()
        if limits := INTEGERS.get(dst.dtype):  # so as not to pass through float32
            values = values.astype(np.int64).clip(limits.min, limits.max).astype(limits.dtype)
        write(instruction, dst, values)

    issue("iota", "gpsimd", dst, (), run, name)


def _affine_values(
    dst: Tensor, pattern: Pattern, offset: int, channel_multiplier: int
) -> Callable[[], np.ndarray]:
    """Check `iota`'s arguments now, and give the function that works out its int32 values."""
    steps, counts = steps_and_counts(pattern, 4)
    integers("offset and channel_multiplier", (offset, channel_multiplier))
    if np.prod(counts) != dst.free_size:
        refuse(
            f"pattern must give the {dst.free_size} elements a partition of {dst}, got {pattern}"
        )

    def generate() -> np.ndarray:
        axes = np.indices((dst.shape[0], *counts), sparse=True)
        terms = (step * axis for step, axis in zip((channel_multiplier, *steps), axes, strict=True))
        return np.asarray(sum(terms, offset)).astype(np.int32).reshape(dst.shape)

    return generate


def affine_select(
    dst: Tensor,
    pattern: Pattern,
    channel_multiplier: int,
    on_true_tile: Tensor,
    on_false_value: float,
    cmp_op: MathOperator = _EQUAL,
    offset: int = 0,
    name: str | None = None,
) -> None:
    """Keep the elements where what `iota` would give compares with zero as `cmp_op` asks."""
    check.matching(dst, SBUF, on_true_tile=on_true_tile)
    check.number("on_false_value", on_false_value)
    compare = _comparison("cmp_op", cmp_op)
    values = _affine_values(dst, pattern, offset, channel_multiplier)
    run = partial(_select, lambda: compare(values(), 0), on_false_value)
    issue("affine_select", "gpsimd", dst, (on_true_tile,), run, name)


def range_select(
    dst: Tensor,
    on_true_tile: Tensor,
    comp_op0: MathOperator,
    comp_op1: MathOperator,
    bound0: Tensor,
    bound1: Tensor,
    reduce_cmd: _enums.reduce_cmd = _enums.reduce_cmd.reset_reduce,
    reduce_res: Tensor | None = None,
    reduce_op: MathOperator = _MAXIMUM,
    range_start: int = 0,
    on_false_value: float = _LOWEST,
    name: str | None = None,
) -> None:
    """Keep the elements whose position passes both comparisons with its partition's bounds."""
    check.chip("trn2")
    check.matching(dst, on_true_tile=on_true_tile)
    if np.float32(on_false_value) != _LOWEST:
        refuse(f"on_false_value must be the lowest float32, got {on_false_value}")
    first, second = _comparison("comp_op0", comp_op0), _comparison("comp_op1", comp_op1)
    check.column("bound0", bound0, dst, "float32")
    check.column("bound1", bound1, dst, "float32")

    def chosen() -> np.ndarray:
        positions = range_start + np.arange(dst.free_size, dtype=np.float32)
        return first(positions, matrix(bound0)) & second(positions, matrix(bound1))

    reduction = Reduction("vector", dst, reduce_op, "maximum", reduce_cmd)
    run = partial(_select, chosen, _LOWEST)
    reduction.issue("range_select", (on_true_tile, bound0, bound1), run, name)
    reduction.read_into(reduce_res)


def select_reduce(
    dst: Tensor,
    predicate: Tensor,
    on_true: Tensor,
    on_false: Tensor | float,
    reduce_res: Tensor | None = None,
    reduce_cmd: _enums.reduce_cmd = _enums.reduce_cmd.idle,
    reduce_op: MathOperator = _MAXIMUM,
    reverse_pred: bool = False,
    name: str | None = None,
) -> None:
    """`on_true` where `predicate` is not zero, and elsewhere a constant or a partition's value."""
    check.matching(dst, on_true=on_true, predicate=predicate)
    for tile in (dst, on_true, predicate):
        if tile.ndim > 3:
            refuse(f"tiles must have at most 2 free axes (NKI 0.7), got {tile}")
    check.dtype("predicate", predicate, "int8", "uint8", "int16", "uint16", "bool")
    if on_true.dtype in ("int32", "uint32"):
        refuse(f"on_true must not be int32 or uint32, got {on_true}")
    check.column("on_false", on_false, dst)
    reduction = Reduction("vector", dst, reduce_op, "maximum", reduce_cmd)
    run = partial(_select, lambda: (matrix(predicate) == 0) == bool(reverse_pred), on_false)
    reduction.issue("select_reduce", (on_true, predicate, on_false), run, name)
    reduction.read_into(reduce_res)


def _comparison(argument: str, op: MathOperator) -> np.ufunc:
    check.operator(argument, op, "arithmetic")
    if op.name not in _COMPARISONS:
        refuse(f"{argument} must be a comparison, got {op}")
    return op.ufunc


def _select(
    choose: Callable[[], np.ndarray], otherwise: Tensor | float, instruction: Instruction
) -> np.ndarray:
    """Write the instruction's first operand where it is chosen, and return all in float32."""
    (dst,), (src, *others) = instruction.writes, instruction.reads
    chosen = choose().reshape(dst.shape[0], -1)
    values = np.where(chosen, matrix(src), matrix(otherwise))
    write(instruction, dst, values, undefined_where(src, chosen), *map(undefined, others))
    return values
