"""Find the lanes that name the same row, and add up their values with a matmul.

The *links* from one step to another are the matrix whose [k, m] is 1 when lane m of the second has
the index of lane k of the first, and does not come before it. The last such lane gets their sum.

Values go into the matmuls as *terms*, which are finite 16-bit floats: a zero weight would spread
NaN to every lane, and a float32 matmul is not known to keep every bit. The terms of floats are
marks of what is not finite, and then their bits in slices. Those of integers are their bytes.
"""

from nki_samples._kernels.chip import PARTITIONS, is_float, itemsize
from nki_samples._kernels.intervals import Interval, intervals
from nki_samples._kernels.rules import ceil_div
from nki_samples._kernels.scatter.combine import from_digits
from nki_samples._kernels.shorthands import (
    BANK,
    PSUM_COLUMNS,
    apply_in_place,
    counting,
    multiply_add,
    ones_where,
    padded_tile,
    psum_tile,
    sbuf_tile,
    staged_tile,
    with_both,
    with_scalar,
    with_tile,
)
from nki_samples._kernels.strips import Strips, used_partitions
from nki_samples._runtime.nki import Tensor, nisa, nl

SIGN = 0x8000
LARGEST_FLOAT16, LARGEST_BFLOAT16 = 0x7BFF, 0x7F7F  # as bits. The latter also leads float32's.
LARGE = 2.0**100  # whose square overflows


def are_few(values: Tensor, cores: int) -> bool:
    """Whether to link all steps, which costs the square of their number times their width."""
    count, width = values.shape
    most_steps = 12 if width // cores <= 2048 // itemsize(values.dtype) else 4 * cores
    return ceil_div(count, PARTITIONS) <= most_steps


def link(rows: Tensor, indices: Tensor, strips: Strips, gaps: int = 1) -> tuple[list, Tensor]:
    """The links to the steps 0, 1, ... `gaps - 1` later, and `rows` with -1 for each repeat.

    A *repeat* links to a later lane. The links over one gap are a tile of (strip, later strip,
    step). `rows` has the first 128 of the strips, and is compared with them all.
    """
    steps, reach = strips.steps, max(PARTITIONS, ceil_div(strips.count, strips.steps))
    others = _everywhere(indices, strips, reach).reshape((PARTITIONS, reach, steps))
    distances = counting((PARTITIONS, reach), 0, across=1, down=-1)
    not_before = with_scalar(distances, nl.greater_equal, 0.0, nl.bfloat16)
    in_order = not_before.ap(pattern=[[reach, PARTITIONS], [1, reach], [0, steps]])
    staged = psum_tile(rows.shape)  # An operand there makes the comparisons twice as fast.
    nisa.tensor_copy(dst=staged.view(nl.int32), src=rows, engine=nisa.engine.vector)
    apart = _differences(staged, others, 0)
    links = [with_both(apart, nl.equal, 0.0, nl.multiply, in_order, nl.bfloat16)]
    counts = _count_links(links[0])
    for gap in range(1, gaps):
        links.append(with_scalar(_differences(staged, others, gap), nl.equal, 0.0, nl.bfloat16))
        apply_in_place(counts[:, 0 : steps - gap], nl.add, _count_links(links[gap]))
    return links, with_tile(rows, nl.bitwise_or, ones_where(counts, nl.greater, 1), nl.int32)


def _differences(staged: Tensor, others: Tensor, gap: int) -> Tensor:
    """Zero for equal indices. Unlike a comparison, XOR does not round its operands to float32."""
    _, reach, steps = others.shape
    own = staged.ap(pattern=[[steps, PARTITIONS], [0, reach], [1, steps - gap]], dtype=nl.int32)
    room = staged_tile((PARTITIONS, reach * (steps - gap)), nl.float32)
    result = room.reshape(own.shape).view(nl.int32)
    nisa.tensor_tensor(dst=result, data1=others[:, :, gap:], data2=own, op=nl.bitwise_xor)
    return result


def _count_links(links: Tensor) -> Tensor:
    _, reach, steps = links.shape
    counts = sbuf_tile((PARTITIONS, steps), nl.bfloat16)
    by_step = links.ap(pattern=[[reach * steps, PARTITIONS], [1, steps], [steps, reach]])
    nisa.tensor_reduce(dst=counts, op=nl.add, data=by_step, axis=2)
    return counts


def _everywhere(indices: Tensor, strips: Strips, reach: int) -> Tensor:
    """The indices of those strips in every partition that has a lane, and -1 elsewhere."""
    others = padded_tile(reach * strips.steps, nl.int32, -1, strips.count < reach * strips.steps)
    height = min(used_partitions(strips), PARTITIONS)
    for lanes in intervals(0, strips.count, BANK):  # A long load would hold up other DMAs.
        pattern = [[0, height], [1, lanes.size]]
        source = indices.ap(pattern=pattern, offset=strips.first + lanes.start, dtype=nl.int32)
        nisa.dma_copy(dst=others[0:height, lanes.start : lanes.stop], src=source)
    return others


