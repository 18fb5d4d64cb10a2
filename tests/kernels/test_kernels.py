"""The interpolation and pooling kernels give the references' values."""

import ml_dtypes
import numpy as np
import pytest

import nki_samples
from nki_samples._reference import spatial
from nki_samples._runtime.launch import launch
from tests.support import FLOATS, assert_close, random_array


def double(x, *args):
    name = "bilinear" if x.ndim == 4 else "trilinear"
    result = launch(getattr(nki_samples, f"interpolate_{name}_2x_fwd"), x, *args)
    assert result.dtype == x.dtype
    assert_close(result, spatial.interpolate(x, scale_factor=2, mode=name))
    return result


def pool(x, size):
    result = launch(nki_samples.tensor_avgpool_kernel, x, size)
    assert result.dtype == x.dtype
    assert_close(result, spatial.avg_pool(x, size))
    return result


@pytest.fixture
def dtype(target):
    """Each dtype is met on some target."""
    return {"trn1": "float16", "trn2": FLOATS[target.cores % 2], "trn3": "bfloat16"}[target.chip]


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param((1, 1, 1, 1), id="one element"),
        pytest.param((2, 3, 9, 1), id="one column"),
        pytest.param((2, 67, 13, 11), id="more than 128 planes, odd sizes"),
        pytest.param((9, 130, 12, 12), id="several planes a partition"),
        pytest.param((1, 3, 150, 201), id="rows across the partitions"),
        pytest.param((1, 5, 133, 280), id="rows left over, and cut"),
        pytest.param((1, 40, 41, 130), id="planes and rows across the partitions"),
        pytest.param((1, 1, 2, 2500), id="columns across the partitions"),
        pytest.param((1, 2, 1, 1, 1), id="one voxel"),
        pytest.param((1, 131, 3, 5, 4), id="more than 128 volumes"),
        pytest.param((1, 5, 30, 21, 18), id="planes and faces across the partitions"),
        pytest.param((1, 1, 2, 90, 300), id="faces too large for SBUF"),
    ],
)
def test_doubling(target, shape, dtype):
    double(random_array(shape, dtype))


def test_rows_too_long_for_sbuf(target, dtype):
    """Away from its edges, a row of a repeated pattern doubles to a repeated pattern."""
    short = random_array((1, 1, 2, 100), dtype)
    period = double(np.tile(short, 3))[..., 200:400]
    result = launch(nki_samples.interpolate_bilinear_2x_fwd, np.tile(short, 500))
    np.testing.assert_array_equal(result[..., 200:-200], np.tile(period, 498))


@pytest.mark.parametrize("shape", [(1, 130, 11, 4), (1, 2, 5, 30, 40)])
@pytest.mark.parametrize("chunk_size", [2, 3, 4, 10, 1000])
def test_chunk_size_changes_no_result(target, shape, chunk_size):
    x = random_array(shape)
    np.testing.assert_array_equal(double(x, chunk_size), double(x))


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        pytest.param((1, 1, 1), 1, id="one element"),
        pytest.param((5, 9, 14), 1, id="a copy"),
        pytest.param((134, 13, 11), 2, id="more than 128 planes, odd sizes"),
        pytest.param((2000, 7, 7), 3, id="several planes a partition"),
        pytest.param((3, 301, 400), 2, id="rows across the partitions"),
        pytest.param((1, 3, 70_001), 3, id="rows too long for SBUF"),
        pytest.param((3, 50, 500), 12, id="windows summed a few rows at a time"),
        pytest.param((4, 100, 75), 25, id="windows summed an axis at a time"),
        pytest.param((2, 301, 610), 300, id="windows too large for one tile"),
        pytest.param((1, 700, 650), 600, id="windows whose rows are too long for one sum"),
    ],
)
def test_pooling(target, shape, size, dtype):
    pool(random_array(shape, dtype) + np.ones((), dtype), size)


@pytest.mark.parametrize("value", [0.1, 1 / 3, 0.7, 1.1])
@pytest.mark.parametrize("size", [22, 97, 1024])
def test_equal_terms_do_not_drift(target, size, value):
    pool(np.full((1, size, size), value, np.float32), size)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_value_reaches_only_its_neighbours(target, reading, dtype, value):
    x = random_array((1, 3, 120, 64), dtype)
    x[0, 0, 0, 0] = x[0, 0, -1, -1] = x[0, 1, 60, 30] = value
    assert (~np.isfinite(double(x))).sum() == 9 + 9 + 16
    assert (~np.isfinite(pool(x[0], 2))).sum() == 3


def test_a_nan_stays_in_its_own_volume(target, reading):
    x = random_array((1, 4, 8, 16, 16))
    x[0, 1] = np.nan
    assert np.isnan(double(x)).mean(axis=(0, 2, 3, 4)).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_most_negative_value_stays_finite(reading, dtype):
    """Attention masks are full of it."""
    least = ml_dtypes.finfo(dtype).min
    for shape in ((1, 2, 5, 6), (1, 2, 3, 4, 5)):
        assert np.isfinite(double(np.full(shape, least, dtype))).all()


@pytest.mark.parametrize("size", [1, 2, 7, 16, 61, 300])
def test_pooling_sums_in_float32_as_pytorch_does(reading, size):
    least = np.finfo(np.float16).min
    assert np.isfinite(pool(np.full((1, size, 400), least, np.float16), size)).all()
    largest = np.finfo(np.float32).max / (1.001 * size * size)
    assert np.isfinite(pool(np.full((1, size, 400), largest, np.float32), size)).all()


def test_tiny_values_outlast_the_division_that_comes_first(reading):
    double(1e-30 * random_array((1, 2, 3, 4, 5)))
    pool(1e-30 * random_array((2, 9, 9)), 3)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_subnormal_does_no_harm_beside_normal_values(reading, dtype):
    x = random_array((1, 3, 12, 10), dtype)
    x[..., ::3] = ml_dtypes.finfo(dtype).smallest_subnormal
    double(x)
    pool(x[0], 2)
