"""Probes of gathers and scatters."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_samples._kernels.rows import GatherOrder, gather_columns, pick_rows
from nki_samples._runtime.nki import nisa, nki, nl
from tests.hardware.probing import load, rows_of, tile
from tests.support import random_array

pytestmark = pytest.mark.frameworks("numpy")

# The last column counts: even lanes name distinct rows, and odd ones are skipped.
LANES = np.int32([[0, -1 if lane % 2 else 30 - 2 * lane] for lane in range(16)])
ROWS = LANES[::2, 1]


@nki.jit
def skipping_gather(table, lanes, fill):
    result = nl.ndarray((16, 1), dtype=table.dtype, buffer=nl.shared_hbm)
    picked = tile((16, 1), table.dtype)
    nisa.memset(dst=picked, value=fill)
    nisa.dma_copy(dst=picked, src=rows_of(table, load(lanes), 2, 1), oob_mode=nisa.oob_mode.skip)
    nisa.dma_copy(dst=result, src=picked)
    return result


def test_skipping_gather(probe):
    table = random_array((32, 3), "bfloat16")
    expected = np.where(LANES[:, 1] < 0, np.nan, table[LANES[:, 1], 2].astype(np.float32))
    assert_array_equal(
        probe("skipping_gather", table, LANES, np.nan).astype(np.float32).ravel(), expected
    )

    table = np.zeros((2**24 + 2, 3), "bfloat16")
    table[-1] = 5
    assert_array_equal(
        probe("skipping_gather", table, np.full((16, 1), 2**24 + 1, np.int32), 7.0), 5
    )

    table, lanes = random_array((32, 3)), np.arange(2048, dtype=np.int32).reshape(128, 16) % 31 - 1
    runs = np.where(lanes[..., None] < 0, 7, np.concatenate([table[lanes], table[lanes + 1]], 2))
    assert_array_equal(probe("batched_gather", table, lanes), runs.reshape(128, -1))


@nki.jit
def batched_gather(table, lanes):
    """Runs of two rows, by as many columns of indices at a time as the chip and NKI take."""
    result = nl.ndarray((128, 16 * 6), dtype=table.dtype, buffer=nl.shared_hbm)
    rows = load(lanes)
    columns = gather_columns(rows, 6 * 4)
    order = GatherOrder(rows, columns)
    for first in range(0, 16, columns):
        picked = tile((128, columns * 6), table.dtype)
        nisa.memset(dst=picked, value=7.0)
        in_hbm, on_chip = pick_rows(table, order.at(first), 0, 6, picked)
        nisa.dma_copy(dst=on_chip, src=in_hbm, oob_mode=nisa.oob_mode.skip)
        nisa.dma_copy(dst=result[:, first * 6 : (first + columns) * 6], src=picked)
    return result


@nki.jit
def ordered_scatters(table, lanes):
    """Each core counts in its own word of each row. Then they take turns to count in both."""
    cores, core, rows = nl.num_programs(axes=0), nl.program_id(0), load(lanes)
    for _ in range(8):
        count_up(rows_of(table, rows, 2 * core, 4 // cores), (16, 4 // cores))
    for turn in range(8):
        if cores > 1:
            nisa.core_barrier(data=table, cores=(0, 1))
        if turn % cores == core:
            count_up(rows_of(table, rows, 0, 4), (16, 4))
    return table


def count_up(target, shape):
    counts = tile(shape, nl.bfloat16)
    nisa.memset(dst=counts, value=0.0)
    nisa.dma_copy(dst=counts, src=target, oob_mode=nisa.oob_mode.skip)
    nisa.tensor_scalar(dst=counts, data=counts, op0=nl.add, operand0=1.0)
    nisa.dma_copy(dst=target, src=counts, oob_mode=nisa.oob_mode.skip)


def scratch_by_core(shape, cores):
    buffer = nl.shared_hbm if cores > 1 else nl.private_hbm
    sums = []
    for number in range(cores):
        sums.append(nl.ndarray(shape, dtype=nl.float32, buffer=buffer, name=f"sums_{number}"))
    return sums


@nki.jit
def adding_scatters(x):
    """Each core adds into scratch memory of its own, then reads the other's."""
    result = nl.ndarray(x.shape, dtype=nl.float32, buffer=nl.shared_hbm)
    cores, core = nl.num_programs(axes=0), nl.program_id(0)
    sums = scratch_by_core(x.shape, cores)
    rows, data, total = tile((128, 1), nl.int32), load(x), tile(x.shape, nl.float32)
    nisa.iota(dst=rows, pattern=[[0, 1]], offset=0, channel_multiplier=1)
    nisa.memset(dst=total, value=0.0)
    target = rows_of(sums[core], rows, 0, x.shape[1])
    nisa.dma_copy(dst=target, src=total)
    for _ in range(8):
        nisa.dma_compute(dst=target, srcs=[target, data], reduce_op=nl.add)
    if cores > 1:
        for written in sums:
            nisa.core_barrier(data=written, cores=(0, 1))
    nisa.dma_copy(dst=total, src=sums[cores - 1 - core])
    nisa.dma_copy(dst=result, src=total)
    return result


def test_ordered_scatters(probe):
    expected = np.ones((32, 4))
    expected[ROWS] += 16
    assert_array_equal(probe("ordered_scatters", np.ones((32, 4), "bfloat16"), LANES), expected)

    x = random_array((128, 16), "bfloat16")
    assert_array_equal(probe("adding_scatters", x), 8 * x.astype(np.float32))
