"""What CrossHair proves of the functions that choose the named kernels' tiles.

Together: the tiles cover the output once, and fit on chip. Most claims call the functions as they
are. The others replace a callee by what another claim says of it, or run a loop of any length for
trips that are themselves arbitrary.
"""

from contextlib import contextmanager
from typing import NamedTuple

from nki_samples._kernels import avgpool, interpolate, spans
from nki_samples._kernels.spans import Span
from nki_samples._operators.costs import SBUF_BYTES

PSUM_BYTES = 16_384


class Shaped(NamedTuple):
    shape: tuple
    dtype: str = "float16"


@contextmanager
def replacing(module, **names):
    before = dict(vars(module))
    vars(module).update(names)
    try:
        yield
    finally:
        vars(module).clear()
        vars(module).update(before)


def whole_axis(steps):
    return Span(0, steps, first_edge=True, last_edge=True)


def any_length_takes_a_trip(length: int, size: int) -> bool:
    """
    pre: length >= 1 and size >= 2
    post: _
    """
    return interpolate.window_count(length, size) >= 1


def there_are_just_enough_windows(length: int, size: int) -> bool:
    """
    pre: length >= 2 and size >= 2
    post: _
    """
    trips, most = interpolate.window_count(length, size), size - 1
    return (trips - 1) * most < length - 1 <= trips * most


def spans_on(some_trips, whole, trips):
    with replacing(spans, range=lambda _: some_trips):
        return [part[0] for part in spans.cut([[whole]], 0, trips)]


def a_cut_keeps_the_ends_and_their_edges(steps: int, trips: int) -> bool:
    """
    pre: steps >= 0 and trips >= 1
    post: _
    """
    first, last = spans_on((0, trips - 1), whole_axis(steps), trips)
    return (
        first.start == 0
        and first.first_edge
        and last.start + last.steps == steps
        and last.last_edge
    )


def just_enough_trips_give_no_span_too_long(steps: int, most: int, trips: int) -> bool:
    """The first is the longest.

    pre: most >= 1 and trips >= 1 and (trips - 1) * most < steps <= trips * most
    post: _
    """
    (first,) = spans_on((0,), whole_axis(steps), trips)
    return 1 <= first.steps <= most


def each_span_starts_where_the_last_ended(steps: int, trips: int, trip: int) -> bool:
    """By the claim above, steps are left for the last trip.

    pre: 1 <= trip < trips and steps >= 1 and (trips - 1) * spans.ceil_div(steps, trips) < steps
    post: _
    """
    one, other = spans_on((trip - 1, trip), whole_axis(steps), trips)
    follows = other.start == one.start + one.steps and 1 <= other.steps <= one.steps
    return follows and not one.last_edge and not other.first_edge


def every_copy_has_a_step_and_few_lie_far_apart(steps: int, far: bool) -> bool:
    """
    pre: steps >= 0
    post: _
    """
    most = spans.most_copies(steps, 1 << 24 if far else 20, "float16")
    return 1 <= most <= max(steps, 1) and most <= (64 if far else 128)


def any_choice_of_copies_fits_the_partitions(planes: int, pieces: int) -> bool:
    """Where the claim above allows the two axes that many.

    pre: 1 <= planes <= 128 and 1 <= pieces <= 128
    post: _
    """
    part, shape = [Span(0, 128), Span(0, 300), Span(0, 300)], Shaped((1, 1, 1))
    most = (planes, pieces, pieces)
    with replacing(spans, most_copies=lambda steps, *_: planes if steps == 128 else pieces):
        copies = spans.choose_copies(part, shape, shape, interpolate.MOST_DMAS)
    allowed = all(1 <= count <= limit for count, limit in zip(copies, most, strict=True))
    dmas = min(copies[0], max(copies[1:]))
    return allowed and spans.product(copies) <= 128 and dmas <= interpolate.MOST_DMAS


def spreading_covers_a_part_once(
    planes: int, steps: int, m: int, n: int, first: bool, last: bool
) -> bool:
    """Over `m` by `n` partitions. What that leaves is smaller, and takes its own trips.

    pre: 1 <= m <= planes and 2 <= n <= steps
    post: _
    """
    choices = [[m, n]]
    whole = [Span(0, planes), Span(0, steps, first_edge=first, last_edge=last)]
    with replacing(spans, choose_copies=lambda *_: choices.pop() if choices else [1, 1]):
        laid, *rest = spans.spread(whole, None, None, 1)
    each, pitch = planes // m, steps // n
    expected = []
    if m * each < planes:
        expected.append([Span(m * each, planes - m * each), Span(0, n * pitch)])
    if n * pitch < steps or last:
        expected.append([whole[0], Span(n * pitch, steps - n * pitch, last_edge=last)])
    if first:
        expected.append([whole[0], Span(0, 0, first_edge=True)])
    across = Span(0, each, m, each) if m > 1 else whole[0]
    return laid == [across, Span(0, pitch, n, pitch)] and rest == expected


