"""The tensors among a call's arguments, and what PyTorch is doing around them."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce, wraps
from operator import or_
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet, Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.fx.node import map_aggregate

from nki_samples._host.torch_private import SHORTCUT, in_dual_level, replace

_private = SHORTCUT.names_or_warn()

# Those of an ordinary tensor on the CPU or the native device, in a thread with no mode or trace.
_NAMES = "CPU PrivateUse1 AutocastCPU AutocastPrivateUse1 AutogradCPU ADInplaceOrView BackendSelect"
_PLAIN_KEYS = reduce(or_, [DispatchKeySet(getattr(DispatchKey, name)) for name in _NAMES.split()])
_OTHER_BITS = ~_PLAIN_KEYS.raw_repr()


def tensors_in(*arguments: Any) -> list[Tensor]:
    """Those that are tensors, and those in lists."""
    found = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            found.append(argument)
        elif isinstance(argument, (list, tuple)):
            found += tensors_in(*argument)
    return found


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    return map_aggregate(value, lambda part: function(part) if isinstance(part, Tensor) else part)


def learns(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def has_tangent(tensor: Tensor) -> bool:
    return unpack_dual(tensor).tangent is not None


def is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing but `backward` has a part in a call: no mode, subclass, trace or profiler."""
    if not _private or torch.overrides.has_torch_function(tensors) or _private.is_profiling():
        return False
    keys = _private.thread_keys().raw_repr()
    for tensor in tensors:
        keys |= _private.tensor_keys(tensor).raw_repr()
    return not keys & _OTHER_BITS and not in_dual_level()


def never_traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """`torch.compiler.disable`, which would load Dynamo, put off until Dynamo meets `function`.

    It can after a graph break. The disabled function then takes this one's name for good.
    """

    def disable_and_call(*args: Any, **kwargs: Any) -> Any:
        replace(f"{function.__module__}.{function.__qualname__}", torch.compiler.disable(function))
        return function(*args, **kwargs)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(disable_and_call)(*args, **kwargs)
        return function(*args, **kwargs)

    return call
