"""Max pooling, with and without indices, and its gradient.

Indices are int32 and count within a plane, as PyTorch's do. Once they are known, pooling is a
gather, and its gradient is the scatter that undoes it.
"""

from typing import Any

from nki_samples._operators.base import Apply, Array, Call, Spec, Stackable, launchers
from nki_samples._operators.indexing.rows import GATHER
from nki_samples._operators.max_pool.pooling import Pooling, flat_rows
from nki_samples._operators.records import flattened


class _Pool(Stackable):
    """The derivatives of pooling, from its indices."""

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        indices = self._indices(apply, call)
        return {"input": apply(MAX_POOL_GRADIENT, grad, indices, *call.record(Pooling))}

    def tangent(self, apply: Apply, call: Call, tangents: dict[str, Array]) -> Array:
        return _picked(apply, call, tangents["input"], self._indices(apply, call))

    def _indices(self, apply: Apply, call: Call) -> Array:
        """Where the framework did not call `recording` at first, it is called now."""
        if self.recording:
            return apply(self.recording, *call.arguments.values())[1]
        return call.results[1]


class MaxPoolWithIndices(_Pool):
    name = "max_pool_with_indices"
    saved = ("results",)

    @flattened(Pooling)
    def run(
        self, input: Array, pooling: Pooling, assume_finite: bool = False
    ) -> tuple[Array, Array]:
        return launchers("max_pool.run").pool_with_indices(input, pooling)

    def results(self, input: Array, *constants: Any) -> tuple[Spec, Spec]:
        values = MAX_POOL.results(input, *constants)
        return values, Spec(values.shape, "int32")


class MaxPool(_Pool):
    name = "max_pool"
    saved = ("input",)
    recording = MaxPoolWithIndices()

    @flattened(Pooling)
    def run(self, input: Array, pooling: Pooling, assume_finite: bool = False) -> Array:
        return launchers("max_pool.run").pool(input, pooling, assume_finite)

    @flattened(Pooling)
    def results(self, input: Array, pooling: Pooling, *_: Any) -> Spec:
        return Spec(pooling.with_spatial(input.shape, pooling.sizes), input.dtype)


class MaxPoolGradient(Stackable):
    """`indices` must be those that the same pooling gave."""

    name = "max_pool_gradient"
    saved = ("indices",)

    @flattened(Pooling)
    def run(self, grad: Array, indices: Array, pooling: Pooling) -> Array:
        return launchers("max_pool.run").gradient(grad, indices, pooling)

    @flattened(Pooling)
    def results(self, grad: Array, indices: Array, pooling: Pooling) -> Spec:
        return Spec(pooling.with_spatial(grad.shape, pooling.lengths), grad.dtype)

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        return {"grad": _picked(apply, call, grad, call.indices)}


MAX_POOL, MAX_POOL_WITH_INDICES, MAX_POOL_GRADIENT = MaxPool(), MaxPool.recording, MaxPoolGradient()
OPERATORS = (MAX_POOL, MAX_POOL_WITH_INDICES, MAX_POOL_GRADIENT)


def _picked(apply: Apply, call: Call, array: Array, indices: Array) -> Array:
    """The elements of `array`, which has the input's shape, that `indices` name."""
    column, rows = array.flatten()[:, None], flat_rows(indices, call.record(Pooling))
    return apply(GATHER, column, rows, 0.0).reshape(indices.shape)
