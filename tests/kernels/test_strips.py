"""How the kernels move strips of lanes."""

import numpy as np
import pytest

from nki_samples._kernels.strips import Section, Strips, load_strips, store_strips
from nki_samples._runtime.nki import nki, nl
from nki_samples.emulator import profile


@nki.jit
def first_columns(matrix):
    result = nl.ndarray((matrix.shape[0], 4), dtype=matrix.dtype, buffer=nl.shared_hbm)
    strips = Strips(0, matrix.shape[0], 2)
    store_strips(result, strips, load_strips(matrix, strips, Section(0, 2, 0, 4)))
    return result


@pytest.mark.emulator
@pytest.mark.filterwarnings("error")
def test_strips_32_mib_apart_move_64_at_a_time():
    matrix = np.broadcast_to(np.float32(0), (131, 2**22))
    report = profile(lambda: first_columns(matrix), values=False)()
    assert report.hbm_bytes == 2 * 131 * 4 * 4
