"""Values, indices and gradients equal PyTorch's, at sizes that take each path of the planner."""

import math
import os

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nki_samples import functional
from nki_samples._frameworks import apply
from nki_samples._operators.max_pool import run
from nki_samples._operators.max_pool.operator import MAX_POOL
from nki_samples._operators.max_pool.pooling import Pooling
from nki_samples._reference import max_pool as reference
from tests.functional.max_pool.support import assert_matches_torch, assert_same, awkward
from tests.support import estimate_at_random

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
RESNET = {"kernel_size": 3, "stride": 2, "padding": 1}
SPPF = {"kernel_size": 5, "stride": 1, "padding": 2}
LAST = {"channels_last": True}

CALLS = {
    "more than 128 planes": ((2, 67, 21, 18), RESNET),
    "several tiles a plane": ((1, 128, 70, 64), RESNET),
    "several planes a partition": ((3, 300, 6, 7), SPPF),
    "blocks of rows": ((1, 2, 301, 90), {**RESNET, "ceil_mode": True}),
    "windows that tile the plane": ((1, 20, 48, 65), {"kernel_size": 2}),
    "many channels last": ((1, 1500, 5, 4), {**SPPF, **LAST}),
    "a grid with channels last": ((3, 64, 37, 35), {**RESNET, **LAST}),
    "a long signal": ((1, 1, 70_001), {"kernel_size": 4, "stride": 3, "dilation": 2}),
    "volumes": ((1, 5, 17, 20, 23), {**RESNET, "dilation": (1, 2, 1)}),
    "volumes, channels last": ((2, 24, 9, 8, 11), {**RESNET, **LAST}),
    "one pooled axis": ((3, 96, 9, 7), {"kernel_size": (3, 1), **LAST}),
    "no pooled axis": ((1, 3, 700), {"kernel_size": 1}),
    "one tap after an axis that shrinks": (
        (2, 5, 5, 20, 1),
        {"kernel_size": (2, 1, 1), "stride": (4, 2, 2)},
    ),
    "gaps between windows": ((2, 3, 40, 50), {"kernel_size": 2, "stride": (5, 7)}),
    "a long sliding window": ((1, 2, 900), {"kernel_size": 81, "stride": 1, "padding": 40}),
    "a long dilated window": (
        (2, 3, 500),
        {"kernel_size": 37, "stride": 2, "padding": 11, "dilation": 5},
    ),
    "blocks of a long window": ((1, 2, 20_000), {"kernel_size": 400, "stride": 160, "padding": 70}),
    "long windows of a prime": ((1, 2, 150, 130), {"kernel_size": (47, 1), "padding": (5, 0)}),
    "taps beyond a tile": (
        (1, 8, 9000),
        {"kernel_size": 3, "stride": 7, "padding": 1, "dilation": 4000, **LAST},
    ),
    "many taps beyond a tile": (
        (1, 8, 14_000),
        {"kernel_size": 7, "stride": 1, "padding": 3, "dilation": 2001, **LAST},
    ),
    "a window wider than the input": ((2, 2, 6, 3), {"kernel_size": 11, "stride": 1, "padding": 5}),
    "global": ((2, 70, 7, 7), {"output_size": 1}),
    "global, long": ((1, 1, 100_003), {"output_size": 1}),
    "uneven windows": ((2, 3, 37, 53), {"output_size": (10, 20)}),
    "large uneven windows": ((1, 3, 130, 190), {"output_size": 7, **LAST}),
    "rows before columns": ((1, 3, 200, 30), {"output_size": (2, 23)}),
    "growing": ((1, 2, 3, 4, 5), {"output_size": (7, 9, 5)}),
    "growing much": ((1, 2, 7, 3), {"output_size": (300, 100)}),
    "an irregular signal": ((1, 1, 18_449), {"output_size": 6666}),
    "growing from one column": ((1, 2, 23, 1), {"output_size": (8, 2)}),
    "a row to a column": ((1, 1, 1, 40_000), {"output_size": (40_000, 1)}),
    "columns to rows": ((1, 2, 4000, 3), {"output_size": (2, 4000)}),
}


def name_of(shape, options):
    return f"{'adaptive_' * ('output_size' in options)}max_pool{len(shape) - 2}d"


def assert_call_matches(call, dtype):
    shape, options = CALLS[call]
    assert_matches_torch(name_of(shape, options), awkward(shape, dtype), **options)


