"""`grid_sample` and its two gradients. The constants of each are the fields of a `Sampling`.

The three are the derivatives of one number, the dot product of `grad` with the result, for `grad`,
`input` and `grid`. So they are also each other's derivatives. For those, a grid may hold a velocity
after each point, and the operator then gives the rate at which its result changes.
"""

from collections.abc import Collection, Sequence
from typing import Any

from nki_samples._host.arrays import contiguous, namespace
from nki_samples._operators.base import Apply, Array, Call, Operator, Spec, fold, launchers
from nki_samples._operators.records import flattened
from nki_samples._operators.sample.sampling import Sampling


class _Sampler(Operator):
    """The derivative for the array that `stands_for` names, whose shape its result has."""

    stands_for: str
    saved = ("grad", "input", "grid")
    shared = "input"

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        given = call.arguments | {self.stands_for: _change(call, self.stands_for, grad)}
        sampling = call.record(Sampling)
        return gradients(apply, given["grad"], given["input"], given["grid"], sampling, call.needs)

    def tangent(self, apply: Apply, call: Call, tangents: dict[str, Array]) -> Array:
        changes = {name: _change(call, name, tangents[name]) for name in call.needs}
        return super().tangent(apply, call, changes)

    def batch(self, apply: Apply, size: int, call: Call) -> Array:
        """The calls join the batch or, so as not to copy an input that they share, the points."""
        if "input" not in self.arrays or call.input.shape[0] > 1:
            folded = {name: fold(call.arguments[name], size) for name in self.arrays}
            return apply(self, *call.replaced(**folded))
        axes = {"grid": 1, "grad": 1 if call.channels_last else 2}  # the first of the points'
        others = [name for name in self.arrays if name != "input"]
        folded = {name: fold(call.arguments[name], size, axes[name]) for name in others}
        joined = apply(self, *call.replaced(input=call.input[0], **folded))
        axis, shape = axes[self.stands_for], joined.shape
        apart = joined.reshape(*shape[:axis], size, shape[axis] // size, *shape[axis + 1 :])
        return contiguous(namespace(apart).moveaxis(apart, axis, 0))


class GridSample(_Sampler):
    name, stands_for = "grid_sample", "grad"

    @flattened(Sampling)
    def run(self, input: Array, grid: Array, sampling: Sampling) -> Array:
        return launchers("sample.run").sample(input, grid, sampling)

    def results(self, input: Array, grid: Array, *fields: Any) -> Spec:
        return Spec(Sampling(*fields).with_lengths(input.shape, grid.shape[1:-1]), input.dtype)


class GridSampleInputGradient(_Sampler):
    """`lengths` are those of the input's spatial axes."""

    name, stands_for = "grid_sample_input_gradient", "input"

    @flattened(Sampling)
    def run(self, grad: Array, grid: Array, lengths: Sequence[int], sampling: Sampling) -> Array:
        return launchers("sample.run").input_gradient(grad, grid, lengths, sampling)

    def results(self, grad: Array, grid: Array, lengths: Sequence[int], *fields: Any) -> Spec:
        return Spec(Sampling(*fields).with_lengths(grad.shape, lengths), grad.dtype)


class GridSampleGridGradient(_Sampler):
    name, stands_for = "grid_sample_grid_gradient", "grid"

    @flattened(Sampling)
    def run(self, grad: Array, input: Array, grid: Array, sampling: Sampling) -> Array:
        return launchers("sample.run").grid_gradient(grad, input, grid, sampling)

    def results(self, grad: Array, input: Array, grid: Array, *_: Any) -> Spec:
        return Spec((*grid.shape[:-1], len(grid.shape) - 2), grid.dtype)


GRID_SAMPLE = GridSample()
INPUT_GRADIENT, GRID_GRADIENT = GridSampleInputGradient(), GridSampleGridGradient()
OPERATORS = (GRID_SAMPLE, INPUT_GRADIENT, GRID_GRADIENT)


def gradients(
    apply: Apply, grad: Array, input: Array, grid: Array, sampling: Sampling, needs: Collection[str]
) -> dict[str, Array]:
    """The derivatives for the arrays that `needs` names. `grad` is the result's gradient."""
    grads = {}
    if "grad" in needs:
        grads["grad"] = apply(GRID_SAMPLE, input, grid, *sampling)
    if "input" in needs:
        _, _, lengths = sampling.split(input.shape)
        grads["input"] = apply(INPUT_GRADIENT, grad, grid, lengths, *sampling)
    if "grid" in needs:
        grads["grid"] = apply(GRID_GRADIENT, grad, input, grid, *sampling)
    return grads


def _change(call: Call, name: str, change: Array) -> Array:
    """What takes an array's place to give the effect of a change. Only the grid is not linear."""
    if call.grid.shape[-1] != call.grid.ndim - 2 and "grid" in (name, *call.needs):
        raise TypeError("grid must be differentiated at most twice, got a further derivative")
    return namespace(change).concat([call.grid, change], axis=-1) if name == "grid" else change
