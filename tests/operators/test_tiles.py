"""The tiler and its walker, with an operator that copies every `stride`th element."""

import math

import numpy as np
import pytest

from nki_samples._kernels.regions import load, own_tiles, product, room_for, store
from nki_samples._operators import costs
from nki_samples._operators.axis import Axis, Unchanged
from nki_samples._operators.tiles import Work, tile
from nki_samples._runtime.launch import launch
from nki_samples._runtime.nki import nisa, nki, nl
from nki_samples.emulator import profile


def strided_axis(length, stride):
    """Its first and last outputs are of kinds of their own, as if an edge clipped them."""
    pattern = np.zeros((3, length // stride), np.int32)
    pattern[0], pattern[1] = np.arange(length // stride) * stride, stride
    pattern[2, [0, -1]] = 1, 2
    return Axis(length, length // stride, pattern)


@nki.jit
def strided_kernel(src, shape, strides, regions, indices):
    dst = nl.ndarray(shape, dtype=src.dtype, buffer=nl.shared_hbm)
    for part in own_tiles(regions, indices):
        starts, counts = [], []
        for axis in range(len(shape)):
            starts.append(part.starts[axis] * strides[axis])
            counts.append(part.counts[axis] * strides[axis])
        data = load(src, part.group, starts, counts)
        pattern = [[data.shape[1], part.group.partitions]]
        for axis in range(len(shape)):
            pattern.append(
                [strides[axis] * product(counts[axis:]) // counts[axis], part.counts[axis]]
            )
        result = room_for(part.group.partitions, product(part.counts), src.dtype)
        picked = data.ap(pattern=pattern)
        nisa.tensor_copy(
            dst=result[0 : part.group.partitions, :], src=picked, engine=nisa.engine.vector
        )
        store(dst, part, result)
    return dst


def work(blocks, sources, outputs):
    return Work(costs.instruction_cycles(math.prod(sources)), math.prod(sources) <= 8192)


def strided(x, strides, cores):
    pairs = zip(x.shape, strides, strict=True)
    axes = [Unchanged(n) if step == 1 else strided_axis(n, step) for n, step in pairs]
    tiling = tile(axes, work, (x.itemsize,), (x.itemsize,), cores)
    shape = tuple(axis.output_length for axis in axes)
    return launch(strided_kernel, x, shape, strides, tiling.regions, tiling.indices)


SHAPES = [
    ((1, 2), (1, 2)),
    ((1, 100_001), (1, 3)),
    ((3, 315, 299), (1, 2, 2)),
    ((131, 31, 75), (1, 2, 2)),
    ((1001, 7, 7), (1, 1, 2)),
    ((1, 57, 59, 65), (1, 2, 2, 1)),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("shape", "strides"), SHAPES, ids=str)
def test_every_output_is_made_from_its_own_window(target, shape, strides, dtype):
    x = np.random.default_rng(0).random(shape).astype(dtype)
    picks = tuple(slice(0, n - n % step, step) for n, step in zip(shape, strides, strict=True))
    np.testing.assert_array_equal(strided(x, strides, target.cores), x[picks])


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((1, 20_000_001), (1, 2)),
        ((3, 2001, 3001), (1, 2, 2)),
        ((150, 351, 351), (1, 2, 2)),
        ((1, 225, 225, 320), (1, 2, 2, 1)),  # channels last
        ((100, 2900, 2900), (1, 2, 2)),  # whose planes lie over 32 MiB apart
    ],
    ids=str,
)
def test_any_number_of_planes_fills_the_partitions(monkeypatch, shape, strides):
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn2")
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "2")
    x = np.empty(shape, np.float32)
    report = profile(lambda: strided(x, strides, 2), values=False)()
    moved = x.nbytes * (1 + 1 / math.prod(strides))
    assert report.time_ns < 1.3 * moved / costs.ROOFLINE_BYTES_PER_NS / 2