@pytest.mark.parametrize("call", CALLS)
def test_each_path(call):
    assert_call_matches(call, DTYPES[list(CALLS).index(call) % 3])


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_each_path_everywhere(target, reading, call):
    assert_call_matches(
        call, DTYPES[(list(CALLS).index(call) + target.cores + int(target.chip[-1])) % 3]
    )


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_nans_and_subnormals(target, reading, dtype, channels_last):
    x = awkward((2, 3, 9, 8), dtype)
    assert_matches_torch("max_pool2d", x, **RESNET, channels_last=channels_last)


def test_a_nan_is_not_dropped(reading):
    x = np.array([[[np.nan, 1, 5, np.nan], [2, 3, 1, 0]]], np.float32)
    assert np.isnan(functional.max_pool2d(x, 2)).all()
    assert np.isnan(functional.max_pool2d(x, 2, assume_finite=True)).all()
    assert functional.max_pool2d(x, 2, return_indices=True)[1].tolist() == [[[0, 3]]]


@pytest.mark.parametrize("options", [RESNET, {"kernel_size": 2}])
@pytest.mark.parametrize("dtype", DTYPES)
def test_assume_finite_changes_nothing_for_finite_data(target, dtype, options):
    """Sums of these would overflow, and the Scalar engine would flush the last plane."""
    x = awkward((2, 3, 8, 8), dtype).nan_to_num()
    expected = torch.nn.functional.max_pool2d(x.float(), **options)
    assert_same(functional.max_pool2d(x, **options, assume_finite=True), expected)


@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_subnormal_gradients(dtype):
    x = awkward((1, 2, 9, 8)).to(dtype).requires_grad_()
    ours, theirs = functional.max_pool2d(x, **RESNET), torch.nn.functional.max_pool2d(x, **RESNET)
    tiny = torch.full_like(ours, torch.finfo(dtype).smallest_normal / 16)
    assert_same(*(torch.autograd.grad(y, x, tiny)[0] for y in (ours, theirs)))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 2), (1, 2, 2, 5), (1, 2, 5, 2)])
def test_a_dilated_window_that_misses_the_input(shape, channels_last):
    """PyTorch adds the gradient at the index, even where that lies beyond the plane."""
    name, options = name_of(shape, {}), {"kernel_size": 2, "stride": 1, "padding": 1, "dilation": 3}
    x = torch.randn(shape, requires_grad=True)
    assert_matches_torch(name, x, backward=False, channels_last=channels_last, **options)
    result, indices = getattr(functional, name)(x, **options, return_indices=True)
    area = math.prod(shape[2:])
    counts = torch.nn.functional.one_hot(indices.flatten(2), 3 * area).sum(2)[..., :area]
    assert_same(torch.autograd.grad(result.sum(), x)[0], counts.reshape(shape))


@pytest.mark.parametrize(
    ("taps", "stride", "before", "size"),
    [
        (2, 2, 0, 4),
        (4, 1, 1, 7),
        (3, 2, 5, 9),
        (9, 1, 12, 22),
        (2, 3, -2, 2),
        (300, 300, 400, 3),
        (300, 400, 350, 2),
    ],
)
def test_any_padding_before_and_after(taps, stride, before, size):
    """As JAX's `reduce_window` asks, whose windows may lie wholly in the padding."""
    x = awkward((2, 3, 7, 7)).nan_to_num().requires_grad_()
    pooling = Pooling((7, 7), (size, size), (taps,) * 2, (stride,) * 2, (before,) * 2, (1, 1))
    after = (size - 1) * stride + taps - 7 - before
    padded = torch.nn.functional.pad(x, (before, after) * 2, value=-math.inf)
    ours, theirs = (
        apply(MAX_POOL, x, *pooling),
        torch.nn.functional.max_pool2d(padded, taps, stride),
    )
    assert_same(ours, theirs)
    assert_same(apply(MAX_POOL, x.detach(), *pooling), theirs)
    assert_same(*(torch.autograd.grad(y, x, torch.ones_like(y))[0] for y in (ours, theirs)))


@pytest.mark.slow
def test_indices_beyond_24_bits():
    x = torch.zeros(1, 1, 2**24 + 4096, dtype=torch.bfloat16)
    x[..., 1::14] = 1
    assert_matches_torch("max_pool1d", x, 8)
    assert_matches_torch("adaptive_max_pool1d", x, 3)
    assert_matches_torch("max_pool1d", x, 2, 1, 0, 1 << 20)  # A later launch compares by tap.


