"""What CrossHair proves of the functions that choose the named kernels' tiles.

Together: the tiles cover the output once, and fit on chip. A loop of any length is proved by
induction, by running the function's own loop for trips that are themselves arbitrary.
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


class OneTrip(list):
    """A list of pending work that seems empty once it has been popped."""

    popped = False

    def pop(self):
        self.popped = True
        return super().pop()

    def __len__(self):
        return 0 if self.popped else 1


def any_length_takes_a_trip(length: int, size: int, overlap: int) -> bool:
    """
    pre: length >= 1 and 0 <= overlap <= 1 and size > overlap
    post: _
    """
    return interpolate.window_count(length, size, overlap) >= 1


def there_are_just_enough_windows(length: int, size: int, overlap: int) -> bool:
    """
    pre: 0 <= overlap <= 1 and length > overlap and size > overlap
    post: _
    """
    trips, step = interpolate.window_count(length, size, overlap), size - overlap
    return (trips - 1) * step < length - overlap <= trips * step


def an_even_step_needs_as_many_windows(steps: int, most: int, count: int) -> bool:
    """
    pre: most >= 1 and count >= 1 and (count - 1) * most < steps <= count * most
    post: _
    """
    step = spans.ceil_div(steps, count)
    return 1 <= step <= most and steps <= count * step


def windows_on(trips: tuple, count: int, step: int, span: Span) -> list[Span]:
    """Those of `count` windows, `step` apart. The claims above say what these two can be."""
    given = {"window_count": lambda *_: count, "ceil_div": lambda *_: step}
    with replacing(interpolate, range=lambda _: trips, **given):
        return [tile[0] for tile in interpolate.cut_into_windows([[span]], 0, 0)]


def the_first_and_last_windows_have_the_edges(
    start: int, steps: int, count: int, step: int
) -> bool:
    """
    pre: start >= 0 and count >= 1 and 0 <= steps <= count * step
    post: _
    """
    span = Span(start, start + steps + 1, overlap=1, first_edge=True, last_edge=True)
    first, last = windows_on((0, count - 1), count, step, span)
    return first.start == start and first.first_edge and last.stop == span.stop and last.last_edge


def windows_overlap_and_fit(steps: int, step: int, trip: int, overlap: int) -> bool:
    """
    pre: 0 <= overlap <= 1 and step >= 1 and trip >= 1 and trip * step < steps
    post: _
    """
    span = Span(0, steps + overlap, overlap=overlap, first_edge=True, last_edge=True)
    one, other = windows_on((trip - 1, trip), trip + 1, step, span)
    follows = one.start < other.start == one.stop - overlap and one.stop < other.stop
    fits = other.stop - other.start <= one.stop - one.start == step + overlap
    return follows and fits and not one.last_edge and not other.first_edge


def partitions_abut_and_fit(steps: int, overlap: int, far: bool) -> bool:
    """
    pre: steps >= 1 and 0 <= overlap <= 1
    post: _
    """
    span, large = Span(0, steps + overlap, overlap=overlap), Shaped((1 << 24 if far else 20,))
    laid = spans.across_partitions(span, 0, Shaped((1,)), large)
    abut = laid.start == 0 and laid.stop - overlap == laid.pitch >= 1
    return abut and 1 <= laid.partitions <= min(steps // laid.pitch, 64 if far else 128)


def spreading_leaves_the_rest_pending(steps: int, taken: int, first: bool, last: bool) -> bool:
    """Of an axis that overlaps, where the partitions take some steps, as the claim above has it.

    pre: 1 <= taken <= steps
    post: _
    """
    planes, rows = Span(0, 1), Span(0, steps + 1, overlap=1, first_edge=first, last_edge=last)
    laid = {0: Span(0, 1, 0), 1: Span(0, 2, taken, 1, 1)}
    pending = OneTrip([[planes, rows]])
    with replacing(spans, across_partitions=lambda _, axis, *__: laid[axis]):
        parts = spans.spread(pending, None, None)
    rest = [Span(0, 1, overlap=1, first_edge=True)] if first else []
    if taken < steps or last:
        rest.append(Span(taken, steps + 1, overlap=1, last_edge=last))
    return parts == [[planes, laid[1]]] and list(pending) == [[planes, span] for span in rest]


def two_cores_meet_at_their_seam(length: int, seam: int, overlap: int) -> bool:
    """
    pre: 0 <= overlap <= 1 and 0 < seam < length - overlap
    post: _
    """
    whole, halves = Span(0, length, overlap=overlap, first_edge=True, last_edge=True), []
    for core in (0, 1):
        with replacing(spans, core_count=lambda: 2, core_index=lambda core=core: core):
            halves += spans.my_half([whole], 0, seam)
    first = Span(0, seam + overlap, overlap=overlap, first_edge=True)
    return halves == [first, Span(seam, length, overlap=overlap, last_edge=True)]


def pooling_cores_share_no_word(planes: int, rows: int, width: int) -> bool:
    """Of 2-byte elements. Only the width's remainder by 4 matters.

    pre: planes >= 1 and rows >= 1 and 1 <= width <= 4
    post: _
    """
    shape = (planes, rows, (1, 2, 3, 4)[width - 1])
    axis, seam = avgpool.seam_between_cores(Shaped(shape))
    if not 0 < seam < shape[axis]:
        return planes <= 2  # Then both cores take all.
    # Cores also meet where one run through the axis ends and the next begins.
    odd_stride = all(length % 2 == 1 for length in shape[axis + 1 :])
    one_run = all(length == 1 for length in shape[:axis])
    return not odd_stride or (seam % 2 == 0 and (one_run or shape[axis] % 2 == 0))


def volumes_are_whole_or_stacked_beside_their_edges(volumes: int, depth: int) -> bool:
    """
    pre: volumes >= 1 and depth >= 1
    post: _
    """
    uncut = {"spread": lambda parts, *_: parts, "cut_to_fit": lambda part, _, size: [(part, size)]}
    with replacing(spans, core_count=lambda: 1), replacing(interpolate, **uncut):
        shapes = Shaped((volumes, 2 * depth, 128, 128)), Shaped((volumes, depth, 64, 64))
        parts = interpolate.choose_tiles(*shapes, None)
    found = [(part[0], part[1], size) for part, size in parts]
    faces, first = Span(0, depth, overlap=1, first_edge=True, last_edge=True), volumes // 128 * 128
    return found == [(Span(0, volumes), faces, None)] or found == [
        (Span(first, first + 1), Span(0, (volumes - first) * depth, overlap=1), 2),
        (Span(first, volumes), Span(0, 1, overlap=1, first_edge=True), None),
        (Span(first, volumes), Span(depth - 1, depth, overlap=1, last_edge=True), None),
        *([(Span(0, first), faces, None)] if first else []),
    ]


def a_doubled_tile_fits_half_of_psum(planes: int, faces: int, rows: int, columns: int) -> bool:
    """With no faces it is a picture's. A volume's, at all stages, take that 21 times in SBUF.

    pre: planes >= 1 and faces >= 0 and rows >= 1 and columns >= 1
    post: _
    """
    lengths = [planes, faces, rows, columns] if faces else [planes, rows, columns]

    def any_window(tiles, axis, size):
        return [spans.narrow(tiles[0], axis, 0, min(lengths[axis], size))]

    part = [Span(0, length, first_edge=True, last_edge=True) for length in lengths]
    with replacing(interpolate, cut_into_windows=any_window, core_count=lambda: 1):
        (tile,) = interpolate.cut_to_fit(part, Shaped((1 << 30,)), None)
    room = interpolate.TILE_SOURCES
    for span in reversed(tile[1:]):
        room //= span.stop
    half = 4 * interpolate.TILE_SOURCES
    return tile[0].stop <= room and 2 * half <= PSUM_BYTES and 21 * half <= SBUF_BYTES["trn1"]


def a_pooled_tile_fits_its_room(planes: int, rows: int, columns: int, room: int) -> bool:
    """Each axis gets the room that those after it leave. An even step stays within that.

    pre: 1 <= columns <= room and 1 <= rows <= room // columns and planes >= 1
    post: _
    """
    rooms = []

    def one_trip(length, step):
        rooms.append(step)
        return 1 if len(rooms) % 2 else length

    with replacing(avgpool, ceil_div=one_trip, range=lambda *_: [0]):
        avgpool.cut_into_tiles([Span(0, planes), Span(0, rows), Span(0, columns)], room)
    return rooms[::2] == [room, room // columns, room // columns // rows] and rooms[4] >= 1


def the_room_for_pools_fits_sbuf(outputs: int, width: int, pool_size: int) -> bool:
    """A load at most doubles with its leftover columns, and three more tiles are no larger.

    A pool that is larger than a tile goes alone, and in pieces of at most that size.

    pre: outputs >= 1 and width >= 1 and pool_size >= 1
    post: _
    """
    with replacing(avgpool, core_count=lambda: 1):
        count, sources = avgpool.most_pools(outputs, width, pool_size), avgpool.TILE_SOURCES
    fits = count == 1 or count <= sources // (pool_size * pool_size)
    return count >= 1 and fits and 5 * sources * 4 <= SBUF_BYTES["trn1"]
