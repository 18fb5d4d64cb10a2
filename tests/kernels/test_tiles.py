"""The emulator's word on the named kernels' tiles, which tests/proofs gives for the formulas."""

import ast
import inspect
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import nki_samples
from nki_samples._kernels.rules import size_problem
from nki_samples._operators.costs import SBUF_BYTES
from nki_samples._runtime import nki
from nki_samples._runtime.launch import launch
from nki_samples.emulator import HazardWarning, profile
from nki_samples.emulator._reach import reachable
from nki_samples.emulator._trace import recording

pytestmark = pytest.mark.emulator

BILINEAR = nki_samples.interpolate_bilinear_2x_fwd
TRILINEAR = nki_samples.interpolate_trilinear_2x_fwd
POOL = nki_samples.tensor_avgpool_kernel


def zeros(shape, dtype=np.float32):
    return np.broadcast_to(dtype(0), shape)


@pytest.mark.parametrize(
    ("kernel", "shape", "args"),
    [
        (BILINEAR, (1, 128, 300, 270), ()),
        (BILINEAR, (1, 3, 2, 2_000_000), ()),
        (BILINEAR, (1, 4_000_000, 1, 1), ()),
        (TRILINEAR, (1, 128, 9, 60, 50), ()),
        (TRILINEAR, (1, 1280, 12, 13, 13), ()),
        (TRILINEAR, (1, 2700, 2, 32, 32), ()),
        (TRILINEAR, (1, 500_000, 2, 2, 1), ()),
        (POOL, (128, 700, 700), (1,)),
        (POOL, (2_000_000, 3, 5), (3,)),
        (POOL, (128, 1500, 1500), (1100,)),
    ],
)
def test_the_tiles_in_use_fit_sbuf_together(monkeypatch, kernel, shape, args):
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn1")  # which has the least
    assert profile(kernel)(zeros(shape), *args).peak_sbuf_bytes <= SBUF_BYTES["trn1"]


@pytest.mark.parametrize(
    "shape",
    [(150, 23, 80), (160, 27, 82), (192, 100, 75), (195, 16, 6, 37), (352, 4, 76, 21)],
    ids=str,
)
def test_leftover_planes_cost_little_more_than_their_share(monkeypatch, shape):
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn2")
    kernel, (planes, *lengths) = BILINEAR if len(shape) == 3 else TRILINEAR, shape
    each, without_leftovers = (
        profile(kernel)(zeros((1, count, *lengths))).time_ns / count
        for count in (planes, planes - planes % 128)
    )
    assert each <= 1.15 * without_leftovers


@pytest.mark.parametrize("shape", [(83, 113, 61), (27, 1385, 48)], ids=str)
def test_a_column_of_16_bit_means_is_not_stored_one_by_one(shape):
    half, full = (profile(POOL)(zeros(shape, t), 32) for t in (np.float16, np.float32))
    assert half.time_ns <= 1.25 * full.time_ns


def test_a_few_wide_planes_are_not_cut_into_short_runs(monkeypatch):
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn2")
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    half, full = (
        profile(launch)(POOL, zeros((11, 78, 1404), t), 8) for t in (np.float16, np.float32)
    )
    assert half.time_ns <= full.time_ns


def stores_to_each_output(kernel, shape, *args):
    """Over all cores. In 16 bits, so that the emulator fails two cores that share a word."""
    with recording() as launches:
        result = launch(kernel, zeros(shape, np.float16), *args)
    counts = np.zeros(result.size, np.int8)
    for step in (step for trace in launches[0].cores for step in trace):
        if not (view := step.writes[0]).allocation.on_chip:
            as_strided(counts[view.offset :], view.shape, view.strides)[...] += 1
    return counts


@pytest.mark.parametrize("planes", [1, 3, 20, 130, 300])
@pytest.mark.parametrize(
    "lengths", [(1, 1), (2, 700), (131, 9), (3, 140, 5), (9, 17, 16), (6, 2, 76)], ids=str
)
def test_doubling_stores_each_output_once(target, planes, lengths):
    kernel = BILINEAR if len(lengths) == 2 else TRILINEAR
    times = target.cores if planes == 1 and max(lengths[:-1]) <= 2 else 1  # It has no seam.
    assert (stores_to_each_output(kernel, (1, planes, *lengths)) == times).all()


@pytest.mark.parametrize("planes", [1, 3, 20, 130, 300])
@pytest.mark.parametrize(
    ("lengths", "size"), [((302, 7), 2), ((3, 903), 3), ((76, 75), 25), ((23, 16), 2)], ids=str
)
def test_pooling_stores_each_output_once(target, planes, lengths, size):
    assert (stores_to_each_output(POOL, (planes, *lengths), size) == 1).all()


@pytest.mark.parametrize(
    ("kernel", "shape", "dtype", "args"),
    [
        (TRILINEAR, (1, 3, 3, 157, 149), np.float16, ()),
        pytest.param(BILINEAR, (1, 96, 1536, 1536), np.float32, (), marks=pytest.mark.slow),
        pytest.param(POOL, (100, 2901, 2901), np.float32, (100,), marks=pytest.mark.slow),
    ],
)
def test_no_word_is_shared_and_no_partitions_lie_too_far_apart(target, kernel, shape, dtype, args):
    with warnings.catch_warnings(action="error", category=HazardWarning), recording():
        launch(kernel, zeros(shape, dtype), *args)


@pytest.mark.parametrize("kernel", [BILINEAR, TRILINEAR, POOL], ids=lambda kernel: kernel.__name__)
def test_a_launch_is_short_to_read_and_has_its_instructions_in_its_own_file(kernel):
    sources = reachable(inspect.unwrap(kernel))
    files = {source.function.__code__.co_filename for source in sources} | {nki.__file__}
    assert len(files) <= 5
    assert sum(len(Path(file).read_text().splitlines()) for file in files) <= 350
    issuing = {
        source.function.__module__
        for source in sources
        for node in source.nodes()
        if isinstance(node, ast.keyword) and node.arg == "dst"
    }
    assert issuing == {kernel.__module__}


@pytest.mark.parametrize("itemsize", [1, 2, 4])
@pytest.mark.parametrize("first", [1, 2, 3, 5, 65_537, 2**30, 2**31 - 1])
def test_the_size_limit_is_exact(itemsize, first):
    most = (2**32 - 1) // (itemsize * first)
    if 1 <= most < 2**31:
        assert size_problem("x", (1, first, most), itemsize) == ""
    assert "smaller than 4 GiB" in size_problem("x", (1, first, most + 1), itemsize)