@st.composite
def calls(draw):
    dims = draw(st.integers(1, 3))
    lengths = [draw(st.just(1) | st.integers(1, 9)) for _ in range(dims)]
    lengths[draw(st.integers(0, dims - 1))] *= draw(st.integers(1, 40))
    shape = draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 5, 47, 64])), *lengths
    if draw(st.integers(0, 3)) == 0:
        return shape, {"output_size": [draw(st.integers(1, min(n + 3, 30))) for n in lengths]}
    kernels = [draw(st.integers(1, min(n + 1, 4)) | st.integers(1, n + 1)) for n in lengths]
    return shape, {
        "kernel_size": kernels,
        "stride": [draw(st.just(k) | st.integers(1, 4)) for k in kernels],
        "padding": [draw(st.integers(0, k // 2)) for k in kernels],
        "dilation": [draw(st.just(1) | st.integers(1, min(n, 3))) for n in lengths],
        "ceil_mode": draw(st.booleans()),
    }


def torch_result(shape, options):
    x, name = awkward(shape), name_of(shape, options)
    try:
        return x, getattr(torch.nn.functional, name)(x, **options, return_indices=True)
    except RuntimeError:
        with pytest.raises(ValueError, match="^kernel_size must fit"):
            getattr(functional, name)(x, **options)
        assume(False)


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("SWEEP_EXAMPLES", 20)))
@given(call=calls(), dtype=st.sampled_from(DTYPES), channels_last=st.booleans())
def test_drawn_calls(target, call, dtype, channels_last):
    x, _ = torch_result(*call)
    assert_matches_torch(name_of(*call), x.to(dtype), channels_last=channels_last, **call[1])


@settings(max_examples=int(os.environ.get("SWEEP_EXAMPLES", 12)))
@given(call=calls(), dtype=st.sampled_from(DTYPES), channels_last=st.booleans(), seed=st.integers())
def test_any_plan_is_right_whatever_the_estimates(monkeypatch, call, dtype, channels_last, seed):
    x, _ = torch_result(*call)
    with monkeypatch.context() as patch:
        estimate_at_random(patch, seed)
        patch.setattr(run, "_planned", run._planned.__wrapped__)
        assert_matches_torch(name_of(*call), x.to(dtype), channels_last=channels_last, **call[1])


@settings(max_examples=40)
@given(call=calls())
def test_the_reference(call):
    x, expected = torch_result(*call)
    assume(expected[0][0, 0].numel() < 2000)
    found = getattr(reference, name_of(*call)[:-2])(x.numpy(), **call[1], return_indices=True)
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(torch.from_numpy(ours), theirs)


def test_numpy_arrays_in_any_layout():
    x = awkward((2, 3, 9, 8))
    turned = np.asfortranarray(x.numpy())
    values, indices = functional.max_pool2d(turned, 3, 2, 1, return_indices=True)
    expected = torch.nn.functional.max_pool2d(x, 3, 2, 1, return_indices=True)
    assert indices.dtype == np.int64 and values.flags.c_contiguous
    for ours, theirs in zip((values, indices), expected, strict=True):
        assert_same(torch.from_numpy(ours), theirs)


def test_a_gradient_of_many_terms_is_rounded_once():
    x = torch.zeros(1, 1, 41, 41, dtype=torch.bfloat16)
    x[..., 20, 20] = math.inf
    result = functional.max_pool2d(x.requires_grad_(), 20, 1)
    assert torch.autograd.grad(result.float().sum(), x)[0][0, 0, 20, 20] == 400


@pytest.mark.slow
def test_a_gradient_whose_windows_span_millions_of_indices():
    assert_matches_torch("max_pool3d", awkward((1, 1, 2, 2050, 2050)), (2, 4, 4))


@pytest.mark.slow
def test_a_gradient_reaches_a_tap_that_lies_millions_of_indices_into_its_window():
    x = torch.zeros(1, 1, 3, 1920, 1920)
    x[0, 0, 2, ::3, ::3] = 1
    x.requires_grad_()
    assert_same(torch.autograd.grad(functional.max_pool3d(x, 3).sum(), x)[0], x.detach())