class LinkedSums(nl.NKIObject):
    """For each lane of some steps, the sum of the lanes that link to it. Overwrites `values`."""

    def __init__(self, links: list[Tensor], values: Tensor) -> None:
        self.links = links
        self.width = values.shape[1] // links[0].shape[2]
        self.of_floats = is_float(values.dtype)
        if self.of_floats:
            self.marks = _infinity_marks(values)
            self.slices = _finite_slices(values)
        else:
            self.slices = [with_scalar(values.view(nl.uint8), nl.add, 0.0, nl.bfloat16)]

    def total(self, step: int) -> Tensor:
        """In float32 or int32."""
        if not self.of_floats:  # Add the bytes apart, and then carry.
            digits = sbuf_tile((PARTITIONS, 4 * self.width), nl.int32)
            for columns in intervals(0, 4 * self.width, BANK):
                part, sums = digits[:, columns.start : columns.stop], self.sum_slices(step, columns)
                nisa.tensor_copy(dst=part, src=sums, engine=nisa.engine.vector)
            return from_digits(digits.reshape((PARTITIONS, self.width, 4)))
        result = sbuf_tile((PARTITIONS, self.width), nl.float32)
        for columns in intervals(0, self.width, BANK // 2):
            counts, sums = self.count_marks(step, columns), self.sum_slices(step, columns)
            # Any count overflows to the infinity of its side, and the two together give NaN.
            multiply_add(sums, counts[:, 0 : columns.size], LARGE, sums)
            part = result[:, columns.start : columns.stop]
            multiply_add(part, counts[:, columns.size :], -LARGE, sums)
        return result

    def count_marks(self, step: int, columns: Interval) -> Tensor:
        """For both sides, times `LARGE`."""
        size, counts = self.marks.shape[1] // 2, psum_tile((PARTITIONS, 2 * columns.size))
        both_sides = [[2 * size, PARTITIONS], [size, 2], [1, columns.size]]
        for gap in range(min(step + 1, len(self.links))):
            matrix, left = self.links[gap][:, :, step - gap], (step - gap) * self.width
            moving = self.marks.ap(pattern=both_sides, offset=left + columns.start)
            nisa.nc_matmul(dst=counts, stationary=matrix, moving=moving, accumulate=gap > 0)
        large = sbuf_tile(counts.shape, nl.bfloat16)
        nisa.activation(dst=large, op=nl.copy, data=counts, scale=LARGE)
        return large

    def sum_slices(self, step: int, columns: Interval) -> Tensor:
        width = self.width if self.of_floats else 4 * self.width
        sums, products = psum_tile((PARTITIONS, columns.size)), 0
        for gap in range(min(step + 1, len(self.links))):
            matrix, left = self.links[gap][:, :, step - gap], (step - gap) * width
            for tile in self.slices:
                dtype = nl.float16 if tile.dtype == nl.float16 else nl.bfloat16
                moving = _leading(tile, left + columns.start, columns.size, dtype)
                nisa.nc_matmul(dst=sums, stationary=matrix, moving=moving, accumulate=products > 0)
                products += 1
        return sums


def _infinity_marks(values: Tensor) -> Tensor:
    """1 for each infinity or NaN, and beside those 1 for each minus infinity or NaN."""
    size, coarse = values.shape[1], values
    if values.dtype == nl.float32:  # Vector is faster on 16 bits. Halved, nothing overflows.
        coarse = sbuf_tile(values.shape, nl.bfloat16)
        nisa.activation(dst=coarse, op=nl.copy, data=values, scale=0.5)
    signs = counting((PARTITIONS, 2), -1, across=2)
    opposites = with_scalar(signs, nl.multiply, LARGE, nl.float32, nl.multiply, LARGE)
    marks = sbuf_tile((PARTITIONS, 2 * size), nl.bfloat16)
    for side in range(2):  # Only those stop the opposite infinity from being the sum.
        part, other = marks[:, side * size : (side + 1) * size], opposites[:, side : side + 1]
        nisa.tensor_scalar(
            dst=part, data=coarse, op0=nl.add, operand0=other, op1=nl.not_equal, operand1=other
        )
    return marks


def _finite_slices(values: Tensor) -> list[Tensor]:
    """Tiles whose leading 16 bits add up to `values`, once those are made finite."""
    size = values.shape[1]
    # Clamp the bits. As int16 the positive floats are the largest, and as uint16 the negative.
    largest = LARGEST_FLOAT16 if values.dtype == nl.float16 else LARGEST_BFLOAT16
    for side in ((nl.int16, largest), (nl.uint16, SIGN + largest)):
        dtype, limit = side
        bits = _leading(values, 0, size, dtype)
        nisa.tensor_scalar(dst=bits, data=bits, op0=nl.minimum, operand0=float(limit))
    if values.dtype != nl.float32:
        return [values]
    distances = counting((PARTITIONS, PARTITIONS), 0, across=1, down=-1)
    identity = with_scalar(distances, nl.equal, 0.0, nl.bfloat16)
    rest = _beyond_leading(values, identity)
    return [values, rest, _beyond_leading(rest, identity)]


def _beyond_leading(values: Tensor, identity: Tensor) -> Tensor:
    """float32 values less their leading halves, just as a matmul sees those."""
    rest = sbuf_tile(values.shape, nl.float32)
    for columns in intervals(0, values.shape[1], PSUM_COLUMNS):
        heads = psum_tile((PARTITIONS, columns.size))
        for bank in intervals(0, columns.size, BANK):
            moving = _leading(values, columns.start + bank.start, bank.size, nl.bfloat16)
            dst = heads[:, bank.start : bank.stop]
            nisa.nc_matmul(dst=dst, stationary=identity, moving=moving, accumulate=False)
        part, whole = rest[:, columns.start : columns.stop], values[:, columns.start : columns.stop]
        nisa.tensor_tensor(dst=part, data1=whole, data2=heads, op=nl.subtract)
    return rest


def _leading(tile: Tensor, left: int, width: int, dtype: str) -> Tensor:
    """The 16 bits that hold the sign and exponent of those columns, as a 16-bit `dtype`."""
    step = itemsize(tile.dtype) // 2
    pattern = [[tile.shape[1] * step, PARTITIONS], [step, width]]
    return tile.ap(pattern=pattern, offset=left * step + step - 1, dtype=dtype)
