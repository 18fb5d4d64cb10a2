"""Each point's corners as a window that lies inside the picture, so that one index addresses it.

Near an edge the window moves inward. A tap that is none of the point's corners has weight zero,
and one that padding makes several of them has the sum of their weights.
"""

from dataclasses import dataclass
from typing import Any

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.sample.coordinates import OUTSIDE, clamp, reflect, to_pixels, to_whole
from nki_samples._kernels.shorthands import (
    apply_in_place,
    counting,
    fill_where,
    filled_tile,
    sbuf_tile,
    with_both,
    with_scalar,
    with_tile,
)
from nki_samples._kernels.strips import Strips, load_strips
from nki_samples._runtime.nki import Tensor, nisa, nl

# By mode and corner: its weight, as a polynomial in how far the point lies past its own pixel,
# highest power first. The cubic is Keys's, with a = -0.75.
WEIGHTS = {
    "nearest": ((1.0,),),
    "bilinear": ((-1.0, 1.0), (1.0, 0.0)),
    "bicubic": (
        (-0.75, 1.5, -0.75, 0.0),
        (1.25, -2.25, 0.0, 1.0),
        (-1.25, 1.5, 0.75, 0.0),
        (0.75, -0.75, 0.0, 0.0),
    ),
}


@dataclass
class Corners(nl.NKIObject):
    """The points along one axis. Each tile has a column a point, but for `taps`."""

    mode: str
    size: int  # of the window
    first: Tensor  # the window's first pixel, in int32
    taps: Tensor  # for each corner of each point, its place in the window
    fraction: Tensor  # how far the point lies past its own pixel
    speed: Tensor  # the derivative of that for the grid


@dataclass
class Points(nl.NKIObject):
    """Those of some strips."""

    grid: Tensor  # (128, steps, axes), the last axis first. A velocity may follow each point.
    axes: list[Corners]
    starts: Tensor  # each window's first pixel, among those of all pictures


def locate_points(
    grid: Tensor, strips: Strips, lengths: tuple, options: tuple, backward: bool
) -> Points:
    """`grid` is (pictures, points, axes). `options` is the mode, the padding and the alignment."""
    pictures, points, width = grid.shape
    own = load_strips(grid.reshape((pictures * points, width)), strips)
    own = own.reshape((PARTITIONS, strips.steps, width))
    dims, axes = len(lengths), []
    for axis in range(dims):
        along = own[:, :, dims - 1 - axis]
        axes.append(_corners(along, lengths[axis], options, dims == 3, backward))
    starts = _picture_numbers(strips, pictures, points)
    for axis in range(dims):
        _exactly(starts, nl.multiply, counting(starts.shape, lengths[axis]))
        _exactly(starts, nl.add, axes[axis].first)
    return Points(own, axes, starts)


def window_box(lengths: tuple, mode: str) -> tuple:
    """(depth, height, width). A picture is a volume of depth one."""
    box = [] if len(lengths) == 3 else [1]
    for length in lengths:
        box.append(min(len(WEIGHTS[mode]), length))
    return tuple(box)


def _corners(grid: Tensor, length: int, options: tuple, volume: bool, backward: bool) -> Corners:
    """`grid` holds one coordinate of each point."""
    mode, padding, aligned = options
    count, cubic = len(WEIGHTS[mode]), mode == "bicubic"
    x = to_pixels(grid, length, aligned, volume)

    # Bicubic sampling pads each corner, and the other modes pad the point.
    padded = _around(to_whole(x, True), count) if cubic else x
    directions = []
    if padding == "reflection":
        padded, direction = reflect(padded, length, aligned, volume)
        directions.append(direction)
    if padding != "zeros":
        # A NaN is a picture's first pixel. It is a volume's last, but passes no gradient there.
        for_nan = 0.0
        if volume:
            for_nan = OUTSIDE if backward else length - 1.0
        padded, direction = clamp(padded, length, for_nan)
        directions.append(direction)
    speed = filled_tile(x.shape, nl.float32, (length - 1 if aligned else length) / 2)
    if not cubic:
        x = padded
        for direction in directions:
            speed = with_tile(speed, nl.multiply, direction, nl.float32)
    if volume:  # There a point with no place reads nothing, and so gives zero.
        fill_where(x, OUTSIDE, with_scalar(x, nl.multiply, 0.0, nl.uint8, nl.not_equal, 0.0))

    own = to_whole(x, mode != "nearest")
    places = to_whole(padded, True) if cubic else _around(own, count)
    first = _place_window(places, count, length)
    fraction = with_tile(x, nl.subtract, own, nl.float32)
    return Corners(mode, min(count, length), first, places, fraction, speed)


