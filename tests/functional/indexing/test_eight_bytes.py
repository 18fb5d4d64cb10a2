"""Gathers and `"set"` move elements of eight bytes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from nki_samples import functional
from tests.support import as_numpy, random_array

INDICES = np.array([3, -1, 0, 3, 9])


@pytest.mark.parametrize("kind", [np.array, torch.tensor, jnp.array])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64", "complex64"])
@pytest.mark.parametrize(("shape", "dim"), [((5,), 0), ((5, 3), 0), ((2, 5), 1), ((5, 0), 0)])
def test_every_bit_is_kept(kind, dtype, shape, dim):
    table = random_array(shape, "int64").view(dtype)
    picked = np.take(table, INDICES.clip(0, 4), dim)
    np.moveaxis(picked, dim, 0)[[1, 4]] = 7
    values = random_array(picked.shape, "int64", 1).view(dtype)
    expected = table.copy()
    np.moveaxis(expected, dim, 0)[[0, 3]] = np.moveaxis(values, dim, 0)[[2, 3]]
    with jax.enable_x64():
        found = [functional.gather(kind(table), INDICES, 7, dim=dim)]
        for scatter in [functional.scatter] + [functional.scatter_] * (kind != jnp.array):
            found.append(scatter(kind(table), INDICES, kind(values), "set", dim=dim))
    for actual, wanted in zip(map(as_numpy, found), (picked, expected, expected), strict=False):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        assert actual.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("kind", [np.array, torch.tensor, jnp.array])
def test_each_part_of_a_complex_number_is_kept(kind):
    table = np.float32([1, np.inf, -0.0, 1, 1e-45, np.nan]).view("complex64")
    picked = functional.gather(kind(table), [0, 1, 2])
    written = functional.scatter(kind(np.zeros_like(table)), [0, 1, 2], kind(table), "set")
    assert as_numpy(picked).tobytes() == as_numpy(written).tobytes() == table.tobytes()


def test_numbers_stay_exact():
    table, large = torch.arange(3), 2**62 + 1
    assert functional.gather(table, [1, 5], large).tolist() == [1, large]
    assert functional.scatter(table, [1], large, "set").tolist() == [0, large, 2]
    assert functional.index_select(table + large, 0, [2]).tolist() == [large + 2]


def test_a_table_may_be_its_own_indices():
    table = np.arange(300, dtype=np.int32)[::-1].copy()
    assert (
        functional.scatter_(table, table, np.arange(300, dtype=np.int32) + 1000, "set")[0] == 1299
    )


def test_a_derivative_is_refused_and_not_dropped():
    def pick(table):
        return functional.gather(table, [0]).sum()

    table = torch.ones(2, dtype=torch.float64)
    for derivative in (torch.func.grad(pick), torch.func.jacfwd(pick)):
        with pytest.raises(TypeError, match="for a gradient, got float64"):
            derivative(table)
    with jax.enable_x64(), pytest.raises(TypeError, match="for a gradient, got float64"):
        jax.grad(pick)(jnp.ones(2))


def test_sums_are_refused():
    with pytest.raises(TypeError, match="got float64; cast it"):
        functional.scatter(np.zeros(2), [0], 1.0)


@pytest.mark.slow
def test_a_compiled_update_reaches_the_table():
    def write(table, position, token):
        return functional.gather(functional.scatter_(table, position, token, "set"), position, -2)

    table, token = torch.zeros(4, dtype=torch.int64), torch.tensor([2**40, 1])
    compiled = torch.compile(write, fullgraph=True, backend="aot_eager")
    assert compiled(table, torch.tensor([2, 7]), token).tolist() == [2**40, -2]
    assert table.tolist() == [0, 0, 2**40, 0]
