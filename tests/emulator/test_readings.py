"""NaN, subnormals and rounding, as devices are reported to treat them."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_samples.emulator._numbers import READING
from tests.emulator.kit import blank, computed, nisa, nl

pytestmark = pytest.mark.usefixtures("trn2")
E = nisa.engine
NAN = np.nan
X = np.array([[NAN, 1, -2, NAN]], np.float32)
Y = np.array([[3, NAN, 5, NAN]], np.float32)


def reduced_on_the_side(dst, x, y):
    nisa.tensor_scalar_reduce(blank(1, 4), x, nl.add, 0, nl.maximum, dst)


@pytest.mark.parametrize(
    ("instruction", "dropped", "kept"),
    [
        (lambda d, x, y: nisa.tensor_tensor(d, x, y, nl.maximum), [3, 1, 5, NAN], [0, 0, 1, 0]),
        (lambda d, x, y: nisa.tensor_tensor(d, y, x, nl.minimum), [3, 1, -2, NAN], [0, 0, 1, 0]),
        (lambda d, x, y: nisa.tensor_scalar(d, x, nl.minimum, 0), [0, 0, -2, 0], [0, 1, 1, 0]),
        (lambda d, x, y: nisa.tensor_scalar(d, x, nl.relu, None), [0, 1, 0, 0], [0, 1, 1, 0]),
        (lambda d, x, y: nisa.activation(d, nl.relu, x), [0, 1, 0, 0], [0, 1, 1, 0]),
        (lambda d, x, y: nisa.tensor_reduce(d, nl.maximum, x, 1), [1], [0]),
        (lambda d, x, y: nisa.tensor_reduce(d, nl.minimum, x, 1), [-2], [0]),
        (reduced_on_the_side, [1], [0]),
    ],
)
def test_extrema_drop_nan_or_keep_it(reading, instruction, dropped, kept):
    expected = np.array([dropped], np.float32)
    if reading == "numpy":
        expected[0, np.equal(kept, 0)] = NAN
    assert_array_equal(computed(instruction, X, Y, like=expected), expected)


@pytest.mark.parametrize(
    ("instruction", "on_scalar"),
    [
        (lambda d, x: nisa.activation(d, nl.copy, x), True),
        (lambda d, x: nisa.activation(d, nl.copy, x, bias=-0.0), True),
        (lambda d, x: nisa.tensor_copy(d, x, E.scalar), True),
        (lambda d, x: nisa.tensor_scalar(d, x, nl.multiply, 1, engine=E.scalar), True),
        (lambda d, x: nisa.tensor_scalar(d, x, nl.multiply, 1, engine=E.vector), False),
        (lambda d, x: nisa.tensor_copy(d, x, E.vector), False),
    ],
)
def test_only_scalar_flushes_subnormals(reading, instruction, on_scalar):
    x = np.array([[1e-40, -1e-45, 2**-126, -np.inf, NAN]], np.float32)
    expected = x.copy()
    if on_scalar and reading == "reported":
        expected[0, :2] = 0.0, -0.0
    assert computed(instruction, x).tobytes() == expected.tobytes()


def test_the_default_is_what_is_reported_and_a_misspelt_reading_is_refused(monkeypatch):
    def square(dst, x):
        nisa.activation(dst, nl.square, x)

    monkeypatch.delenv(READING, raising=False)
    assert computed(square, np.full((1, 1), 1e-20, np.float32)) == 0
    monkeypatch.setenv(READING, "ieee")
    with pytest.raises(ValueError, match="NKI_SAMPLES_READING must be reported or numpy"):
        computed(square, X)


def test_scale_and_bias_round_once():
    x, scale, bias = np.random.default_rng(0).standard_normal((3, 128, 1), np.float32)
    # 4097 squared is a tie in float32, which a bias too small for float64 to add must break.
    x[:4], scale[:4], bias[:4, 0] = 4097, [[4097], [4097], [-4097], [-4097]], [1e-20, -1e-20] * 2
    result = computed(lambda d, x, s, b: nisa.activation(d, nl.copy, x, b, s), x, scale, bias)
    for got, *terms in np.hstack([result, x, scale, bias]):
        a, b, c = (Fraction(float(term)) for term in terms)
        near = got, np.nextafter(got, np.inf), np.nextafter(got, -np.inf)
        assert got == min(near, key=lambda value: abs(Fraction(float(value)) - (a * b + c)))
