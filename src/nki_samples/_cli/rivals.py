"""Our calls as the references and PyTorch take them. A device times PyTorch's beside ours."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nki_samples._host.arrays import namespace, to_tensor
from nki_samples._operators.base import as_tuple

# These have other arguments in torch, or are not there.
_OUR_OWN = ("scatter", "scatter_", "gather")


def with_torch_arguments(function: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
    """Call a function that knows neither `assume_finite` nor `channels_last`."""
    options.pop("assume_finite", None)
    if not options.pop("channels_last", False):
        return function(*arrays, **options)
    moveaxis = namespace(arrays[0]).moveaxis
    results = function(moveaxis(arrays[0], -1, 1), *arrays[1:], **options)
    if isinstance(results, tuple):
        return tuple(moveaxis(result, 1, -1) for result in results)
    return moveaxis(results, 1, -1)


def in_torch(name: str) -> Callable[..., Any] | None:
    """PyTorch's function of that name, with the arguments of ours. Only a call imports torch."""

    def theirs(*arrays: Any, **options: Any) -> Any:
        import torch

        function = getattr(torch.nn.functional, name, None) or getattr(torch, name)
        return with_torch_arguments(function, *arrays, **options)

    return None if name in _OUR_OWN else theirs


def torch_backward(
    forward: Callable[..., Any], inputs: Callable[[], tuple[np.ndarray, ...]]
) -> Callable[..., Any]:
    """Autograd's gradients of `forward`, which itself runs only at the first, untimed, call.

    It takes the result's gradient, and ignores whatever else our gradient needs.
    """

    @cache
    def graph(device: Any) -> tuple[Any, list[Any]]:
        tensors = [to_tensor(array).to(device) for array in inputs()]
        leaves = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
        return as_tuple(forward(*tensors))[0], leaves

    def backward(grad: Any, *_: Any) -> Any:
        import torch

        result, leaves = graph(grad.device)
        return torch.autograd.grad(result, leaves, grad.reshape(result.shape), retain_graph=True)

    return backward
