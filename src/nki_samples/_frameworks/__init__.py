"""Gives every operator the gradients, batching and compilation of PyTorch and JAX."""

from typing import Any

from nki_samples._host.arrays import is_jax, is_tensor, is_traced
from nki_samples._host.observers import announce
from nki_samples._operators.base import Operator


def apply(operator: Operator, *arguments: Any) -> Any:
    """Call `operator` in the framework of its arrays, which is imported only then."""
    for position in operator.positions:
        if is_tensor(arguments[position]):
            import nki_samples._frameworks.torch_binding as torch_binding

            return torch_binding.apply(operator, *arguments)
        if is_jax(arguments[position]):
            import nki_samples._frameworks.jax_binding as jax_binding

            return jax_binding.apply(operator, *arguments)
    announce(operator, arguments)
    return operator.run(*arguments)


def can_raise(array: Any) -> bool:
    """Whether a call can raise for `array`'s elements, or a graph for the CPU will as it runs.

    JAX's traced programs cannot, nor can a graph for a device, which holds no Python.
    """
    return not is_traced(array) or (is_tensor(array) and array.device.type == "cpu")
