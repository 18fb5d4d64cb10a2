"""The Vector and Scalar engines' planner and kernel against the bands themselves, tap by tap."""

import math
import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nki_samples import emulator
from nki_samples._host.chip import DMA_PEAK_BYTES_PER_NS, OVERRIDE
from nki_samples._operators import costs
from nki_samples._operators.launches import IMPOSSIBLE, launch_all
from nki_samples._operators.passes.band import lengths
from nki_samples._operators.resample import modes, vector
from nki_samples._reference import TOLERANCES
from nki_samples._runtime.backend import CORE_COUNT
from tests.support import FLOATS, assert_close, estimate_at_random, random_array

sweep = settings(max_examples=int(os.environ.get("SWEEP_EXAMPLES", 15)))


def resample(x, bands):
    (result,) = launch_all(launches(len(x), bands, x.dtype.name), x)
    return result.reshape(len(x), *(band.output_length for band in bands))


def launches(planes, bands, dtype):
    """uint8 too stays off the Tensor engine."""
    return vector.plan(planes, bands, dtype, IMPOSSIBLE)


def apply(bands, x, change=lambda weights: weights):
    x = x.astype(np.float64)
    for axis, band in enumerate(bands, start=1):
        starts, weights = band.taps(range(band.output_length))
        outputs, taps = weights.nonzero()
        terms = np.moveaxis(x, axis, -1)[..., starts[outputs] + taps] * change(
            weights[outputs, taps]
        )
        sums = np.zeros((*terms.shape[:-1], band.output_length))
        present, firsts = np.unique(outputs, return_index=True)
        sums[..., present] = np.add.reduceat(terms, firsts, axis=-1)
        x = np.moveaxis(sums, -1, axis)
    return x


