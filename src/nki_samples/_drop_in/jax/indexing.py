"""XLA's general gather and scatter as ours, which take an array of indices for each axis.

Each index vector starts a window of the operand. Where the window covers an axis wholly, that axis
may be part of a row. Along any other, each place in the window is a lane of its own.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from nki_samples import functional
from nki_samples._operators.indexing.layout import NARROW
from nki_samples.functional._arguments import check_array

Mode = lax.GatherScatterMode
CLIP, FILL, PROMISE = Mode.CLIP, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS


class _Windows:
    """The windows that `indices` start, in the operand with its axes in `order`.

    `sizes` are the window's, `started` the axes of an index vector, and `batched` gives the axis of
    `indices` that goes with each batching axis of the operand.
    """

    def __init__(
        self,
        shape: Sequence[int],
        sizes: Sequence[int],
        indices: jax.Array,
        started: Sequence[int],
        batched: dict[int, int],
        clip: bool,
    ) -> None:
        axes, counts = range(len(shape)), indices.shape[:-1]
        # Our indices name these axes, from `dim` on. The other axes after `dim` make up a row.
        named = [a for a in axes if a in started or a in batched or sizes[a] != shape[a]]
        if not named:
            raise ValueError("it names no axis")
        if prod(shape[named[-1] + 1 :]) >= NARROW:  # Such rows are not worth a transposition.
            named = list(range(named[0], named[-1] + 1))
        self.dim, self._counting_axes = named[0], len(counts)
        self.order = [*axes[: self.dim], *named, *(a for a in axes[self.dim :] if a not in named)]

        starts = {axis: lax.broadcasted_iota("int32", counts, batched[axis]) for axis in batched}
        fits = jnp.bool_(True)
        for place, axis in enumerate(started):
            start = _narrowed(indices[..., place])
            starts[axis] = start.clip(0, shape[axis] - sizes[axis])
            fits &= starts[axis] == start

        lanes = (*counts, *(sizes[axis] for axis in named))
        coordinates = []
        for place, axis in enumerate(named, len(counts)):
            start = starts.get(axis, jnp.zeros(counts, "int32"))
            if not clip and axis == self.dim:  # A window is left out whole, or not at all.
                start = jnp.where(fits, start, -sizes[axis])
            start = start.reshape(*counts, *[1] * len(named))
            coordinates.append(start + lax.broadcasted_iota("int32", lanes, place))
        self.coordinates = tuple(coordinates)

    def values_order(self, window_axes: Sequence[int], dropped: Sequence[int]) -> list[int]:
        """Our values' axes in the order of XLA's, and then the window's `dropped` axes of 1.

        Ours have the axes that count the windows at `dim`, among the window's own in `order`.
        """
        rank = len(self.order) + self._counting_axes
        ours = list(range(rank))
        counted = iter([ours.pop(self.dim) for _ in range(self._counting_axes)])
        place = dict(zip(self.order, ours, strict=True))
        kept = (place[axis] for axis in sorted(place) if axis not in dropped)
        theirs = range(rank - len(dropped))
        shared = [next(kept if axis in window_axes else counted) for axis in theirs]
        return [*shared, *(place[axis] for axis in dropped)]


def _gather(
    operand: jax.Array,
    indices: jax.Array,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: Mode,
    fill_value: Any,
    **_: Any,
) -> jax.Array:
    _check_differentiable(operand)
    window_axes, collapsed, started, *batching = dimension_numbers
    batched = dict(zip(*batching, strict=True))
    dropped = [*collapsed, *batched]

    def read(clip: bool, indices: jax.Array, operand: jax.Array) -> jax.Array:
        windows = _Windows(operand.shape, slice_sizes, indices, started, batched, clip)
        table, fill = operand.transpose(windows.order), fill_value if mode == FILL else 0
        values = functional.gather(table, windows.coordinates, fill, dim=windows.dim)
        values = values.transpose(windows.values_order(window_axes, dropped))
        return values.reshape(values.shape[: values.ndim - len(dropped)])

    if mode == PROMISE:
        return _as_xla_breaks_a_promise(read, True, indices, operand)
    return read(mode == CLIP, indices, operand)


def _scatter(
    op: str,
    operand: jax.Array,
    indices: jax.Array,
    updates: jax.Array,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    unique_indices: bool,
    mode: Mode,
    update_jaxpr: Any,
    **_: Any,
) -> jax.Array:
    if op == "set" and update_jaxpr is not None:
        raise ValueError("it applies a function of the caller's")
    _check_differentiable(operand)
    window_axes, inserted, started, *batching = dimension_numbers
    batched = dict(zip(*batching, strict=True))
    dropped = [*inserted, *batched]
    lengths = (updates.shape[axis] for axis in window_axes)
    sizes = [1 if axis in dropped else next(lengths) for axis in range(operand.ndim)]

    def update(clip: bool, indices: jax.Array, operand: jax.Array, updates: jax.Array) -> jax.Array:
        windows = _Windows(operand.shape, sizes, indices, started, batched, clip)
        order = np.argsort(windows.values_order(window_axes, dropped))
        values = updates.reshape(*updates.shape, *[1] * len(dropped)).transpose(order)
        table, places = operand.transpose(windows.order), windows.coordinates
        unique = unique_indices and not clip
        table = functional.scatter(table, places, values, op, "drop", unique, windows.dim)
        return table.transpose(np.argsort(windows.order))

    if mode == PROMISE and op == "add":
        return _as_xla_breaks_a_promise(update, False, indices, operand, updates)
    return update(mode == CLIP, indices, operand, updates)


def _subtract(operand: jax.Array, indices: jax.Array, updates: jax.Array, **params: Any) -> Any:
    return _scatter("add", operand, indices, -updates, **params)


def _multiply(*_: Any, **__: Any) -> Any:
    raise ValueError("no kernel multiplies")


def _check_differentiable(operand: jax.Array) -> None:
    """A gradient may yet be taken, which no kernel could sum in another kind of float."""
    if jnp.issubdtype(operand.dtype, jnp.inexact):
        check_array("its operand", operand)


def _narrowed(indices: jax.Array) -> jax.Array:
    """As int32, where what was out of range stays so."""
    if not np.can_cast(indices.dtype, np.int32):
        indices = indices.clip(max(-1, np.iinfo(indices.dtype).min), np.iinfo(np.int32).max)
    return indices.astype("int32")


def _as_xla_breaks_a_promise(linear: Any, clip: bool, indices: jax.Array, *arrays: Any) -> Any:
    """Given an index out of range, XLA's gather clips it and its scatter drops it.

    Each is the other's gradient. So `x[i]` reads the nearest row, but sends it no gradient.
    """
    call = jax.custom_jvp(partial(linear, clip))
    call.defjvp(lambda given, tangents: (call(*given), linear(not clip, given[0], *tangents[1:])))
    is_float = jnp.issubdtype(arrays[0].dtype, jnp.floating)
    return call(indices, *arrays) if is_float else linear(clip, indices, *arrays)


RULES: dict[str, Any] = {
    "gather": _gather,
    "scatter": partial(_scatter, "set"),
    "scatter-add": partial(_scatter, "add"),
    "scatter-max": partial(_scatter, "max"),
    "scatter-min": partial(_scatter, "min"),
    "scatter-sub": _subtract,
    "scatter-mul": _multiply,
}
