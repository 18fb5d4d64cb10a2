"""Scatter and gather."""

from functools import partial
from typing import Any

import numpy as np

from nki_samples import SENTINEL
from nki_samples._cli.baselines.lanes import gather_add_scatter
from nki_samples._cli.case import (
    TRN2_BOTH_CORES,
    Case,
    Shape,
    function,
    gradient,
    kernel,
    random,
    zeros,
)
from nki_samples._reference import lanes
from nki_samples._runtime.launch import launch


def _indices(rows: int, count: int = 200) -> np.ndarray:
    """More than one tile of lanes, with duplicates, sentinels and strays at both ends."""
    indices = np.random.default_rng(0).integers(-5, rows + 5, count, np.int32)
    indices[::7] = SENTINEL
    return indices


def _arrays(shape: Shape, dtype: str, count: int = 200) -> tuple[np.ndarray, ...]:
    return random(shape, dtype), _indices(shape[0], count), random((count, *shape[1:]), dtype, 1)


def _update(op: str, shape: Shape, dtype: str, count: int = 200, unique: bool = False) -> Case:
    table, indices, values = _arrays(shape, dtype, count)
    if unique:
        indices = len(table) - 1 - np.arange(count, dtype=np.int32)
    like = function("scatter_", lanes.scatter, table, indices, values, op=op)
    return kernel("atomic_rmw", like, op=op, unique_indices=unique)


def _gather(*arrays: np.ndarray, fill_value: int = 0) -> Case:
    like = function("gather", lanes.gather, *arrays, fill_value=fill_value)
    return kernel("gather", like, fill_value=fill_value)


def _index_add(dtype: str, alpha: float) -> Case:
    table, indices, source = _arrays((50, 48), dtype)
    case = function("index_add", None, table, dim=0, index=indices % 50, source=source, alpha=alpha)
    scaled = source * source.dtype.type(alpha)
    return case.but(reference=lambda *_: lanes.scatter(table, indices % 50, scaled))


def _ties() -> Case:
    """The gradient of a maximum, which is shared among equal values."""

    def reference(grad: Any, table: Any, rows: Any, values: Any) -> Any:
        extreme = lanes.scatter(table, rows, values, "max")
        old, new = table == extreme, values == extreme[rows]
        share = grad / lanes.scatter(old, rows, new)
        return share * old, share[rows] * new

    rows = np.arange(99, dtype=np.int32) % 50
    arrays = random((50, 8)).round(), rows, random((99, 8), seed=1).round()
    return gradient(function("scatter", lanes.scatter, *arrays, op="max"), reference)


def to_check() -> list[Case]:
    copying = function("scatter", lanes.scatter, *_arrays((50, 48), "float32"))
    half = random((200, 4), "bfloat16")
    return [
        # A few tiles, all linked. A single column leaves one core idle.
        _update("add", (300, 48), "float32"),
        _update("add", (300, 48), "bfloat16"),
        _update("add", (50, 4, 3), "int32"),
        _update("add", (50,), "float32", 20),
        kernel("atomic_rmw_indirect_indices", copying),
        # Through sums in HBM.
        _update("add", (300, 48), "float32", 600),
        _update("add", (301,), "float16", 600),
        # In the order of the lanes.
        _update("set", (50, 4, 3), "int32", 300),
        _update("add", (300, 4), "bfloat16", 308, unique=True),
        _update("max", (300, 4), "float32", 308, unique=True),
        # Sorted. In the last, a row and a lane are too long for one key.
        _update("add", (50, 520), "bfloat16", 1600),
        _update("min", (50, 4, 3), "bfloat16", 20),
        _update("max", (520_000,), "float32", 4100),
        _gather(random((50, 4), "float32"), _indices(50, 4100)),
        _gather(random((50, 48), "bfloat16"), _indices(50), fill_value=-1),
        _gather(random((50,), "float16"), _indices(50)),
        _gather(random((50, 48), "int32"), _indices(50), fill_value=SENTINEL),
        # A few wide rows, which are cut into pieces.
        function("scatter_", lanes.scatter, *_arrays((9, 4099), "float32", 8), op="add"),
        function("scatter_", lanes.scatter, *_arrays((9, 2048), "bfloat16", 8), op="max"),
        function("scatter", lanes.scatter, *_arrays((9, 4099), "int32", 8), op="set"),
        function("gather", lanes.gather, random((9, 4099), "int8"), _indices(9, 8)),
        function("scatter", lanes.scatter, *_arrays((50, 4), "float32")[:2], half, op="set"),
        _index_add("bfloat16", alpha=0.5),
        _index_add("int32", alpha=-3),
        _ties(),
    ]


