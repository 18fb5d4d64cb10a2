"""Probes of how max pooling keeps NaNs and subnormals."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_samples._kernels.max_pool.gradient import quotient
from nki_samples._kernels.max_pool.indices import select
from nki_samples._runtime.nki import nisa, nki, nl
from tests.hardware.probing import load, tile
from tests.support import FLOATS

pytestmark = pytest.mark.frameworks("numpy")

SPECIAL = [np.nan, -np.inf, -6e4, 0.0, 1e-39, np.inf]


def all_pairs(dtype):
    return np.array([[[x, y] for x in SPECIAL for y in SPECIAL]]).astype(dtype)


@nki.jit
def marks_of(values):
    result = nl.ndarray(values.shape, dtype=nl.bfloat16, buffer=nl.shared_hbm)
    marks, zeros = tile(values.shape, nl.bfloat16), tile(values.shape, nl.bfloat16)
    nisa.activation(dst=marks, op=nl.sigmoid, data=load(values))
    nisa.activation(dst=zeros, op=nl.copy, data=marks, scale=0.0)
    nisa.dma_copy(dst=result, src=zeros)
    return result


@pytest.mark.parametrize("dtype", FLOATS)
def test_marks_of_nans(probe, dtype):
    values = all_pairs(dtype).reshape(1, -1)
    zeros = probe("marks_of", values)
    is_nan = np.isnan(values.astype(np.float32))
    assert_array_equal(np.isnan(zeros.astype(np.float32)), is_nan)
    assert not zeros.view(np.uint16)[~is_nan].any()


@nki.jit
def greater_of_pairs(pairs):
    """The comparison is the first half of a predicate's word."""
    result = nl.ndarray((1, 36), dtype=pairs.dtype, buffer=nl.shared_hbm)
    data, best, flags = load(pairs), tile((1, 36), pairs.dtype), tile((1, 72), nl.bfloat16)
    nisa.memset(dst=flags, value=0.0)
    nisa.tensor_copy(dst=best, src=data[:, :, 0], engine=nisa.engine.gpsimd)
    nisa.tensor_tensor(dst=flags[:, 0:72:2], data1=data[:, :, 1], data2=best, op=nl.greater)
    nisa.tensor_copy_predicated(dst=best, src=data[:, :, 1], predicate=flags.view(nl.uint32))
    nisa.dma_copy(dst=result, src=best)
    return result


@pytest.mark.parametrize("dtype", FLOATS)
def test_comparisons_with_nan_are_false(probe, dtype):
    x, y = all_pairs(dtype).astype(np.float32)[0].T
    result = probe("greater_of_pairs", all_pairs(dtype)).astype(np.float32)
    assert_array_equal(result[0], np.where(y > x, y, x))


@nki.jit
def selected(terms, offsets):
    result = nl.ndarray(terms.shape, dtype=terms.dtype, buffer=nl.shared_hbm)
    chosen = tile(terms.shape, terms.dtype)
    select(chosen, load(terms), quotient(load(offsets), 4_000_000, nl.int16), 0.0)
    nisa.dma_copy(dst=result, src=chosen)
    return result


def test_selected_gradients(probe):
    terms, offsets = np.meshgrid(np.float32(SPECIAL), np.float32([-1, 0, 3_999_999, 4e6, 1e12]))
    expected = np.where((offsets >= 0) & (offsets < 4e6), terms, 0)
    assert_array_equal(probe("selected", terms, offsets), expected)
