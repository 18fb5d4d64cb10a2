"""Every operator as a JAX primitive, which `jit`, `grad`, `jvp` and `vmap` can transform.

JAX finds a gradient by transposing a forward derivative. So a second primitive, which is linear in
its tangents, runs as the operator's `tangent` rule and transposes to its `gradient` rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from nki_samples._frameworks import rules
from nki_samples._host.arrays import dtype_name, is_jax
from nki_samples._host.observers import announce
from nki_samples._operators.base import Call, Operator, Spec, as_tuple
from nki_samples._runtime.launch import jax_is_on_device


@dataclass(frozen=True)
class _Bound:
    """An operator with its constants. JAX's caches compare these, so 0.0 must differ from -0.0."""

    operator: Operator
    constants: dict[str, Any] = field(compare=False)  # by name, with None for each array
    text: str = field(repr=False)
    backward: bool  # whether a gradient's rule made the call

    def named(self, arrays: Sequence[Any]) -> dict[str, Any]:
        return self.constants | dict(zip(self.operator.arrays, arrays, strict=True))

    def run(self, *arrays: Any) -> tuple[Any, ...]:
        return as_tuple(self.operator.run(*self.named(arrays).values()))

    def run_on_host(self, *arrays: Any) -> tuple[Any, ...]:
        arguments = [*self.named([*map(np.asarray, arrays)]).values()]
        announce(self.operator, arguments, self.backward)
        return as_tuple(self.operator.run(*arguments))


def apply(operator: Operator, *arguments: Any, backward: bool = False) -> Any:
    """Call `operator` on JAX arrays, beside which it takes NumPy arrays too."""
    arrays = [arguments[position] for position in operator.positions]
    constants = operator.named(arguments) | dict.fromkeys(operator.arrays)
    bound = _Bound(operator, constants, repr([*constants.values()]), backward)
    if operator.reads_elements:
        # Even under `jit`, the elements of a constant are known.
        with jax.ensure_compile_time_eval():
            results = _call.bind(*arrays, bound=bound)
    else:
        results = _call.bind(*_on_each_device(arrays), bound=bound)
    return results[0] if len(results) == 1 else tuple(results)


_apply_backward = partial(apply, backward=True)


def _on_each_device(arrays: list[Any]) -> list[Any]:
    """A kernel sees one device's arrays. Under `shard_map`, mark all as differing if any does.

    JAX then sums the gradient of an array that the devices share.
    """
    arrays = [array if is_jax(array) else jnp.asarray(array) for array in arrays]
    for array in arrays:
        if any(axes := jax.typeof(array).sharding.spec):
            raise ValueError(
                f"arrays must be whole on each device, got one that is sharded as {axes}; "
                "make the call inside jax.shard_map"
            )
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    # `where` marks its operands alike, and unlike `pcast` has one name in every version of JAX.
    never = reduce(jnp.logical_or, [jnp.zeros_like(array, bool, shape=()) for array in arrays])
    return [jnp.where(never, array, array) for array in arrays]


def _run(*arrays: Any, bound: _Bound) -> Sequence[Any]:
    if not bound.operator.reads_elements and jax_is_on_device():
        return _run_on_device(*arrays, bound=bound)
    devices = {each for a in arrays if is_jax(a) and a.committed for each in a.devices()}
    device = devices.pop() if len(devices) == 1 else None
    return [jax.device_put(result, device) for result in bound.run_on_host(*arrays)]


@partial(jax.jit, static_argnames="bound")
def _run_on_device(*arrays: Any, bound: _Bound) -> Sequence[Any]:
    """AWS's kernels take JAX arrays under `jit`."""
    return bound.run(*arrays)


def _run_traced(*arrays: Any, bound: _Bound) -> Sequence[Any]:
    if jax_is_on_device():
        return bound.run(*arrays)
    results = [jax.ShapeDtypeStruct(r.shape, r.dtype) for r in _results(*arrays, bound=bound)]
    return jax.pure_callback(bound.run_on_host, tuple(results), *arrays)


