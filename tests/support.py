"""Seeded data and the comparison that every test shares."""

import random
from pathlib import Path

import ml_dtypes
import numpy as np

from nki_samples._host.arrays import is_tensor, to_numpy
from nki_samples._reference import TOLERANCES, relative_error

ROOT = Path(__file__).parents[1]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = ("float32", "bfloat16", "float16")


def random_array(shape, dtype="float32", seed=0):
    """Standard normal values, or integers over the dtype's whole range."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape, np.float32).astype(dtype)


def as_numpy(array):
    """A NumPy array of the same dtype, from a tensor on any device or a JAX array."""
    return to_numpy(array.cpu()) if is_tensor(array) else np.asarray(array)


def assert_close(actual, expected, terms=0.0):
    """`actual` is within its dtype's tolerance of `expected`, with the same NaNs and infinities.

    Pass the summands as `terms` where they may cancel.
    """
    actual, expected = as_numpy(actual), as_numpy(expected)
    assert actual.shape == expected.shape
    assert relative_error(actual, expected, as_numpy(terms)) <= TOLERANCES[actual.dtype.name]


def estimate_at_random(patch, seed):
    """So that planners choose any tiles, forms, masks and launches that they can."""
    rng = random.Random(seed)
    patch.setattr("nki_samples._operators.costs.tile_ns", lambda *_: (rng.uniform(1e3, 1e8), 0))
    patch.setattr("nki_samples._operators.passes.ways.Way.cycles", lambda *_: rng.random())
