"""The `gather` kernel."""

import numpy as np
import pytest

from nki_samples import SENTINEL, gather
from nki_samples._reference import lanes as reference
from nki_samples._runtime.launch import launch
from nki_samples.emulator._trace import recording
from tests.functional.indexing.support import DTYPES, bits, random_indices
from tests.support import assert_close, random_array


@pytest.mark.parametrize(
    ("shape", "lanes"),
    [((1,), 1), ((9, 2, 3), 17), ((300, 5), 2200), ((3, 4100), 5), ((200, 768), 130)],
)
def test_shapes(target, shape, lanes):
    table, indices = random_array(shape), random_indices(shape[0], lanes)
    np.testing.assert_array_equal(launch(gather, table, indices), reference.gather(table, indices))


@pytest.mark.emulator
@pytest.mark.parametrize("newest", [True, False], ids=["NKI 0.7", "older"])
@pytest.mark.parametrize(("width", "lanes"), [(1, 9001), (3, 4223)])
def test_batches_where_they_compile(target, monkeypatch, newest, width, lanes):
    """In float16 with an odd width, the two cores could also meet within a word."""
    monkeypatch.setattr("nki_samples._kernels.rows.HAS_NKI_0_7", newest)
    table, indices = random_array((300, width), "float16"), random_indices(300, lanes)
    with recording(values=True) as launches:
        result = launch(gather, table, indices, 7)
    np.testing.assert_array_equal(result, reference.gather(table, indices, 7))
    most = max(len(step.indices) for step in launches[0].cores[0] if step.indices is not None)
    assert (most > 128) == (newest and target.chip != "trn1")


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_bits_are_kept(dtype):
    table = random_array((50, 200), "int32").view(dtype)
    indices = np.arange(50, dtype=np.uint32)[::-1].reshape(50, 1).copy()
    np.testing.assert_array_equal(bits(launch(gather, table, indices)), bits(table[::-1]))


@pytest.mark.parametrize(
    ("dtype", "fill_value"),
    [
        *(("int32", value) for value in (-1, 2**24 + 1, SENTINEL, -(2**31), -65537, 3.0)),
        *(("float32", np.nan), ("bfloat16", -np.inf), ("float16", -2), ("float32", 0.1)),
    ],
)
def test_fill_value(dtype, fill_value):
    table, indices = random_array((4, 3), dtype), np.array([-1, 2, 4, SENTINEL], np.int32)
    result = launch(gather, table, indices, fill_value)
    assert result.dtype == table.dtype
    assert_close(result, reference.gather(table, indices, fill_value))


def test_the_last_row_beyond_float32():
    table = np.zeros(2**24 + 1, np.float16)
    table[-2:] = 1, 2
    indices = np.array([2**24 - 1, 2**24, 2**24 + 1], np.int32)
    assert launch(gather, table, indices, 7).tolist() == [1, 2, 7]


@pytest.mark.emulator
def test_sentinels_never_reach_the_dma(target):
    with recording(values=True) as launches:
        launch(gather, random_array((8, 4)), np.array([SENTINEL, 3, 8, -2], np.int32))
    addressed = [i.indices for core in launches[0].cores for i in core if i.indices is not None]
    assert set(np.concatenate(addressed).tolist()) == {-1, 3}
