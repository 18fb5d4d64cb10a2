"""The bands: the properties that the planners rely on, and PyTorch's choice of source."""

import numpy as np
import pytest
import torch

from nki_samples import functional
from nki_samples._operators.resample import modes
from tests.support import assert_close

RESIZERS = [
    modes.nearest,
    modes.nearest_exact,
    modes.linear,
    modes.cubic,
    modes.linear_antialiased,
    modes.cubic_antialiased,
    modes.Adaptive,
]


@pytest.mark.parametrize("mode", RESIZERS)
@pytest.mark.parametrize("length", [1, 2, 37, 4099])
def test_a_same_size_axis_is_the_identity(mode, length):
    assert mode(length, length).is_identity
    assert not mode(length, length + 1).is_identity


def matrix(band):
    return band.weights(np.arange(band.output_length)[:, None], np.arange(band.source_length))


@pytest.mark.parametrize("mode", RESIZERS)
@pytest.mark.parametrize(("length", "size"), [(1, 5), (5, 1), (7, 21), (21, 7), (296, 518)])
def test_weights_sum_to_one_and_transpose(mode, length, size):
    band = mode(length, size)
    np.testing.assert_allclose(band.taps(range(size))[1].sum(axis=1), np.ones(size), rtol=1e-6)
    np.testing.assert_array_equal(matrix(band.transposed), matrix(band).T)
    for either in band, band.transposed:
        assert (np.diff(either.windows(np.arange(either.output_length))) >= 0).all()


def test_bands_are_equal_by_value():
    assert len({modes.cubic(5, 9).transposed, modes.cubic(5, 9).transposed}) == 1
    assert modes.cubic(5, 9) != modes.linear(5, 9)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(
    ("length", "kwargs"),
    [
        (2, {"size": 82}),  # Integer arithmetic would pick another source.
        (2, {"size": 41}),  # A tie, which PyTorch's two kernels break differently.
        (3, {"scale_factor": 1.2}),
        (3, {"scale_factor": 2.3}),
        (70, {"scale_factor": 2.01}),
    ],
)
@pytest.mark.parametrize("dims", [1, 2])
def test_nearest_picks_the_source_that_pytorch_picks(mode, length, kwargs, dims):
    x = torch.arange(float(length**dims)).reshape(1, 1, *[length] * dims)
    expected = torch.nn.functional.interpolate(x, mode=mode, **kwargs)
    assert torch.equal(functional.interpolate(x, mode=mode, **kwargs), expected)


def test_an_antialiased_column_is_an_antialiased_row_turned():
    row = np.arange(9, dtype=np.float32).reshape(1, 1, 1, 9)
    options = {"mode": "bilinear", "antialias": True}
    expected = torch.nn.functional.interpolate(torch.from_numpy(row), (1, 4), **options)
    assert_close(functional.interpolate(row.swapaxes(2, 3), (4, 1), **options), expected.mT)