def _results(*arrays: Any, bound: _Bound) -> list[Any]:
    if bound.operator.reads_elements:
        raise TypeError(
            f"{bound.constants['name']} must be a constant under jax.jit, which cannot raise "
            "IndexError for an index out of range, got a traced array; use scatter or gather in "
            "their default mode, where such an index is inactive"
        )
    specs = as_tuple(bound.operator.results(*bound.named(arrays).values()))

    def placeholders(like: Any) -> list[Any]:  # `zeros_like` keeps the mark of `shard_map`.
        return [jnp.zeros_like(like, dtype_name(spec), shape=spec.shape) for spec in specs]

    return jax.make_jaxpr(placeholders)(arrays[0]).out_avals


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, bound: _Bound) -> tuple[Any, Any]:
    again = partial(apply, backward=bound.backward)
    results = as_tuple(rules.vmap(bound.operator, again, bound.named(arrays), axes))
    return results, [0] * len(results)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, bound: _Bound) -> tuple[Any, Any]:
    operator = bound.operator.recording or bound.operator
    count = 1 if bound.operator.recording else None
    bound = replace(bound, operator=operator)
    results = _call.bind(*arrays, bound=bound)
    result_tangents = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    given = {
        name: tangent
        for name, tangent in zip(operator.arrays, tangents, strict=True)
        if not isinstance(tangent, ad.Zero) and tangent.dtype != jax.dtypes.float0
    }
    if given:
        named = bound.named(arrays)
        known, saved = jax.tree.flatten(rules.to_save(operator, named, results))
        specs = tuple(Spec(array.shape, array.dtype) for array in arrays)
        derivative = _Derivative(bound, specs, tuple(given), saved, jax.typeof(results[0]))
        result_tangents[0] = _derivative.bind(*given.values(), *known, derivative=derivative)
    return results[:count], result_tangents[:count]


def _transpose(grads: Sequence[Any], *arrays: Any, bound: _Bound) -> list[Any]:
    """A call that is linear in the unknown arrays, so that its gradient needs none of them."""
    operator, named = bound.operator, bound.named(arrays)
    needs = [name for name in operator.arrays if ad.is_undefined_primal(named[name])]
    named |= {name: Spec(named[name].aval.shape, named[name].aval.dtype) for name in needs}
    if {"results", *needs} & {*operator.saves(*named.values())}:
        raise TypeError(f"a call must be linear to be transposed, got one of {operator.name}")
    grad = ad.instantiate_zeros(grads[0])
    found = operator.gradient(_apply_backward, Call(named, [None], needs), grad)
    return [found[name] if name in needs else None for name in operator.arrays]


@dataclass(frozen=True)
class _Derivative:
    """A call's derivative. Its operands are a tangent for each of `needs`, and what was saved."""

    bound: _Bound
    specs: tuple[Spec, ...]
    needs: tuple[str, ...]
    saved: Any  # the tree of what `rules.to_save` gave
    result: Any

    def call(self, operands: Sequence[Any]) -> Call:
        saved = self.saved.unflatten(operands[len(self.needs) :])
        specs = self.bound.named(self.specs)
        return rules.saved_call(self.bound.operator, specs, saved, self.needs)


def _tangent(*operands: Any, derivative: _Derivative) -> Any:
    given = dict(zip(derivative.needs, operands, strict=False))
    return rules.tangent(derivative.bound.operator, apply, derivative.call(operands), given)


def _gradient(grad: Any, *operands: Any, derivative: _Derivative) -> list[Any]:
    call = derivative.call(operands)
    grads = derivative.bound.operator.gradient(_apply_backward, call, ad.instantiate_zeros(grad))
    wanted = zip(derivative.needs, operands, strict=False)
    found = [grads[name] if ad.is_undefined_primal(operand) else None for name, operand in wanted]
    return found + [None] * (len(operands) - len(found))


def _tangent_jvp(operands: Any, tangents: Any, *, derivative: _Derivative) -> Any:
    tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(partial(_tangent, derivative=derivative), list(operands), tangents)


def _tangent_batch(operands: Any, axes: Any, *, derivative: _Derivative) -> tuple[Any, int]:
    return jax.vmap(partial(_tangent, derivative=derivative), tuple(axes))(*operands), 0


_call = Primitive("nki_samples")
_call.multiple_results = True
_call.def_impl(_run)
_call.def_abstract_eval(_results)
mlir.register_lowering(_call, mlir.lower_fun(_run_traced, multiple_results=True))
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose

_derivative = Primitive("nki_samples_derivative")
_derivative.def_impl(_tangent)
_derivative.def_abstract_eval(lambda *_, derivative: derivative.result)
mlir.register_lowering(_derivative, mlir.lower_fun(_tangent, multiple_results=False))
batching.primitive_batchers[_derivative] = _tangent_batch
ad.primitive_jvps[_derivative] = _tangent_jvp
ad.primitive_transposes[_derivative] = _gradient
