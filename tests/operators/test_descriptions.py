"""What every operator's description must keep: its schema, and the size limit under `vmap`."""

from pathlib import Path

import pytest
import torch

from nki_samples import functional, torch_ops  # noqa: F401
from nki_samples._host.observers import observing
from nki_samples._operators import OPERATORS


def test_the_schemas_are_those_that_saved_programs_hold():
    """Some follow from a record's fields. A new parameter comes last, with a default."""
    found = {str(getattr(torch.ops.nki_samples, each.name).default._schema) for each in OPERATORS}
    assert found == set(Path(__file__).with_name("schemas.txt").read_text().splitlines())


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def sample(input, grid):
    return functional.grid_sample(input, grid, align_corners=False)


TABLE, IMAGE = meta(2**20, 2**9), meta(1, 2**9, 2**10, 2**10)  # 2 GiB each
ROWS, GRID = meta(5, dtype=torch.int32), meta(1, 2, 3, 2)


@pytest.mark.parametrize(
    ("function", "arrays", "axes", "calls"),
    [
        (functional.gather, (TABLE, ROWS), (None, 0), 1),
        (functional.gather, (TABLE, ROWS), (0, None), 3),
        (functional.gather, (TABLE[:9], ROWS), (0, 0), 1),
        (functional.scatter, (TABLE, ROWS, TABLE[:5]), (None, 0, None), 3),
        (functional.scatter, (TABLE[:9], ROWS, TABLE[:5]), (None, 0, None), 1),
        (sample, (IMAGE, GRID), (None, 0), 1),
        (sample, (IMAGE, GRID), (0, None), 3),
        (lambda x: functional.max_pool2d(x, 2), (IMAGE,), (0,), 3),
    ],
)
def test_mapped_calls_are_one_call_if_that_fits(function, arrays, axes, calls):
    pairs = zip(arrays, axes, strict=True)
    mapped = [array if axis is None else array.expand(3, *array.shape) for array, axis in pairs]
    made = []
    with observing(lambda operator, *_: made.append(operator)):
        result = torch.vmap(function, axes)(*mapped)
    assert result.shape == (3, *function(*arrays).shape)
    assert len(made) == calls


@pytest.mark.parametrize(
    "function",
    [
        lambda table, rows: functional.embedding_bag(rows, table, mode="mean"),
        lambda table, rows: functional.take_along_dim(table, rows),
        lambda table, rows: functional.gather(table.long(), rows),
    ],
)
def test_a_map_over_no_tables_and_no_indices_is_empty(function):
    table, rows = torch.ones(4, 3), torch.zeros(2, 5, dtype=torch.int64)
    result = torch.vmap(function)(table[None][:0], rows[None][:0])
    assert result.shape == (0, *function(table, rows).shape)
