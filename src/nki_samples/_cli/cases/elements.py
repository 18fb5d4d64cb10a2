"""Indexing by element, along several axes, and of eight bytes: all of it rows to the kernels."""

from functools import partial
from typing import Any

import numpy as np

from nki_samples import functional
from nki_samples._cli.case import Case, backward, function, of_call, random, random_rows, zeros
from nki_samples._host.arrays import namespace
from nki_samples._host.spelling import spell_shape
from nki_samples._reference import lanes


def _take(x: np.ndarray, index: np.ndarray, dim: int) -> Case:
    return function("take_along_dim", None, x, index, dim=dim).but(
        reference=lambda x, index: np.take_along_axis(x, index, dim),
        torch_call=lambda x, index: x.take_along_dim(index.long(), dim),
    )


def _reduce(x: np.ndarray, index: np.ndarray, src: np.ndarray, **options: Any) -> Case:
    """Along the first axis. The index is expanded to the shape of `src`."""

    def call(x: Any, index: Any, src: Any) -> Any:
        expanded = namespace(index).broadcast_to(index, src.shape)
        return functional.scatter_reduce(x, 0, expanded, src, **options)

    def in_torch(x: Any, index: Any, src: Any) -> Any:
        return x.scatter_reduce(0, index.long().expand_as(src), src, **options)

    case = of_call("scatter_reduce", call, x, index, src).but(options=options, torch_call=in_torch)
    return case.but(reference=partial(lanes.scatter_reduce, **options))


def _histogram(table: np.ndarray, count: int) -> Case:
    def call(table: Any, places: Any) -> Any:
        return functional.scatter(table, (places[0], places[1]), 1.0)

    def reference(table: np.ndarray, places: np.ndarray) -> np.ndarray:
        np.add.at(table, tuple(places), 1)
        return table

    case = of_call("scatter", call, table, random_rows(min(table.shape), (2, count)))
    return case.but(reference=reference, options={"axes": 2})


def to_check() -> list[Case]:
    table, src = random((20, 6), "bfloat16"), random((150, 6), "bfloat16", 1)
    return [
        _take(random((5, 30)), random_rows(30, (5, 40)), 1),
        _take(random((30, 3), "int64"), random_rows(30, (40, 1)), 0),
        _reduce(table, random_rows(20, (150, 1)), src, reduce="mean", include_self=False),
        _reduce(table, random_rows(20, (150, 6)), src, reduce="amax"),
        _histogram(zeros((9, 7)), 200),
    ]


def to_time() -> list[Case]:
    """The tokens that a vision transformer keeps, a loss's logits, and a graph's messages."""
    cases = []
    for shape, picks in ((32, 196, 768), (32, 49, 1)), ((4096, 1000), (4096, 1)):
        name = f"take_along_dim {spell_shape(shape)} at {spell_shape(picks)}"
        case = _take(zeros(shape), random_rows(shape[1], picks), 1).but(name=name)
        cases += [case, backward(case)]
    graph = zeros((16384, 64)), random_rows(16384, (65536, 1)), zeros((65536, 64))
    for reduce in ("sum", "mean", "amax"):
        case = _reduce(*graph, reduce=reduce)
        cases.append(case.but(name=f"scatter_reduce {reduce} 16384x64, 65536 expanded lanes"))
    return [*cases, _histogram(zeros((256, 256)), 16384).but(name="scatter 256x256 at 2x16384")]
