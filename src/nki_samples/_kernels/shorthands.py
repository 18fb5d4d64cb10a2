"""New tiles, and single instructions that return their result in one."""

from typing import Any

from nki_samples._kernels.chip import PARTITIONS, is_float, itemsize
from nki_samples._runtime.nki import Tensor, nisa, nl

BANK = 512  # float32 elements in a PSUM bank, and so the columns of one matmul
PSUM_COLUMNS = 2 * BANK  # in the widest PSUM tile that a device was seen to take


def sbuf_tile(shape: tuple, dtype: str) -> Tensor:
    return nl.ndarray(shape, dtype=dtype, buffer=nl.sbuf)


def psum_tile(shape: tuple, dtype: str = nl.float32) -> Tensor:
    return nl.ndarray(shape, dtype=dtype, buffer=nl.psum)


def staged_tile(shape: tuple, dtype: str) -> Tensor:
    """In PSUM where that helps, since a `tensor_tensor` with one operand there is twice as fast."""
    if dtype == nl.float32 and PARTITIONS <= shape[1] <= PSUM_COLUMNS:
        return psum_tile(shape)
    return sbuf_tile(shape, dtype)


def filled_tile(shape: tuple, dtype: str, value: float) -> Tensor:
    tile = sbuf_tile(shape, dtype)
    value = float(value) if is_float(dtype) or dtype == nl.float8_e5m2 else int(value)
    nisa.memset(dst=tile, value=value, engine=nisa.engine.vector)  # GpSimd issues indirect DMAs.
    return tile


def padded_tile(width: int, dtype: str, padding: int, has_gaps: bool) -> Tensor:
    """For a load that may leave gaps. The Vector engine's work would hold that up."""
    tile = sbuf_tile((PARTITIONS, width), dtype)
    if has_gaps:
        nisa.memset(dst=tile, value=padding, engine=nisa.engine.gpsimd)
    return tile


def counting(shape: tuple, first: int, across: int = 0, down: int = 0) -> Tensor:
    """Exact int32 from `first`, which grow by `across` a column and by `down` a partition."""
    tile = sbuf_tile(shape, nl.int32)
    nisa.iota(dst=tile, pattern=[[across, shape[1]]], offset=first, channel_multiplier=down)
    return tile


def with_scalar(
    data: Tensor, op: Any, operand: Any, dtype: str, then: Any = None, second: Any = None
) -> Tensor:
    """`data op operand`, or `(data op operand) then second`."""
    result = sbuf_tile(data.shape, dtype)
    nisa.tensor_scalar(
        dst=result,
        data=data,
        op0=op,
        operand0=operand,
        op1=then,
        operand1=second,
        engine=nisa.engine.vector,  # The Scalar engine would flush subnormals.
    )
    return result


def with_tile(first: Tensor, op: Any, second: Tensor, dtype: str) -> Tensor:
    """`first op second`."""
    result = sbuf_tile(first.shape, dtype)
    nisa.tensor_tensor(dst=result, data1=first, data2=second, op=op, engine=nisa.engine.vector)
    return result


def with_both(
    data: Tensor, op: Any, operand: Any, then: Any, other: Tensor, dtype: str = nl.float32
) -> Tensor:
    """`(data op operand) then other`, where `other` is a tile."""
    result = sbuf_tile(data.shape, dtype)
    nisa.scalar_tensor_tensor(
        dst=result, data=data, op0=op, operand0=operand, op1=then, operand1=other
    )
    return result


def multiply_add(dst: Tensor, data: Tensor, factor: Any, addend: Tensor) -> None:
    """`dst = data * factor + addend`. The factor is a number, or one for each partition."""
    nisa.scalar_tensor_tensor(
        dst=dst, data=data, op0=nl.multiply, operand0=factor, op1=nl.add, operand1=addend
    )


def ones_where(data: Tensor, comparison: Any, bound: float, dtype: str = nl.int32) -> Tensor:
    """A mask: every bit set where the comparison holds, and none elsewhere."""
    return with_scalar(data, comparison, float(bound), dtype, nl.multiply, -1.0)


def apply_in_place(tile: Tensor, op: Any, other: Tensor) -> None:
    """`tile = tile op other`."""
    nisa.tensor_tensor(dst=tile, data1=tile, data2=other, op=op, engine=nisa.engine.vector)


def fill_where(tile: Tensor, value: float, predicate: Tensor) -> None:
    """The parser is only known to take a tile as the source of a predicated copy."""
    values = filled_tile(tile.shape, tile.dtype, value)
    nisa.tensor_copy_predicated(dst=tile, src=values, predicate=predicate)


def nan_marks(data: Tensor) -> Tensor:
    """NaN for a NaN, and between 0 and 1 for all else. So a sum of marks tells if any was NaN."""
    marks = sbuf_tile(data.shape, nl.bfloat16)
    nisa.activation(dst=marks, op=nl.sigmoid, data=data)
    return marks


def restore_nans(dst: Tensor, extremes: Tensor, marks: Tensor) -> None:
    """`extremes`, or NaN where `marks` has one, which `maximum` and `minimum` may have dropped."""
    zero_or_nan = with_scalar(marks, nl.multiply, 0.0, marks.dtype)
    nisa.tensor_tensor(
        dst=dst, data1=extremes, data2=zero_or_nan, op=nl.subtract, engine=nisa.engine.vector
    )


def halves(tile: Tensor, first: int = 0, step: int = 1, dtype: str = nl.uint16) -> Tensor:
    """A view of every `step`th 16 bits of a whole tile, from `first`. Low halves come first.

    The engines compute in float32, which rounds large integers, but never their halves.
    """
    count = tile.shape[1] * itemsize(tile.dtype) // 2
    pattern = [[count, tile.shape[0]], [step, count // step]]
    return tile.ap(pattern=pattern, offset=first, dtype=dtype)
