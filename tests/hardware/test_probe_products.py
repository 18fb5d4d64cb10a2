"""What resizing and pooling assume of the Tensor engine, and of the casts around it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_samples._reference import relative_error
from nki_samples._runtime.nki import nisa, nki, nl
from tests.hardware.probing import load, tile
from tests.support import random_array

pytestmark = pytest.mark.frameworks("numpy")


@nki.jit
def two_products(data, band):
    """The even columns of `data` times `band`, plus the odd ones times the end of it."""
    result = nl.ndarray((128, 256), dtype=nl.float32, buffer=nl.shared_hbm)
    x, weights, out = load(data), load(band), tile((128, 256), nl.float32)
    sums = nl.ndarray((128, 2, 512), dtype=nl.float32, buffer=nl.psum)
    whole, end = sums[:, 1, :256], sums[:, 1, 200:256]
    nisa.nc_matmul(dst=whole, stationary=x[:, 0:256:2], moving=weights, accumulate=False)
    nisa.nc_matmul(dst=end, stationary=x[:, 1:256:2], moving=weights[:, 200:], accumulate=True)
    nisa.activation(dst=out, op=nl.copy, data=whole)
    nisa.dma_copy(dst=result, src=out)
    return result


def exact_products(data, band):
    data, band = data.astype(float), band.astype(float)
    return data[:, ::2].T @ band + data[:, 1::2].T @ (band * (np.arange(256) >= 200))


def test_float32_products(probe):
    """One tap an output, so that no rounding averages out. 18 bits leave room for two products."""
    data = np.random.default_rng(0).uniform(1, 2, (128, 256)).astype(np.float32)
    band = np.tile(np.eye(128, dtype=np.float32), 2) * data[::-1]
    assert relative_error(probe("two_products", data, band), exact_products(data, band)) < 2**-18


@pytest.mark.parametrize(("dtype", "weights"), [("bfloat16", "float16"), ("float16", "bfloat16")])
def test_mixed_products(probe, dtype, weights):
    data, band = random_array((128, 256), dtype), random_array((128, 256), weights, seed=1)
    data[0, 0], data[1, 2] = np.inf, np.nan
    result = probe("two_products", data, band)
    assert not np.isfinite(result[:2]).any()
    assert relative_error(result[2:], exact_products(data, band)[2:]) < 2**-18


@nki.jit
def bytes_and_back(x, band, scalar):
    """Each level times each weight. trn1 leaves the cast on the way in to the DMA."""
    result = nl.ndarray((128, band.shape[1]), dtype=nl.uint8, buffer=nl.shared_hbm)
    levels, out = tile(x.shape, nl.float16), tile(result.shape, nl.uint8)
    if scalar or nisa.get_nc_version() < nisa.nc_version.gen3:
        nisa.dma_copy(dst=levels, src=x)
    else:
        nisa.tensor_copy(dst=levels, src=load(x), engine=nisa.engine.gpsimd)
    sums = nl.ndarray(result.shape, dtype=nl.float32, buffer=nl.psum)
    nisa.nc_matmul(dst=sums, stationary=levels, moving=load(band), accumulate=False)
    if scalar:
        nisa.activation(dst=out, op=nl.copy, data=sums)
    else:
        nisa.tensor_copy(dst=out, src=sums, engine=nisa.engine.vector)
    nisa.dma_copy(dst=result, src=out)
    return result


@pytest.mark.parametrize("scalar", [False, True])
def test_rounding_to_bytes(probe, scalar):
    levels = np.arange(1, 256, 2, dtype=np.uint8)[None]  # odd, so that no product is a tie
    weights = np.float16([[1, 0.25, 0.75, 1.25, -0.25, 3]])
    expected = np.rint(levels.T * weights.astype(float)).clip(0, 255)
    assert_array_equal(probe("bytes_and_back", levels, weights, scalar), expected)
