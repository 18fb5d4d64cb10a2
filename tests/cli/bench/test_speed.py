"""The modelled speed that the benchmark's cases must keep. Nothing here reads a clock."""

from statistics import geometric_mean

import pytest

from nki_samples._cli.bench.cli import all_cases
from nki_samples._cli.bench.model import model
from nki_samples._cli.case import TARGETS, TRN1, TRN2, TRN2_BOTH_CORES, backward, zeros
from nki_samples._cli.cases import named
from nki_samples._cli.cases.resampling import resampling
from nki_samples.emulator._memory import USABLE_SBUF_BYTES

pytestmark = pytest.mark.emulator

CASES = [case for cases in all_cases().values() for case in cases]
MAX_INSTRUCTIONS = 20_000
# The default run takes the cases that move less than this.
LIGHT_BYTES = 100e6

# The 28 calls of models, over the roofline: the geometric mean and the worst call.
HEADLINE = {
    ("forward, default", "float32"): (1.77, 7),
    ("forward, default", "bfloat16"): (2.81, 13),
    ("backward, default", "float32"): (2.04, 10),
    ("backward, default", "bfloat16"): (3.41, 20),
    ("forward, assume_finite", "float32"): (1.37, 2.6),
    ("forward, assume_finite", "bfloat16"): (1.32, 3.8),
    ("backward, assume_finite", "float32"): (1.294, 2.6),
    ("backward, assume_finite", "bfloat16"): (1.33, 5),
}


def each(cases):
    return pytest.mark.parametrize(
        "case",
        [
            pytest.param(
                case,
                id=f"{case.name} {case.dtype}",
                marks=[pytest.mark.slow] * (case.bytes > LIGHT_BYTES),
            )
            for case in cases
        ],
    )


@pytest.mark.parametrize("on", [TRN1, TRN2], ids=str)
@each(case for case in CASES if case.max_over_roofline)
def test_near_the_roofline(case, on):
    timing = model(case, on, with_baseline=False)
    ratio, limit, report = timing.over_roofline, case.max_over_roofline, timing.report
    assert 1 <= ratio <= limit, report
    assert report.hbm_bytes >= case.bytes
    assert report.instructions <= MAX_INSTRUCTIONS


@pytest.mark.slow
@pytest.mark.parametrize(("group", "dtype"), HEADLINE)
def test_the_calls_of_models(group, dtype):
    timings = [model(case, TRN2) for case in CASES if (case.group, case.dtype) == (group, dtype)]
    ratios, (mean, worst) = [timing.over_roofline for timing in timings], HEADLINE[group, dtype]
    assert len(ratios) == 28
    assert geometric_mean(ratios) <= mean
    assert max(ratios) <= worst
    assert max(timing.report.instructions for timing in timings) <= MAX_INSTRUCTIONS


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_neighbours_of_models_under_assume_finite(dtype):
    options = {"size": 576, "mode": "bilinear", "assume_finite": True}
    logits = resampling("interpolate", zeros((1, 23, 72, 72), dtype), **options)
    assert model(logits, TRN2).over_roofline <= 2.6
    options = {"scale_factor": 2, "mode": "trilinear", "assume_finite": True}
    volume = resampling("interpolate", zeros((1, 18, 124, 124, 80), dtype), **options)
    assert model(backward(volume), TRN2).report.instructions <= MAX_INSTRUCTIONS


# Smaller cases last little longer than their first load and last store.
@each(case for case in named.to_time() if case.bytes > 12e6)
def test_the_second_core_helps(case):
    one, two = (model(case, on, with_baseline=False) for on in (TRN2, TRN2_BOTH_CORES))
    assert one.time_ns / two.time_ns >= 1.75, two.report


@pytest.mark.slow
@pytest.mark.parametrize("on", TARGETS, ids=str)
@each(case for case in CASES if case.max_over_baseline)
def test_against_the_baseline(case, on):
    timing = model(case, on)
    assert timing.time_ns / timing.baseline_ns <= case.max_over_baseline, timing.report


@pytest.mark.slow
@pytest.mark.parametrize("on", TARGETS, ids=str)
@pytest.mark.parametrize("axis", [0, -2, -1], ids=["planes", "height", "width"])
@pytest.mark.parametrize(
    ("make", "shape", "options"),
    [
        (named.doubling, (2, 64, 128, 128), ()),
        (named.doubling, (1, 3, 1024, 1024), ()),
        (named.doubling, (1, 32, 56, 56, 36), ()),
        (named.pooling, (512, 112, 112), (2,)),
        (named.pooling, (3, 2160, 3840), (2,)),
    ],
)
def test_ten_times_the_data(make, shape, options, axis, on):
    larger = list(shape)
    larger[axis] *= 10
    small, large = (
        model(make(zeros(tuple(lengths)), *options), on, with_baseline=False).report
        for lengths in (shape, larger)
    )
    assert large.time_ns <= 11 * small.time_ns
    assert large.instructions <= 11 * small.instructions
    assert large.peak_sbuf_bytes <= USABLE_SBUF_BYTES[on.chip]
