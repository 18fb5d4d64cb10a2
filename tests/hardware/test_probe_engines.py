"""Probes of the compute engines' arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_samples._runtime.nki import nisa, nki, nl
from tests.hardware.probing import load, tile
from tests.support import assert_close, random_array

pytestmark = pytest.mark.frameworks("numpy")


@nki.jit
def taps_in_psum(x, weights):
    result = nl.ndarray(x.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    data, columns, total = load(x), load(weights), tile(x.shape, nl.float32)
    stem = nl.ndarray(x.shape, dtype=nl.float32, buffer=nl.psum)
    nisa.activation(dst=stem, op=nl.copy, data=data, scale=columns[:, 0:1])
    for dst in (stem, total):
        nisa.scalar_tensor_tensor(
            dst=dst, data=data, op0=nl.multiply, operand0=columns[:, 1:2], op1=nl.add, operand1=stem
        )
    nisa.dma_copy(dst=result, src=total)
    return result


def test_taps_in_psum(probe):
    x, weights = random_array((5, 1024), "bfloat16"), np.abs(random_array((5, 2), seed=1))
    x[0, :3] = np.nan, np.inf, -np.inf
    expected = x.astype(np.float64) * (weights[:, :1] + 2 * weights[:, 1:])
    assert_close(probe("taps_in_psum", x, weights), expected)


@nki.jit
def non_finite_results(x):
    result = nl.ndarray((1, 16), dtype=nl.bfloat16, buffer=nl.shared_hbm)
    data, out, infinity = load(x), tile((1, 16), nl.bfloat16), tile((1, 1), nl.float32)
    nisa.activation(dst=out[:, 0:4], op=nl.copy, data=data, scale=0.5)
    nisa.activation(dst=out[:, 4:8], op=nl.copy, data=data, scale=2.0**100)
    nisa.activation(dst=out[:, 8:12], op=nl.sigmoid, data=data)
    nisa.tensor_scalar(dst=out[:, 8:12], data=out[:, 8:12], op0=nl.multiply, operand0=0.0)
    nisa.tensor_scalar(dst=infinity, data=data[:, 1:2], op0=nl.multiply, operand0=2.0**100)
    nisa.tensor_scalar(
        dst=out[:, 12:16],
        data=out[:, 0:4],
        op0=nl.add,
        operand0=infinity,
        op1=nl.not_equal,
        operand1=infinity,
    )
    nisa.dma_copy(dst=result, src=out)
    return result


@nki.jit
def extremes(x, y, largest):
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    data, choose = load(x), nl.maximum if largest else nl.minimum
    nisa.tensor_tensor(dst=data, data1=data, data2=load(y), op=choose, engine=nisa.engine.vector)
    nisa.dma_copy(dst=result, src=data)
    return result


def test_special_values(probe):
    inf, nan = np.inf, np.nan
    result = probe("non_finite_results", np.float32([[0, 2.0**100, -inf, nan]]))
    expected = [[0, 2.0**99, -inf, nan], [0, inf, -inf, nan], [0, 0, 0, nan], [0, 0, 1, 1]]
    assert_array_equal(result.astype(np.float32).reshape(4, 4), expected)

    # Neighbours in every bit pattern but NaN's, subnormals among them.
    x = random_array((16, 512), "float32") * np.float32(np.logspace(-44, 37, 512))
    y = np.nextafter(x, random_array((16, 512), seed=1) * np.inf)
    for choose in (np.maximum, np.minimum):
        assert_array_equal(probe("extremes", x, y, choose is np.maximum), choose(x, y))
