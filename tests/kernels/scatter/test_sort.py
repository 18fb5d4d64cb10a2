"""The sort alone, so that it can be given tables too long to allocate."""

import numpy as np
import pytest

from nki_samples._kernels.chip import core_count
from nki_samples._kernels.rows import mask_inactive
from nki_samples._kernels.scatter import sort
from nki_samples._kernels.scatter.sort import KEY_LIMIT, load_sorted, sort_lanes
from nki_samples._runtime.launch import launch
from nki_samples._runtime.nki import nisa, nki, nl


@nki.jit
def sorted_lanes(indices, row_count):
    length = indices.shape[0] // 8
    result = nl.ndarray((2, 8, length), dtype=nl.int32, buffer=nl.shared_hbm)
    keys = sort_lanes(indices, row_count, core_count())
    parts = load_sorted(keys, [[length, 8], [1, length]], 0)
    mask_inactive(parts[0], row_count)
    for part in range(2):
        nisa.dma_copy(dst=result[part], src=parts[part])
    return result


def check(row_count, lane_count):
    rng = np.random.default_rng(0)
    ends = [0, 1, row_count - 2, row_count - 1, row_count, -1, -(2**31)]
    indices = rng.choice([*ends, *rng.integers(0, row_count, 200)], lane_count).astype(np.int32)
    rows, lanes = launch(sorted_lanes, indices[:, None], row_count).reshape(2, -1)

    (active,) = np.nonzero((indices >= 0) & (indices < row_count))
    count = len(active)
    assert sorted(lanes[:count]) == list(active) and (indices[lanes[:count]] == rows[:count]).all()
    assert np.count_nonzero(np.diff(rows[:count])) == len(set(rows[:count])) - 1
    assert (rows[count:] == -1).all()


@pytest.mark.parametrize("row_count", [1, KEY_LIMIT >> 10, (KEY_LIMIT >> 10) + 1, 2**31 - 1])
def test_the_lanes_of_a_row_end_up_together(target, row_count):
    check(row_count, 1000)


@pytest.mark.parametrize("row_count", [1000, 2**31 - 1])
def test_tiles_meet_in_hbm(target, monkeypatch, row_count):
    monkeypatch.setattr(sort, "TILE_BITS", 13)
    check(row_count, 20_000)