# Rows, width and lanes: BERT's embedding table, a graph, and two extremes.
Size = tuple[int, int, int]
EMBEDDING = 30522, 768, 16384
GRAPH = 16384, 64, 65536
WIDE_ROWS = 4, 1_000_000, 2
ELEMENTS = 1_000_000, 1, 65536
FEW_LANES = 30522, 768, 256
# Where others have measured their own scatter-add into a new table, on a device.
PEERS = (16384, 64, 131072), (16384, 512, 131072), (50257, 768, 16384), (4096, 2880, 16384)


def _zeros(size: Size, dtype: str, unique: bool = False) -> tuple[np.ndarray, ...]:
    rows, width, count = size
    indices = np.random.default_rng(0).choice(rows, count, replace=not unique).astype(np.int32)
    return zeros((rows, width), dtype), indices, zeros((count, width), dtype)


def _torch_update(op: str, table: Any, indices: Any, values: Any) -> Any:
    if op == "max":
        return table.index_reduce_(0, indices, values, "amax")
    return table.index_put_((indices,), values, accumulate=op == "add")


def _timed(name: str, size: Size, dtype: str, op: str, unique: bool = False) -> Case:
    """`scatter_`, of which `atomic_rmw` is the kernel: only the former cuts rows into pieces."""
    case = function("scatter_", None, *_zeros(size, dtype, unique), op=op)
    if name == "atomic_rmw":
        baseline = case.but(call=partial(launch, gather_add_scatter))
        case = kernel(name, case, op=op, unique_indices=unique).but(baseline=baseline)
    return case.but(
        name=f"{name} {op} {size[0]}x{size[1]}, {size[2]}{' unique' * unique} lanes",
        torch_call=partial(_torch_update, op),
    )


def _timed_copy(size: Size) -> Case:
    return function("scatter", None, *_zeros(size, "float32")).but(
        name=f"scatter add {size[0]}x{size[1]}, {size[2]} lanes",
        torch_call=lambda table, indices, values: table.index_add(0, indices, values),
        targets=(TRN2_BOTH_CORES,),
    )


def _timed_gather(size: Size, dtype: str) -> Case:
    return _gather(*_zeros(size, dtype)[:2]).but(
        name=f"gather {size[0]}x{size[1]}, {size[2]} lanes",
        torch_call=lambda table, indices: table.index_select(0, indices),
    )


def to_time() -> list[Case]:
    update = partial(_timed, "atomic_rmw")
    return [
        update(EMBEDDING, "float32", "add").but(max_over_baseline=0.85),
        update(EMBEDDING, "bfloat16", "add").but(max_over_baseline=0.95),
        update(GRAPH, "float32", "add").but(max_over_baseline=0.35),
        update(EMBEDDING, "bfloat16", "set").but(max_over_baseline=0.55),
        update(EMBEDDING, "float32", "add", unique=True),
        update(EMBEDDING, "float32", "max"),
        _timed_gather(EMBEDDING, "float32"),
        _timed_gather(EMBEDDING, "bfloat16"),
        _timed("scatter_", WIDE_ROWS, "float32", "add"),
        _timed("scatter_", WIDE_ROWS, "float32", "set"),
        update(ELEMENTS, "float32", "add").but(baseline=None),
        _timed_gather(ELEMENTS, "float32"),
        _timed_gather(GRAPH, "float32"),
        update(FEW_LANES, "float32", "add"),
        *map(_timed_copy, PEERS),
    ]
