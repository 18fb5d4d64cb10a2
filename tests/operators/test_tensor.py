"""Plans for the Tensor engine stay within the chip's limits and the host's, at any size."""

import ast
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from nki_samples import _kernels
from nki_samples._host.chip import OVERRIDE
from nki_samples._operators import costs
from nki_samples._operators.launches import launch_all
from nki_samples._operators.passes.band import lengths
from nki_samples._operators.resample import modes, run, tensor
from nki_samples._operators.resample.tensor_plan import Plan
from nki_samples._operators.resample.tensor_taps import taps_of
from nki_samples._runtime.backend import CORE_COUNT, core_count
from nki_samples._runtime.nki import nl
from nki_samples.emulator import profile
from nki_samples.emulator._hazards import bank_range, first_byte
from nki_samples.emulator._memory import PSUM_BANK_BYTES
from nki_samples.emulator._trace import recording
from tests.support import FLOATS, assert_close, random_array


def by_products(x, bands):
    launches = tensor.choose(len(x), bands, x.dtype.name, core_count()).launches
    assert launches
    return launch_all(launches, x)[0].reshape(len(x), *(band.output_length for band in bands))


def dense(band):
    return band.weights(np.arange(band.output_length), np.arange(band.source_length)[:, None])


def test_axes_taken_as_one_have_the_kronecker_product_as_their_band():
    bands = modes.nearest(9, 4).transposed, modes.cubic(7, 11), modes.identity(3)
    taps, expected = taps_of(bands), np.kron(np.kron(*map(dense, bands[:2])), np.eye(3))
    actual = np.zeros((taps.source_length, taps.output_length))
    actual[taps.sources, taps.outputs] = taps.weights
    assert np.array_equal(actual, expected)
    assert set(taps.outputs) == set(range(taps.output_length))


@pytest.mark.parametrize(
    ("planes", "bands"),
    [
        (4096, (modes.linear(20_000, 40_000),)),
        (4096, (modes.AveragePool(20_000, 19_901, 100, 1),)),
        (4, (modes.cubic(20_000, 40_000), modes.cubic(300, 500))),
        (64, (modes.cubic_antialiased(3000, 224), modes.cubic_antialiased(4000, 224))),
    ],
)
def test_planning_holds_no_dense_band(planes, bands):
    tracemalloc.start()
    try:
        (launch,) = tensor.choose(planes, bands, "bfloat16", 1).launches
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 150e6
    assert costs.count_constants(launch.arguments) <= costs.MAX_CONSTANTS


def exact(x, bands):
    for band in bands:  # Each takes the first axis after the planes, and makes it the last.
        x = np.tensordot(x.astype(np.float64), dense(band), axes=(1, 0))
    return x


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
def test_slower_plans_are_right_too(target, monkeypatch, dtype):
    bands = modes.cubic(150, 70), modes.nearest(40, 19).transposed, modes.identity(12)
    x, chance = random_array((2, 150, 19, 12), dtype), np.random.default_rng(0)
    monkeypatch.setattr(Plan, "time_ns", lambda _: 1e9 * (1 + chance.random()))
    for _ in range(4):
        assert_close(by_products(x, bands), exact(x, bands), terms=x)


def test_the_cores_may_meet_where_the_sources_step_back(target, monkeypatch):
    """The first plan takes the plane as one row. Each row of outputs reads its sources anew."""
    bands, x = (modes.linear(2, 5), modes.linear(700, 3000)), random_array((1, 2, 700))
    monkeypatch.setattr(Plan, "time_ns", lambda _: 0)
    assert_close(by_products(x, bands), exact(x, bands), terms=x)


def test_a_window_too_large_for_float16_weights_is_still_multiplied():
    bands = modes.Adaptive(65, 1), modes.Adaptive(65, 1), modes.identity(256)
    x = (random_array((1, 65, 65, 256), "float32") + 1).astype("bfloat16")
    expected = x.astype(np.float64).mean(axis=(1, 2), keepdims=True)
    assert_close(by_products(x, bands), expected)


