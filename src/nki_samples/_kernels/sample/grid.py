"""`grid_sample` and its gradients, on pictures whose channels come last. A lane is one point.

- `input` is (pictures, pixels, channels), and `lengths` are those of a picture's axes.
- `grid` is (pictures, points, axes), and `grad` (pictures, points, channels).
- `options` is the mode, the padding and whether corners are aligned.
"""

from nki_samples._kernels.chip import PARTITIONS, core_index
from nki_samples._kernels.cores import store_nothing
from nki_samples._kernels.rules import ceil_div, product
from nki_samples._kernels.sample.corners import (
    corner_counts,
    locate_points,
    tap_weights,
    window_box,
)
from nki_samples._kernels.sample.weighted import (
    CHANNELS,
    TERMS,
    TapWindows,
    clear_inactive,
    for_each_channel,
    for_each_tap,
    longest_strip,
    tap_dots,
    weigh_taps,
)
from nki_samples._kernels.shorthands import (
    apply_in_place,
    counting,
    filled_tile,
    ones_where,
    sbuf_tile,
    with_tile,
)
from nki_samples._kernels.strips import (
    Section,
    Strips,
    load_strips,
    own_strips,
    sections,
    store_strips,
)
from nki_samples._runtime.nki import Tensor, nisa, nki, nl

WINDOW_SUMS = 4096  # in a partition of one tile


@nki.jit
def sample(input: Tensor, grid: Tensor, lengths: tuple, options: tuple) -> Tensor:
    """(lanes, channels)."""
    table, box = _stacked(input), window_box(lengths, options[0])
    shape = (grid.shape[0] * grid.shape[1], table.shape[1])
    result = nl.ndarray(shape, dtype=input.dtype, buffer=nl.shared_hbm)
    for strips in own_strips(result, longest_strip(product(box))):
        points = locate_points(grid, strips, lengths, options, False)
        windows = TapWindows(table, points.starts, 1, box, lengths)
        weigh_taps(result, strips, windows, tap_weights(points, -1), "add")
    return result


@nki.jit
def differentiate(
    input: Tensor, grid: Tensor, grad: Tensor, lengths: tuple, options: tuple, dtype: str
) -> Tensor:
    """(lanes, axes): the gradient for the grid."""
    table, box, dims = _stacked(input), window_box(lengths, options[0]), len(lengths)
    result = nl.ndarray((grid.shape[0] * grid.shape[1], dims), dtype=dtype, buffer=nl.shared_hbm)
    for strips in own_strips(result, longest_strip(product(box))):
        points = locate_points(grid, strips, lengths, options, True)
        dots = tap_dots(strips, TapWindows(table, points.starts, 1, box, lengths), _stacked(grad))
        sums = sbuf_tile((PARTITIONS, strips.steps, dims), dtype)
        for axis in range(dims):  # The chain rule: the weights' gradients times their slopes.
            slopes = tap_weights(points, axis)
            terms = with_tile(slopes, nl.multiply, dots, nl.float32)
            _clear_where_zero(terms, slopes)
            nisa.tensor_reduce(dst=sums[:, :, dims - 1 - axis], op=nl.add, data=terms, axis=2)
        store_strips(result, strips, sums)
    return result


@nki.jit
def tap_gradients(
    grid: Tensor, grad: Tensor, lengths: tuple, options: tuple, shifts: tuple
) -> tuple:
    """The rows and the float32 values of the scatter that sums the gradient for the input.

    A point's values are its gradient times the weight of each tap. They are dealt evenly to one
    row for each of `shifts`, which count from the first pixel of its window.
    """
    grads, taps = _stacked(grad), product(window_box(lengths, options[0]))
    lanes, channels = grads.shape
    rows = nl.ndarray((lanes * len(shifts),), dtype=nl.int32, buffer=nl.shared_hbm)
    shape = (lanes * len(shifts), taps * channels // len(shifts))
    values = nl.ndarray(shape, dtype=nl.float32, buffer=nl.shared_hbm)
    by_lane, by_tap = rows.reshape((lanes, len(shifts))), values.reshape((lanes * taps, channels))
    if core_index() >= lanes:
        store_nothing(values)
    for strips in own_strips(by_lane, longest_strip(taps)):
        points = locate_points(grid, strips, lengths, options, True)
        shifted = sbuf_tile((PARTITIONS, strips.steps, len(shifts)), nl.int32)
        for number in range(len(shifts)):  # Left to choose, the compiler does not round this sum.
            shift = counting(points.starts.shape, shifts[number])
            place = shifted[:, :, number]
            nisa.tensor_tensor(dst=place, data1=points.starts, data2=shift, op=nl.add)
        store_strips(by_lane, strips, shifted)

        # The weights of a NaN coordinate are all NaN, even those of taps that are no corner.
        weights = tap_weights(points, -1)
        _clear_where_zero(weights, corner_counts(points))
        masks = ones_where(weights, nl.not_equal, 0)
        tap_strips = Strips(strips.first * taps, strips.count * taps, strips.steps * taps)
        for section in sections(strips, max(1, 2 * TERMS // (taps * channels)), channels, CHANNELS):
            first, count = section.step * taps, section.steps * taps
            own = load_strips(grads, strips, section)
            repeated = for_each_tap(own, 0, section.steps, taps, section.width)
            factors = for_each_channel(weights, first, count, section.width)
            terms = with_tile(factors, nl.multiply, repeated, nl.float32)
            clear_inactive(terms, masks, section.step)
            of_taps = Section(first, count, section.left, section.width)
            store_strips(by_tap, tap_strips, terms, of_taps)
    return rows, values


@nki.jit
def sum_taps(windows: Tensor, pixels: int, offsets: tuple, width: int, dtype: str) -> Tensor:
    """(pixels, channels), from the sums of the whole windows that start at each pixel.

    `offsets` are the taps', and `width` is a window's. `windows` has zeros for `offsets[-1]` rows
    before those pixels, and for `WINDOW_SUMS` elements after them.
    """
    taps, pitch = len(offsets), windows.shape[1]
    result = nl.ndarray((pixels, pitch // taps), dtype=dtype, buffer=nl.shared_hbm)
    for strips in own_strips(result, WINDOW_SUMS // pitch):
        steps, longer = strips.steps, strips.steps + width - 1
        total = filled_tile((PARTITIONS, steps, pitch // taps), nl.float32, 0)
        for last in range(width - 1, taps, width):  # One load serves a line of taps, up to this.
            first = strips.first + offsets[-1] - offsets[last]
            whole = Strips(first, ceil_div(strips.count, steps) * steps, steps)
            sums = load_strips(windows, whole, Section(0, longer, 0, pitch))
            by_tap = sums.reshape((PARTITIONS, longer, taps, pitch // taps))
            for back in range(width):
                apply_in_place(total, nl.add, by_tap[:, back : back + steps, last - back, :])
        store_strips(result, strips, total)
    return result


def _clear_where_zero(tile: Tensor, factors: Tensor) -> None:
    apply_in_place(tile.view(nl.int32), nl.bitwise_and, ones_where(factors, nl.not_equal, 0))


def _stacked(pictures: Tensor) -> Tensor:
    return pictures.reshape((pictures.shape[0] * pictures.shape[1], pictures.shape[2]))