def check(bands, planes, dtype="float32"):
    x = random_array((planes, *(band.source_length for band in bands)), dtype)
    if dtype == "uint8":
        exact = apply(bands, x).clip(0, 255)
        assert np.abs(resample(x, bands) - exact).max() <= 0.5 + 255 * TOLERANCES["float32"]
        return
    x.flat[[x.size // 2, x.size // 3, -1]] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_close(resample(x, bands), apply(bands, x), terms=apply(bands, np.abs(x), np.abs))


def modelled(bands, planes, dtype="float32"):
    x = np.empty((planes, *(band.source_length for band in bands)), dtype)
    return emulator.profile(resample, values=False)(x, bands)


def most_constants(bands, planes, dtype="float32"):
    return max(costs.count_constants(launch.arguments) for launch in launches(planes, bands, dtype))


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setenv(OVERRIDE, "trn2")
    monkeypatch.setenv(CORE_COUNT, "2")


def aligned(length, size):
    return modes.linear(length, size, None, True)


def sliding(length, kernel, include_pad=True):
    return modes.AveragePool(length, length, kernel, 1, kernel // 2, include_pad)


# Bands and planes.
CASES = {
    "copies": ((modes.nearest(30, 47), modes.nearest(50, 71)), 128),
    "nothing to do": ((modes.identity(30), modes.identity(7)), 9),
    "several planes a partition": ((sliding(9, 3),) * 2, 2100),
    "weights that repeat": ((modes.linear(20, 80), modes.cubic(33, 132)), 22),
    "a table": ((aligned(30, 60), aligned(60, 120)), 128),
    "irregular blocks": ((aligned(74, 130), aligned(98, 171)), 19),
    "odd rows": ((modes.linear(53, 91), modes.linear(400, 901)), 3),
    "channels last": ((aligned(33, 66), aligned(40, 80), modes.identity(64)), 1),
    "a wide line": ((modes.linear(3, 5), modes.identity(50_001)), 1),
    "many taps": ((modes.cubic_antialiased(200, 23), modes.linear_antialiased(300, 31)), 9),
    "outputs without taps": (
        (modes.nearest(90, 31).transposed, modes.AveragePool(200, 40, 2, 5).transposed),
        5,
    ),
    "uneven windows": ((modes.Adaptive(97, 6), modes.Adaptive(50, 7)), 130),
    "a long sum": ((modes.Adaptive(100_003, 1),), 2),
    "a long weighted sum": ((aligned(2, 20_000).transposed,), 2),
    "the rows first": ((modes.Adaptive(400, 2), modes.Adaptive(700, 3)), 1),
    "a large enlargement": ((modes.linear(100, 25_600),), 1),
    "an irregular signal": ((modes.linear(6007, 9719),), 1),
    "an irregular choice": ((modes.nearest(18_449, 6666),), 1),
    "a sliding sum": ((sliding(3000, 301),), 2),
    "its gradient, padding not counted": ((sliding(3000, 301, False).transposed,), 2),
    "a strided one": ((modes.AveragePool(999, 331, 256, 3, 125).transposed, modes.identity(3)), 2),
    "an unchanged axis": ((modes.linear(9, 20), modes.identity(12), aligned(30, 50)), 4),
    "volumes": ((modes.linear(12, 24), aligned(20, 31), modes.Adaptive(30, 17)), 7),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_plan(target, case):
    dtypes = {"trn1": "float16", "trn2": ["bfloat16", "float32"][target.cores - 1], "trn3": "uint8"}
    check(*CASES[case], dtypes[target.chip])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", ["copies", "an irregular choice"])
def test_nearest_keeps_every_bit(target, reading, case, dtype):
    bands, planes = CASES[case]
    unsigned = f"uint{8 * np.dtype(dtype).itemsize}"
    bits = expected = random_array((planes, *(band.source_length for band in bands)), unsigned)
    for axis, band in enumerate(bands, start=1):
        expected = expected.take(band.windows(np.arange(band.output_length))[0], axis)
    assert np.array_equal(resample(bits.view(dtype), bands).view(unsigned), expected)


@st.composite
def bands(draw, longest):
    length = draw(st.integers(1, longest))
    size = draw(st.integers(1, longest) | st.sampled_from([1, 2 * length, max(1, length // 2)]))
    kernel, stride = draw(st.integers(1, min(length, 9))) | 1, draw(st.integers(1, 4))
    pooled = (length - 1) // stride + 1
    choices = [
        *(mode(length, size) for mode in (modes.nearest, modes.linear, aligned, modes.cubic)),
        *(mode(length, size) for mode in (modes.cubic_antialiased, modes.Adaptive)),
        modes.AveragePool(length, pooled, kernel, stride, kernel // 2, draw(st.booleans())),
    ]
    band = draw(st.sampled_from(choices))
    return band.transposed if draw(st.booleans()) else band


def any_bands(*longest):
    spatial = st.one_of(st.tuples(*[bands(n)] * (rank + 1)) for rank, n in enumerate(longest))
    channels = st.sampled_from([(), (), (modes.identity(3),), (modes.identity(20),)])
    return st.builds(tuple.__add__, spatial, channels)


def elements(bands):
    return math.prod(max(band.source_length, band.output_length) for band in bands)


@sweep
@given(
    any_bands(2000, 70, 12), st.sampled_from([1, 3, 19, 131]), st.sampled_from(FLOATS), st.data()
)
def test_any_plan_is_right_whatever_the_estimates(target, monkeypatch, bands, planes, dtype, data):
    with monkeypatch.context() as patch:
        estimate_at_random(patch, data.draw(st.integers(0, 1000)))
        check(bands, min(planes, 200_000 // elements(bands) + 1), dtype)


@pytest.mark.slow
@pytest.mark.emulator
@sweep
@given(any_bands(30_000, 700, 60), st.sampled_from([3, 32, 128, 200]), st.sampled_from(FLOATS))
def test_large_plans_fit_sbuf_and_are_short(target, bands, planes, dtype):
    planes = min(planes, 30_000_000 // elements(bands) + 1)
    assert modelled(bands, planes, dtype).peak_sbuf_bytes <= costs.SBUF_BYTES[target.chip]
    assert most_constants(bands, planes, dtype) <= costs.MAX_CONSTANTS


@pytest.mark.parametrize(
    "band", [sliding(160_000, 801), sliding(160_000, 801).transposed, modes.Adaptive(10**9, 1)]
)
def test_planning_never_lists_every_tap(band):
    tracemalloc.start()
    try:
        launches(1, (band,), "float32")
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.emulator
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(
    ("planes", "bands"),
    [
        (1, (modes.Adaptive(1_000_003, 1),)),
        (3, (modes.Adaptive(1080, 7), modes.Adaptive(1920, 7))),
        (1, (modes.Adaptive(97, 5), modes.Adaptive(131, 5), modes.Adaptive(113, 5))),
        (1, (modes.linear(400, 102_400),)),
    ],
)
def test_few_planes_fill_the_partitions(two_cores, planes, bands, gradient):
    bands = tuple(band.transposed if gradient else band for band in bands)
    assert modelled(bands, planes).time_ns <= 8 * roofline_ns(bands, planes) + 20_000


def roofline_ns(bands, planes):
    return 4 * planes * sum(lengths(bands)) / (2 * DMA_PEAK_BYTES_PER_NS["trn2"])


@pytest.mark.emulator
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(
    ("planes", "length", "channels", "window"),
    [(1274, 2386, 1, 801), (1, 1_000_000, 1, 63), (1, 1_000_000, 1, 4095), (2, 70_001, 8, 29_015)],
)
def test_a_sliding_window_costs_its_logarithm(
    two_cores, planes, length, channels, window, gradient
):
    band = sliding(length, window).transposed if gradient else sliding(length, window)
    bands = band, modes.identity(channels)
    allowed = (4 + 3 * math.log2(window)) * roofline_ns(bands, planes) + 40_000
    assert modelled(bands, planes).time_ns <= allowed


def test_partial_sums_of_4_gib_are_refused():
    with pytest.raises(ValueError, match="^input must give fewer than 2.*split the batch"):
        launches(2**21, (sliding(1000, 301, False),), "bfloat16")