def _around(own: Tensor, count: int) -> Tensor:
    """The pixels of each point's corners, side by side."""
    places = sbuf_tile((PARTITIONS, own.shape[1], count), nl.float32)
    for corner in range(count):
        distance = float(corner - (count - 1) // 2)
        nisa.tensor_scalar(dst=places[:, :, corner], data=own, op0=nl.add, operand0=distance)
    return places.reshape((PARTITIONS, own.shape[1] * count))


def _place_window(places: Tensor, count: int, length: int) -> Tensor:
    """The first pixel of each point's window. `places` then count from there."""
    steps, size = places.shape[1] // count, min(count, length)
    by_point = places.reshape((PARTITIONS, steps, count))
    lowest = sbuf_tile((PARTITIONS, steps), nl.int32)
    # Whatever a NaN becomes as an integer, clipping that gives a pixel.
    nisa.tensor_reduce(dst=lowest, op=nl.minimum, data=by_point, axis=2)
    if count > 2:  # Past 2**24, rounding can part reflected corners. Only its own has weight.
        lowest = with_both(by_point[:, :, 1], nl.subtract, size - 1.0, nl.maximum, lowest)
        lowest = with_scalar(lowest, nl.add, 0.0, nl.int32)
    last, grain = length - size, 1
    while last // grain >= 1 << 24:
        grain *= 2
    named = float(last - last % grain)
    first = with_scalar(lowest, nl.maximum, 0.0, nl.int32, nl.minimum, named)
    _count_from(places, first)
    if last % grain > 0:  # The last window starts at a pixel that no float32 names.
        rest = with_scalar(lowest, nl.greater, named, nl.int32, nl.multiply, float(last % grain))
        _count_from(places, rest)
        _exactly(first, nl.add, rest)
    return first


def _count_from(places: Tensor, first: Tensor) -> None:
    steps = first.shape[1]
    repeated = first.ap(pattern=[[steps, PARTITIONS], [1, steps], [0, places.shape[1] // steps]])
    apply_in_place(places, nl.subtract, repeated)


def _exactly(total: Tensor, op: Any, other: Tensor) -> None:
    """Left to choose, the compiler takes GpSimd, which does not round int32."""
    nisa.tensor_tensor(dst=total, data1=total, data2=other, op=op)


def _picture_numbers(strips: Strips, pictures: int, points: int) -> Tensor:
    """Each lane's picture is a quotient, exact in float32 since these numbers stay small."""
    period = min(points, PARTITIONS * strips.steps)
    behind = period - min(points - strips.first % points, period)
    lanes = counting((PARTITIONS, strips.steps), behind, across=1, down=strips.steps)
    passed = with_scalar(lanes, nl.subtract, (period - 1) / 2, nl.int32, nl.multiply, 1 / period)
    first = float(strips.first // points)
    return with_scalar(passed, nl.add, first, nl.int32, nl.minimum, pictures - 1.0)


def tap_weights(points: Points, along: int) -> Tensor:
    """(128, steps, taps), differentiated for the grid along that axis unless it is -1.

    If each point is followed by a velocity, this gives their rate of change instead.
    """
    dims, steps = len(points.axes), points.grid.shape[1]
    if points.grid.shape[2] == dims:
        return _outer(_axis_weights(points, along, -1))
    rates = []
    for moving in range(dims):
        velocity = sbuf_tile((PARTITIONS, steps, 1), nl.float32)
        nisa.tensor_copy(dst=velocity, src=points.grid[:, :, 2 * dims - 1 - moving])
        rates.append(_outer(_axis_weights(points, along, moving) + [velocity]))
    for rate in rates[1:]:
        apply_in_place(rates[0], nl.add, rate)
    return rates[0]


def corner_counts(points: Points) -> Tensor:
    """(128, steps, taps): how many of the point's corners each tap is."""
    factors = []
    for corners in points.axes:
        factors.append(_onto_taps(corners, filled_tile(corners.taps.shape, nl.float32, 1)))
    return _outer(factors)


def _axis_weights(points: Points, along: int, then_along: int) -> list[Tensor]:
    """The taps' weights along each axis, differentiated along those two unless they are -1."""
    factors = []
    for axis in range(len(points.axes)):
        order = (1 if axis == along else 0) + (1 if axis == then_along else 0)
        factors.append(_onto_taps(points.axes[axis], _corner_weights(points.axes[axis], order)))
    return factors


def _corner_weights(corners: Corners, order: int) -> Tensor:
    """By Horner's rule, for the derivative of that order."""
    polynomials, steps = WEIGHTS[corners.mode], corners.fraction.shape[1]
    count = len(polynomials)
    weights = sbuf_tile((PARTITIONS, steps, count), nl.float32)
    zeros = filled_tile((PARTITIONS, steps), nl.float32, 0)
    for corner in range(count):
        weight, constant = zeros, 0.0
        for term in range(max(count - order, 0)):
            constant, power = polynomials[corner][term], count - 1 - term
            for lowered in range(order):
                constant *= power - lowered
            if power > order:
                weight = with_both(weight, nl.add, constant, nl.multiply, corners.fraction)
        for _ in range(order):
            weight = with_both(weight, nl.add, constant, nl.multiply, corners.speed)
            constant = 0.0
        nisa.tensor_scalar(dst=weights[:, :, corner], data=weight, op0=nl.add, operand0=constant)
    return weights.reshape((PARTITIONS, steps * count))


def _onto_taps(corners: Corners, weights: Tensor) -> Tensor:
    """(128, steps, size). As in PyTorch, a NaN weight counts even where its corner is outside."""
    steps = corners.fraction.shape[1]
    sums = sbuf_tile((PARTITIONS, steps, corners.size), nl.float32)
    for tap in range(corners.size):
        matching = with_both(corners.taps, nl.equal, float(tap), nl.multiply, weights)
        by_point = matching.reshape((PARTITIONS, steps, weights.shape[1] // steps))
        nisa.tensor_reduce(dst=sums[:, :, tap], op=nl.add, data=by_point, axis=2)
    return sums


def _outer(factors: list[Tensor]) -> Tensor:
    """Each point's outer product, from tiles of (128, steps, any length)."""
    result = factors[0]
    for factor in factors[1:]:
        _, steps, height = result.shape
        width = factor.shape[2]
        down = [[steps * height, PARTITIONS], [height, steps], [1, height], [0, width]]
        across = [[steps * width, PARTITIONS], [width, steps], [0, height], [1, width]]
        first, second = result.ap(pattern=down), factor.ap(pattern=across)
        result = sbuf_tile((PARTITIONS, steps, height * width), nl.float32)
        nisa.tensor_tensor(dst=result, data1=first, data2=second, op=nl.multiply)
    return result
