"""`assume_finite=True`, and the Tensor engine that it allows."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nki_samples import functional
from nki_samples._host.arrays import to_tensor
from nki_samples._operators.resample import run, vector
from nki_samples.emulator._trace import recording
from tests.functional.spatial.oracles import random_like, reference, reference_gradient
from tests.functional.spatial.strategies import LARGE, valid_calls
from tests.pytorch_samples import op_db
from tests.support import FLOATS, assert_close, random_array

DTYPES = st.sampled_from(FLOATS)


@pytest.fixture
def eager_products(monkeypatch):
    """Use the Tensor engine wherever it can do the job, however slowly."""
    usual = vector.plan
    monkeypatch.setattr(vector, "plan", lambda *call: call[-1].launches or usual(*call))
    monkeypatch.setattr(run, "_planned", run._planned.__wrapped__)


def finite(name, x, *args, **kwargs):
    return getattr(functional, name)(x, *args, **kwargs, assume_finite=True)


def assert_both_ways(name, x, *args, channels_last=False, **kwargs):
    """Against PyTorch in float32, on a tensor that has its channels first."""
    there, back = ((1, -1), (-1, 1)) if channels_last else ((0, 0), (0, 0))
    ours, theirs = x.detach().requires_grad_(), x.detach().float().requires_grad_()
    actual = finite(name, ours.movedim(*there), *args, **kwargs, channels_last=channels_last)
    actual = actual.movedim(*back)
    expected = getattr(torch.nn.functional, name)(theirs, *args, **kwargs)
    assert actual.dtype == x.dtype
    assert_close(actual, expected, terms=x)
    grad = random_like(actual)
    actual.backward(grad)
    expected.backward(grad.float())
    assert_close(ours.grad, theirs.grad, terms=grad)


@settings(max_examples=25)
@given(valid_calls(), DTYPES)
def test_drawn_calls_and_their_gradients(target, eager_products, call, dtype):
    name, shape, kwargs = call
    values = random_array(shape, dtype)
    x = to_tensor(values).requires_grad_()
    result = finite(name, x, **kwargs)
    assert_close(result, reference(name, values, **kwargs), terms=values)
    grad = random_like(result)
    result.backward(grad)
    assert_close(x.grad, reference_gradient(name, shape, grad, **kwargs), terms=grad)


@pytest.mark.slow
@settings(max_examples=25)
@given(valid_calls(LARGE, channels=(1, 3)), DTYPES)
def test_drawn_calls_that_cross_blocks(target, eager_products, call, dtype):
    name, shape, kwargs = call
    x = random_array(shape, dtype)
    assert_close(finite(name, x, **kwargs), reference(name, x, **kwargs), terms=x)


BILINEAR = {"mode": "bilinear", "align_corners": True}
LAST = {"channels_last": True}
CROSSINGS = {
    "chunks": ("interpolate", (1, 3, 129, 257), {"size": (300, 515), **BILINEAR}),
    "tiles": ("interpolate", (1, 1, 700, 40), {"size": (1300, 150), **BILINEAR}),
    "strips": ("interpolate", (1, 1, 20, 1100), {"size": (131, 2300), "mode": "bicubic"}),
    "stacks": ("interpolate", (1, 23, 65, 140), {"size": (97, 130), **BILINEAR}),
    "gaps": ("interpolate", (1, 2, 600, 1500), {"size": (3, 4), "mode": "nearest"}),
    "long sums": ("adaptive_avg_pool2d", (1, 3, 700, 650), {"output_size": (3, 2)}),
    "small planes": ("avg_pool2d", (1, 300, 23, 19), {"kernel_size": 3, "stride": 1, "padding": 1}),
    "volume": ("interpolate", (1, 5, 20, 14, 18), {"size": (33, 29, 31), "mode": "trilinear"}),
    "signals": ("interpolate", (3, 50, 900), {"size": 377, "mode": "linear"}),
    "colours": ("interpolate", (2, 3, 150, 170), {"size": (67, 201), "mode": "bicubic", **LAST}),
    "groups": ("interpolate", (1, 40, 70, 50), {"size": (135, 99), **BILINEAR, **LAST}),
    "features": ("interpolate", (1, 300, 14, 14), {"size": 24, "mode": "bicubic", **LAST}),
}


@pytest.mark.emulator
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("crossing", CROSSINGS)
def test_sizes_that_cross_each_boundary(eager_products, crossing, dtype):
    name, shape, kwargs = CROSSINGS[crossing]
    assert_both_ways(name, to_tensor(random_array(shape, dtype)), **kwargs)
    last = kwargs.get("channels_last")
    x = np.zeros((shape[0], *shape[2:], shape[1]) if last else shape, dtype)
    assert kernels(lambda: finite(name, x, **kwargs)) == ["tensor_resample_kernel"]


@pytest.mark.parametrize(
    "op",
    [
        op
        for op in op_db
        if op.name == "nn.functional.interpolate" or "avg_pool" in op.name
        if op.variant_test_name != "lanczos"
    ],
    ids=lambda op: op.full_name,
)
def test_pytorchs_samples(eager_products, op):
    for sample in op.reference_inputs("cpu", torch.float32):
        if sample.input.is_floating_point() and sample.input.numel():
            name = op.name.removeprefix("nn.functional.")
            assert_both_ways(name, sample.input, *sample.args, **sample.kwargs)


@settings(max_examples=15)
@given(valid_calls(), DTYPES, st.sampled_from([np.nan, np.inf, -np.inf]), st.integers(0))
def test_a_non_finite_value_may_spread_but_is_never_lost(
    target, eager_products, call, dtype, value, position
):
    name, shape, kwargs = call
    x = random_array(shape, dtype)
    x.flat[position % x.size] = value
    result, expected = finite(name, x, **kwargs), reference(name, x, **kwargs)
    assert_close(result, np.where(np.isnan(result), np.nan, expected), terms=x)


@pytest.mark.parametrize(
    ("dtype", "scale", "divisor"),
    [("float16", 3e4, 10_000), ("float16", 1e-7, 1), ("bfloat16", 1, 10**7), ("bfloat16", 1e30, 7)],
)
def test_neither_weights_nor_partial_sums_leave_the_range_of_16_bits(
    eager_products, dtype, scale, divisor
):
    x = (scale * np.random.default_rng(0).uniform(1, 2, (1, 2, 200, 200))).astype(dtype)
    kwargs = {"kernel_size": 40, "stride": 8, "divisor_override": divisor}
    assert_close(finite("avg_pool2d", x, **kwargs), reference("avg_pool2d", x, **kwargs))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_roundings_do_not_add_up_on_flat_pictures(eager_products, dtype):
    """Every value of one binade, each as a plane."""
    x = np.broadcast_to(np.linspace(1, 2, 129)[:, None, None], (1, 129, 23, 140)).astype(dtype)
    result = finite("interpolate", x, size=(9, 201), mode="bicubic", antialias=True)
    assert_close(result, np.broadcast_to(x[..., :1, :1], result.shape))


def test_float16_is_rounded_once(eager_products):
    """Neither its weights nor its half-made sums may add a rounding."""
    x, kwargs = random_array((1, 3, 150, 140), "float16"), {"size": (201, 530), "mode": "bicubic"}
    result, exact = finite("interpolate", x, **kwargs), reference("interpolate", x, **kwargs)
    assert (np.abs(result - exact) <= np.spacing(np.abs(result)) / 2 + 1e-4).all()


@pytest.mark.parametrize(
    "kwargs", [{"size": (101, 67), **BILINEAR}, {"size": 11, "mode": "bilinear", "antialias": True}]
)
@pytest.mark.parametrize("dtype", FLOATS)
def test_products_keep_the_largest_number_finite(eager_products, dtype, kwargs):
    x = np.full((1, 7, 137, 153), ml_dtypes.finfo(dtype).max, dtype)
    result = finite("interpolate", x, **kwargs)
    assert_close(result, np.full(result.shape, float(x.flat[0])))


@pytest.mark.parametrize("dtype", ["bfloat16", "uint8"])
@pytest.mark.parametrize(
    "shape", [(1, 1, 9, 11), (1, 3, 157, 149), (1, 1, 30, 2300), (1, 37, 21, 45)]
)
def test_the_cores_share_no_word_of_odd_rows(target, eager_products, shape, dtype):
    x, size = random_array(shape, dtype), (shape[2] * 2 + 1, shape[3] * 2 - 3)
    result = finite("interpolate", x, size, mode="bilinear").astype(np.float32)
    expected = reference("interpolate", x.astype(np.float32), size=size, mode="bilinear")
    assert np.abs(result - expected).max() <= (1 if dtype == "uint8" else 0.05)


def kernels(call):
    with recording() as launches:
        call()
    return [launch.kernel for launch in launches]


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("shape", "dtype", "kwargs", "by_products"),
    [
        ((1, 3, 480, 640), "float32", {"size": 224, "mode": "bicubic", "antialias": True}, True),
        ((1, 16, 256, 256), "bfloat16", {"scale_factor": 2, **BILINEAR}, True),
        ((1, 256, 64, 64), "float32", {"scale_factor": 2}, False),
        ((8, 512, 7, 7), "float32", {"size": 1, "mode": "area"}, False),
        ((1, 1, 400_000), "bfloat16", {"scale_factor": 2, "mode": "linear"}, False),
    ],
)
def test_only_the_keyword_brings_in_the_tensor_engine(shape, dtype, kwargs, by_products):
    x = np.zeros(shape, dtype)
    for keyword in (False, True):
        launched = kernels(partial(functional.interpolate, x, **kwargs, assume_finite=keyword))
        assert ("tensor_resample_kernel" in launched) == (keyword and by_products)