def doubling_cores_share_no_row(planes: int, faces: int, rows: int) -> bool:
    """A row of outputs is whole words. With no faces the input is pictures.

    pre: planes >= 1 and faces >= 0 and rows >= 1
    post: _
    """
    lengths = (faces, rows, 7) if faces else (rows, 7)
    whole, halves = [Span(0, planes), *(whole_axis(length - 1) for length in lengths)], []
    uncut = {"spread": lambda part, *_: [part], "cut_into_windows": lambda part, *_: [part]}
    for core in (0, 1):
        cores = {"core_count": lambda: 2, "core_index": lambda core=core: core}
        with replacing(interpolate, product=lambda _: 1, **cores, **uncut):
            halves += interpolate.choose_tiles(None, Shaped((planes, *lengths)), None)
    if halves == [whole, whole]:
        return planes == 1 and faces <= 2 and rows <= 2
    return any(
        whole[axis].steps >= 2 and halves == spans.cut([whole], axis, 2)
        for axis in range(len(whole) - 1)
    )


def a_doubled_tile_fits(planes: int, faces: int, rows: int, columns: int, room: int) -> bool:
    """In half of PSUM, and 21 times in SBUF, for its stages. With no faces it is a picture's.

    pre: planes >= 1 and faces >= 0 and rows >= 1 and columns >= 1
    pre: 1 <= room <= interpolate.TILE_SOURCES
    post: _
    """
    lengths = (faces, rows, columns) if faces else (rows, columns)
    part = [Span(0, planes), *(whole_axis(length - 1) for length in lengths)]

    def longest(parts, axis, most):
        span = Span(0, min(part[axis].steps, most), first_edge=True, last_edge=True)
        return [[*parts[0][:axis], span, *parts[0][axis + 1 :]]]

    counts = {"window_count": lambda _, size: size - 1, "ceil_div": lambda _, most: most}
    with replacing(interpolate, cut=longest, **counts):
        (tile,) = interpolate.cut_into_windows(part, room, None)
    left = interpolate.TILE_SOURCES
    for window in reversed(tile[1:]):
        left //= window.steps + 1
    half = 4 * interpolate.TILE_SOURCES
    return 1 <= tile[0].steps <= left and 2 * half <= PSUM_BYTES and 21 * half <= SBUF_BYTES["trn1"]


def pooling_cores_share_no_word(planes: int, rows: int, odd: bool, axis: int) -> bool:
    """Of 2-byte elements. Only the width's remainder by 2 matters, except along the width.

    pre: planes >= 1 and rows >= 1 and 0 <= axis <= 2
    post: _
    """
    shape = (planes, rows, 7 if odd else 6)
    seam = avgpool.find_seam(Shaped(shape), axis)
    if seam == 0:
        return True
    # Cores also meet where one run through the axis ends and the next begins.
    odd_stride = all(length % 2 == 1 for length in shape[axis + 1 :])
    one_run = all(length == 1 for length in shape[:axis])
    aligned = not odd_stride or (seam % 2 == 0 and (one_run or shape[axis] % 2 == 0))
    return 0 < seam < shape[axis] and aligned


def a_piece_of_a_pooled_tile_fits(
    planes: int, rows: int, columns: int, side: int, room: int
) -> bool:
    """Either whole pools fit the room, or the tile is one row of pools and a row of each does.

    pre: planes >= 1 and rows >= 1 and columns >= 1 and side >= 1
    pre: avgpool.MOST_TERMS <= room <= avgpool.MOST_SOURCES
    post: _
    """
    part = [Span(0, planes), Span(0, rows), Span(0, columns)]

    def longest(parts, axis, most):
        return [[*parts[0][:axis], Span(0, min(part[axis].steps, most)), *parts[0][axis + 1 :]]]

    with replacing(avgpool, cut=longest, ceil_div=lambda _, most: most):
        (tile,) = avgpool.cut_into_tiles(part, room, side)
    planes, rows, columns = (span.steps for span in tile)
    if planes > 1 or rows > 1:
        return planes <= room // columns // rows // (side * side)
    return columns == 1 or (side <= avgpool.MOST_TERMS and columns * side <= room)
