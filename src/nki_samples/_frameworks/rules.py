"""How both frameworks call an operator's rules for derivatives and batching."""

from collections.abc import Collection, Sequence
from typing import Any

from nki_samples._host.arrays import dtype_name, full, namespace
from nki_samples._operators.base import Apply, Array, Call, Operator


def to_save(operator: Operator, named: dict[str, Any], results: Sequence[Array]) -> list[Array]:
    """The call's arrays and then its results, with None for each that its derivatives can spare."""
    saves = operator.saves(*named.values())
    arrays = [named[name] if name in saves else None for name in operator.arrays]
    if "results" not in saves:
        return arrays + [None] * len(results)
    return [*arrays, None, *results[1:]] if len(results) > 1 else [*arrays, *results]


def saved_call(
    operator: Operator, specs: dict[str, Any], saved: Sequence[Array], needs: Collection[str]
) -> Call:
    """`specs` has the arguments, with a `Spec` for each array. `saved` is what `to_save` gave."""
    pairs = zip(operator.arrays, saved, strict=False)
    arrays = {name: array for name, array in pairs if array is not None}
    return Call(specs | arrays, saved[len(operator.arrays) :], needs)


def tangent(operator: Operator, apply: Apply, call: Call, given: dict[str, Array]) -> Array:
    """The tangent of any float array that is not `given` is zero."""
    like, tangents = next(iter(given.values())), dict(given)
    for name in operator.arrays:
        array = call.arguments[name]
        if name not in given and "float" in dtype_name(array):
            tangents[name] = full(like, array.shape, 0, dtype_name(array))
    return operator.tangent(apply, call, tangents)


def vmap(operator: Operator, apply: Apply, named: dict[str, Any], axes: Sequence[Any]) -> Any:
    """`axes` has the mapped axis of each array, or None. That of each result is its first."""
    leading = {}
    for name, axis in zip(operator.arrays, axes, strict=True):
        array = named[name]
        if axis is None:
            leading[name] = array[None]
        else:
            leading[name], size = namespace(array).moveaxis(array, axis, 0), array.shape[axis]
    return operator.vmap(apply, size, *(named | leading).values())
