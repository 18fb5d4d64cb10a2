"""How the kernels move strips of lanes."""

import numpy as np
import pytest

from nki_samples._kernels.strips import Section, load_strips, own_strips, sections, store_strips
from nki_samples._runtime.launch import launch
from nki_samples._runtime.nki import nki, nl
from nki_samples.emulator import profile
from tests.support import random_array


@nki.jit
def first_columns(matrix):
    result = nl.ndarray((matrix.shape[0], 4), dtype=matrix.dtype, buffer=nl.shared_hbm)
    strips = own_strips(result, 2)[0]
    store_strips(result, strips, load_strips(matrix, strips, Section(0, 2, 0, 4)))
    return result


@pytest.mark.emulator
@pytest.mark.filterwarnings("error")
def test_strips_32_mib_apart_move_64_at_a_time():
    matrix = np.broadcast_to(np.float32(0), (131, 2**22))
    report = profile(lambda: first_columns(matrix), values=False)()
    assert report.hbm_bytes == 2 * 131 * 4 * 4


@nki.jit
def copy_by_sections(matrix, most_steps):
    result = nl.ndarray(matrix.shape, dtype=matrix.dtype, buffer=nl.shared_hbm)
    for strips in own_strips(result, most_steps):
        for section in sections(strips, 2, matrix.shape[1], 2):
            store_strips(result, strips, load_strips(matrix, strips, section), section)
    return result


@pytest.mark.parametrize("most_steps", [1, 5])
@pytest.mark.parametrize("length", [1, 127, 1026, 1279])
def test_sections_cover_every_lane_once(target, length, most_steps):
    """The last strip may end before a section, within it or after it."""
    matrix = random_array((length, 3), "float16")
    assert np.array_equal(launch(copy_by_sections, matrix, most_steps), matrix)
