"""What both the scatter and the gather kernels assert of their arguments."""

from nki_samples._kernels.chip import is_float, itemsize
from nki_samples._kernels.rules import size_problem
from nki_samples._runtime.nki import Tensor, nl


def check_lookup(name: str, table: Tensor, indices_name: str, indices: Tensor) -> None:
    """Assert that `indices` can pick rows of `table`."""
    assert len(table.shape) >= 1, f"{name} must have at least 1 dimension, got shape {table.shape}"
    assert is_float(table.dtype) or table.dtype == nl.int32, (
        f"{name} must be float32, bfloat16, float16 or int32, got {table.dtype}"
    )
    check_extent(name, table.shape, table.dtype)
    assert len(indices.shape) == 1 or (len(indices.shape) == 2 and indices.shape[1] == 1), (
        f"{indices_name} must have shape (K,) or (K, 1), got {indices.shape}"
    )
    assert indices.dtype == nl.int32 or indices.dtype == nl.uint32, (
        f"{indices_name} must be int32 or uint32, got {indices.dtype}"
    )
    check_extent(indices_name, indices.shape, indices.dtype)


def check_extent(name: str, shape: tuple[int, ...], dtype: str) -> None:
    assert 0 not in shape, f"{name} must have no empty axis, got shape {shape}"
    problem = size_problem(name, shape, itemsize(dtype))
    assert problem == "", problem


def lanes_shape(table: Tensor, indices: Tensor) -> tuple[int, ...]:
    """The shape of one row of `table` for each index."""
    return tuple([indices.shape[0]] + list(table.shape[1:]))
