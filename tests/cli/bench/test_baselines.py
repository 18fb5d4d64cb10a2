"""A speed-up means something only if the baseline computes the same result."""

import numpy as np
import pytest

from nki_samples._cli.baselines.lanes import corner_gathers, gather_add_scatter
from nki_samples._cli.baselines.spatial import average_pool, interpolate_2x
from nki_samples._reference import lanes
from nki_samples._reference import spatial as reference
from nki_samples._runtime.launch import launch
from tests.support import assert_close, random_array


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "shape",
    [
        (2, 65, 21, 5),  # two batches of planes, and a short last window
        (1, 2, 1, 1),
        (1, 1, 12, 1500),  # fewer than ten rows fit
        (1, 3, 6, 12, 4),
        (1, 2, 1, 2, 3),
    ],
)
def test_interpolation(target, shape, dtype):
    x = random_array(shape, dtype)
    mode = "bilinear" if x.ndim == 4 else "trilinear"
    assert_close(launch(interpolate_2x, x), reference.interpolate(x, scale_factor=2, mode=mode))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("shape", "size"), [((130, 7, 8), 3), ((2, 21, 2001), 2)])
def test_pooling(target, shape, size, dtype):
    x = random_array(shape, dtype)
    assert_close(launch(average_pool, x, size), reference.avg_pool(x, size))


def test_scatter_add_of_lanes_that_differ(target):
    table, values = random_array((300, 5)), random_array((200, 5), seed=1)
    indices = np.random.default_rng(0).permutation(300)[:200].astype(np.int32)
    expected = lanes.scatter(table, indices, values)
    assert_close(launch(gather_add_scatter, table, indices, values), expected)


def test_gathers(target):
    table, indices = random_array((50, 3)), np.arange(384, dtype=np.int32).reshape(128, 3) % 50
    assert_close(launch(corner_gathers, table, indices), table[indices])
