"""Arithmetic on each element of columns, of shape (length, 1)."""

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.scatter.combine import from_digits
from nki_samples._kernels.shorthands import (
    fill_where,
    filled_tile,
    multiply_add,
    with_scalar,
    with_tile,
)
from nki_samples._kernels.strips import load_strips, own_strips, store_strips
from nki_samples._runtime.nki import Tensor, nki, nl

ELEMENTS = 2048  # in a partition of one tile


@nki.jit
def scale(values: Tensor, factor: float, dtype: str) -> Tensor:
    """`values * factor` in `dtype`. An int32 product wraps."""
    result = nl.ndarray(values.shape, dtype=dtype, buffer=nl.shared_hbm)
    for strips in own_strips(result, ELEMENTS):
        tile = load_strips(values, strips)
        if values.dtype == nl.int32:
            store_strips(result, strips, _multiply_wrapping(tile, int(factor)))
        else:
            store_strips(result, strips, with_scalar(tile, nl.multiply, factor, dtype))
    return result


@nki.jit
def equal(left: Tensor, right: Tensor, dtype: str) -> Tensor:
    """1 where the elements are equal, and 0 elsewhere."""
    result = nl.ndarray(left.shape, dtype=dtype, buffer=nl.shared_hbm)
    for strips in own_strips(result, ELEMENTS):
        ties = with_tile(load_strips(left, strips), nl.equal, load_strips(right, strips), dtype)
        store_strips(result, strips, ties)
    return result


@nki.jit
def weigh(values: Tensor, weights: Tensor, dtype: str) -> Tensor:
    """`values * weights` in `dtype`, and 0 where a weight is 0, whatever the value."""
    result = nl.ndarray(values.shape, dtype=dtype, buffer=nl.shared_hbm)
    for strips in own_strips(result, ELEMENTS):
        factors = load_strips(weights, strips)
        products = with_tile(load_strips(values, strips), nl.multiply, factors, dtype)
        fill_where(products, 0, with_scalar(factors, nl.equal, 0.0, nl.uint8))
        store_strips(result, strips, products)
    return result


def _multiply_wrapping(tile: Tensor, factor: int) -> Tensor:
    """Long multiplication, whose digits are bytes."""
    shape = (PARTITIONS, tile.shape[1], 4)
    own = tile.reshape((PARTITIONS, tile.shape[1], 1)).view(nl.uint8)
    digits = filled_tile(shape, nl.int32, 0)
    for place in range(4):
        sums = digits[:, :, place:]
        multiply_add(sums, own[:, :, 0 : 4 - place], float((factor >> 8 * place) & 255), sums)
    return from_digits(digits)
