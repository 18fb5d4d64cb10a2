"""From one coordinate of the grid to the pixels that a point reads along that axis.

The arithmetic is float32, and rounds as PyTorch's does on the CPU: in a large picture one unit in
the last place of a coordinate is more than the error allowed. PyTorch has one routine for pictures
and another for volumes, which differ in that rounding and in what they make of a NaN. `maximum`
and `minimum` may or may not pass a NaN on, so nothing here depends on that.
"""

from nki_samples._kernels.shorthands import (
    fill_where,
    filled_tile,
    with_both,
    with_scalar,
    with_tile,
)
from nki_samples._runtime.nki import Tensor, nisa, nl

OUTSIDE = -2.0  # a coordinate neither of whose neighbours is a pixel
WHOLE = 2.0**23  # From here on, every float32 is an integer.


def to_pixels(grid: Tensor, length: int, aligned: bool, volume: bool) -> Tensor:
    """In the grid, the axis runs from -1 to 1."""
    if aligned:
        return with_scalar(grid, nl.add, 1.0, nl.float32, nl.multiply, (length - 1) / 2)
    if volume:
        x = with_scalar(grid, nl.add, 1.0, nl.float32, nl.multiply, float(length))
        return with_scalar(x, nl.subtract, 1.0, nl.float32, nl.multiply, 0.5)
    x = with_scalar(grid, nl.add, 1.0, nl.float32)
    nisa.activation(dst=x, op=nl.copy, data=x, scale=length / 2, bias=-0.5)  # which rounds once
    return x


def clamp(x: Tensor, length: int, for_nan: float) -> tuple[Tensor, Tensor]:
    """`x` within the axis, and its derivative."""
    clipped = with_scalar(x, nl.maximum, 0.0, nl.float32, nl.minimum, length - 1.0)
    fill_where(clipped, for_nan, with_tile(x, nl.not_equal, x, nl.uint8))
    before_end = with_scalar(x, nl.less, length - 1.0, nl.float32)
    return clipped, with_both(x, nl.greater, 0.0, nl.multiply, before_end)


def reflect(x: Tensor, length: int, aligned: bool, volume: bool) -> tuple[Tensor, Tensor]:
    """`x` mirrored at the ends of the axis until it lies between them, and its derivative."""
    low, span = (0.0, length - 1) if aligned else (-0.5, length)
    if span == 0:
        zeros = filled_tile(x.shape, nl.float32, 0)
        return zeros, zeros
    period = span if volume else 2 * span
    side = with_scalar(x, nl.less, low, nl.float32, nl.multiply, -2.0)
    side = with_scalar(side, nl.add, 1.0, nl.float32)
    distance = with_both(x, nl.subtract, low, nl.multiply, side)

    # No engine divides. What a product with the reciprocal leaves over corrects its rounding.
    turns = with_scalar(distance, nl.multiply, 1 / period, nl.float32)
    turns = with_both(_remainder(distance, turns, period), nl.multiply, 1 / period, nl.add, turns)
    turns = to_whole(turns, True)
    if volume:  # There the remainder is exact, however far the point. A round takes 22 bits off.
        rest = distance
        for _ in range(6):
            quotient = with_scalar(rest, nl.multiply, 1 / period, nl.float32)
            rest = _remainder(rest, to_whole(quotient, False), period)
        below = with_scalar(rest, nl.less, 0.0, nl.float32)
        rest = with_both(below, nl.multiply, float(period), nl.add, rest)
        pairs = with_scalar(turns, nl.multiply, 0.5, nl.float32)
        flipped = with_tile(pairs, nl.greater, to_whole(pairs, True), nl.uint8)
    else:
        rest = _remainder(distance, turns, period)
        flipped = with_scalar(rest, nl.greater, float(span), nl.uint8)
    mirrored = with_scalar(rest, nl.multiply, -1.0, nl.float32, nl.add, float(period))
    nisa.tensor_copy_predicated(dst=rest, src=mirrored, predicate=flipped)
    turned = with_scalar(side, nl.multiply, -1.0, nl.float32)
    nisa.tensor_copy_predicated(dst=side, src=turned, predicate=flipped)
    return with_scalar(rest, nl.add, low, nl.float32), side


def to_whole(x: Tensor, down: bool) -> Tensor:
    """Rounded down, or else to nearest even as a cast does. Infinities and NaN stay."""
    small = with_scalar(x, nl.maximum, -WHOLE, nl.float32, nl.minimum, WHOLE)
    integers = with_scalar(small, nl.add, 0.0, nl.int32)
    excess = with_tile(small, nl.subtract, integers, nl.float32)
    whole = with_tile(x, nl.subtract, excess, nl.float32)
    if down:
        rounded_up = with_scalar(excess, nl.less, 0.0, nl.float32)
        return with_tile(whole, nl.subtract, rounded_up, nl.float32)
    return whole


def _remainder(x: Tensor, quotient: Tensor, divisor: int) -> Tensor:
    """`x - quotient * divisor` exactly: both factors are cut into parts of 12 bits."""
    high = with_scalar(quotient.view(nl.int32), nl.bitwise_and, -4096, nl.int32).view(nl.float32)
    for half in (high, with_tile(quotient, nl.subtract, high, nl.float32)):
        for part in (float(divisor % 4096 - divisor), float(-(divisor % 4096))):
            if part < 0:
                x = with_both(half, nl.multiply, part, nl.add, x)
    return x