@pytest.mark.emulator
def test_tiles_of_windows_that_barely_overlap_read_few_rows_twice():
    bands = modes.Adaptive(97, 6), modes.Adaptive(97, 6), modes.identity(2048)
    report = profile(by_products, values=False)(np.empty((1, 97, 97, 2048), "bfloat16"), bands)
    assert report.hbm_bytes < 1.15 * 2 * sum(lengths(bands))


def unsafe_sums(trace, chip):
    """The products that do not keep to one sum a bank, begun at its start by `accumulate=False`."""
    unread = {}  # the bytes of each bank that its first product set
    for step in trace:
        for view in step.reads:
            if view.buffer is nl.psum:
                for bank in bank_range(view):
                    unread.pop((view.allocation, bank), None)
        if step.engine != "tensor" or (step.name == "nc_transpose" and chip != "trn1"):
            continue
        (dst,) = step.writes
        bank, start = divmod(first_byte(dst), PSUM_BANK_BYTES)
        key, stop = (dst.allocation, bank), start + dst.free_size * dst.itemsize
        accumulate = step.name == "nc_matmul" and step.options["accumulate"]
        if accumulate is None:
            yield f"{step} leaves accumulate to the compiler"
        elif accumulate:
            if stop > unread.get(key, 0):
                yield f"{step} adds to what no first product set"
        elif start > 0 or key in unread:
            yield f"{step} shares a bank"
        else:
            unread[key] = stop


@pytest.mark.emulator
@pytest.mark.parametrize("dtype", [*FLOATS, "uint8"])
@pytest.mark.parametrize(
    ("planes", "bands"),
    [
        (3, (modes.linear(300, 700), modes.cubic(500, 210))),
        (300, (modes.AveragePool(35, 35, 3, 1, 1),) * 2),
        (1, (modes.linear(40, 19), modes.linear(30, 64), modes.identity(48))),
    ],
)
def test_each_sum_has_a_bank_to_itself(target, planes, bands, dtype):
    with recording() as launches:
        by_products(np.zeros((planes, *(band.source_length for band in bands)), dtype), bands)
    for trace in launches[0].cores:
        assert any(step.name == "nc_matmul" for step in trace)
        assert not list(unsafe_sums(trace, target.chip))


def test_no_matmul_leaves_accumulate_to_the_compiler():
    """Its first write could begin inside a bank, and the emulator would not warn of that."""
    matmuls = [
        (path.name, node)
        for path in Path(_kernels.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("nc_matmul")
    ]
    assert matmuls
    for name, call in matmuls:
        given = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        assert given.get("accumulate", "None") != "None", f"{name}:{call.lineno}"


def modelled(monkeypatch, cores, planes, bands, dtype):
    """The report of a call on trn2, and its time over the roofline."""
    monkeypatch.setenv(OVERRIDE, "trn2")
    monkeypatch.setenv(CORE_COUNT, str(cores))
    x = np.broadcast_to(np.zeros((), dtype), (planes, lengths(bands)[0]))
    launches = run.plan(planes, bands, dtype, True)
    report = profile(lambda: launch_all(launches, x), values=False)()
    moved = planes * sum(lengths(bands)) * x.itemsize
    return report, report.time_ns * cores * costs.ROOFLINE_BYTES_PER_NS / moved


@pytest.mark.emulator
@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("dtype", FLOATS)
def test_few_small_planes_enlarge_near_the_roofline(monkeypatch, dtype, cores):
    _, ratio = modelled(monkeypatch, cores, 23, (modes.linear(72, 576),) * 2, dtype)
    assert ratio <= 2.6


@pytest.mark.slow
@pytest.mark.emulator
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("planes", [12, 18])
def test_the_gradient_of_a_large_volume_takes_few_instructions(monkeypatch, planes, dtype):
    """The smaller one has room for its products only in wide blocks, and the larger has none."""
    bands = tuple(modes.linear(length, 2 * length).transposed for length in (124, 124, 80))
    report, ratio = modelled(monkeypatch, 1, planes, bands, dtype)
    assert report.instructions <= costs.MAX_INSTRUCTIONS
    if planes == 12:
        assert ratio <= 1.4
