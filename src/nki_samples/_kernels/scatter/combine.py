"""Add two tiles, or take the larger or smaller, right for NaN, subnormals and all of int32."""

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.shorthands import (
    apply_in_place,
    halves,
    nan_marks,
    restore_nans,
    sbuf_tile,
    staged_tile,
    with_scalar,
    with_tile,
)
from nki_samples._runtime.nki import Tensor, nisa, nl


def combined(first: Tensor, second: Tensor, op: str, dtype: str, staged: bool = False) -> Tensor:
    """The "add", "max" or "min" of two tiles. NaN wins, and an int32 sum wraps.

    A `staged` result may lie in PSUM, which no DMA reaches.
    """
    result = staged_tile(first.shape, dtype) if staged else sbuf_tile(first.shape, dtype)
    vector = nisa.engine.vector
    if dtype == nl.int32:  # Add the halves apart, and carry from each low sum into the high one.
        sums = with_tile(first.view(nl.uint16), nl.add, second.view(nl.uint16), nl.int32)
        high = sums.reshape((PARTITIONS, first.shape[1], 2))[:, :, 1]
        apply_in_place(high, nl.add, halves(sums, 1, 4))
        nisa.tensor_copy(dst=halves(result), src=halves(sums, 0, 2), engine=vector)
    elif op == "add":
        nisa.tensor_tensor(dst=result, data1=first, data2=second, op=nl.add, engine=vector)
    else:
        extremes = staged_tile(first.shape, nl.float32)
        choose = nl.maximum if op == "max" else nl.minimum
        nisa.tensor_tensor(dst=extremes, data1=first, data2=second, op=choose, engine=vector)
        marks = with_tile(nan_marks(first), nl.add, nan_marks(second), nl.bfloat16)
        restore_nans(result, extremes, marks)
    return result


def from_digits(digits: Tensor) -> Tensor:
    """Numbers modulo 2**32, from int32 digits in base 256 that may be larger than that.

    `digits` is (128, width, 4), the lowest first, and is overwritten.
    """
    width = digits.shape[1]
    for place in range(1, 4):
        carry = with_scalar(digits[:, :, place - 1], nl.right_shift, 8, nl.int32)
        apply_in_place(digits[:, :, place], nl.add, carry)
    result = sbuf_tile((PARTITIONS, width), nl.int32)
    lowest_bytes = digits.ap(pattern=[[16 * width, PARTITIONS], [4, 4 * width]], dtype=nl.uint8)
    nisa.tensor_copy(dst=result.view(nl.uint8), src=lowest_bytes, engine=nisa.engine.vector)
    return result
