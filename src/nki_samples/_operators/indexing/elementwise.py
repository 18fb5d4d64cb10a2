"""Arithmetic on each element, which `index_add` and the gradients of scatter and gather need."""

from nki_samples._host.arrays import dtype_name, full
from nki_samples._operators.base import Apply, Array, Call, Spec, Stackable, launchers


class Scale(Stackable):
    """`values * factor`, as `dtype` if one is named."""

    name = "scale"

    def run(self, values: Array, factor: float, dtype: str = "") -> Array:
        return launchers("indexing.run").scale(values, factor, dtype or dtype_name(values))

    def results(self, values: Array, factor: float, dtype: str) -> Spec:
        return Spec(values.shape, dtype or values.dtype)

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        return {"values": apply(self, grad, call.factor, dtype_name(call.values))}


class Equal(Stackable):
    """1 where two elements are equal and 0 elsewhere, in float32. Its derivatives are zero."""

    name = "equal"

    def run(self, left: Array, right: Array) -> Array:
        return launchers("indexing.run").equal(left, right)

    def results(self, left: Array, right: Array) -> Spec:
        return Spec(left.shape, "float32")

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        dtypes = {name: dtype_name(call.arguments[name]) for name in call.needs}
        return {name: full(grad, grad.shape, 0, dtype) for name, dtype in dtypes.items()}

    def tangent(self, apply: Apply, call: Call, tangents: dict[str, Array]) -> Array:
        return full(tangents["left"], call.left.shape, 0, "float32")


class Weigh(Stackable):
    """`values * weights` as `dtype`, and 0 where a weight is 0, even for a NaN.

    The float32 weights come from counts, so they have no derivative.
    """

    name = "weigh"
    saved = ("weights",)

    def run(self, values: Array, weights: Array, dtype: str) -> Array:
        return launchers("indexing.run").weigh(values, weights, dtype)

    def results(self, values: Array, weights: Array, dtype: str) -> Spec:
        return Spec(values.shape, dtype)

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        values = apply(self, grad, call.weights, dtype_name(call.values))
        return {"values": values, "weights": full(call.weights, grad.shape, 0)}

    def tangent(self, apply: Apply, call: Call, tangents: dict[str, Array]) -> Array:
        return apply(self, tangents["values"], call.weights, call.dtype)


SCALE, EQUAL, WEIGH = Scale(), Equal(), Weigh()
OPERATORS = (SCALE, EQUAL, WEIGH)


def cast(apply: Apply, array: Array, dtype: str) -> Array:
    """`array` as another float dtype, rounded by a kernel."""
    return array if dtype_name(array) == dtype else apply(SCALE, array, 1.0, dtype)
