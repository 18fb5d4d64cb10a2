"""Overrides for the places where PyTorch would hide an operator from the dispatch mode."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nki_samples._drop_in.pytorch.eager import innermost_block
from nki_samples._drop_in.pytorch.tensors import laid_out, order_like
from nki_samples._frameworks.torch_state import has_tangent, learns, never_traced

_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradXLA", "AutogradPrivateUse1", "AutogradMeta")


def pooling() -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    for dims in (2, 3):
        _override(library, f"adaptive_avg_pool{dims}d", partial(_global_pool, dims))
    for dims in (1, 2, 3):
        _override(library, f"max_pool{dims}d", partial(_max_pool, dims))
    return library


def nearest(theirs: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return (torch.ops.aten.upsample_nearest2d if innermost_block() else theirs)(*args, **kwargs)


def _override(library: torch.library.Library, name: str, ours: Callable[..., Any]) -> None:
    for key in _AUTOGRAD_KEYS:
        theirs = torch.library.get_kernel(f"aten::{name}", key)
        with warnings.catch_warnings(action="ignore"):  # that torch-xla had a kernel there
            library.impl(name, partial(_kernel, ours, theirs), key, with_keyset=True)


@never_traced
def _kernel(ours: Callable[..., Any], theirs: Any, keys: Any, *args: Any) -> Any:
    """Inside a block, try `ours` above autograd. Where it returns None, PyTorch carries on."""
    result = ours(keys, *args) if innermost_block() else None
    return theirs.call_boxed(keys, *args) if result is None else result


def _global_pool(dims: int, _: Any, input: Tensor, output_size: list[int]) -> Tensor | None:
    """PyTorch would turn adaptive pooling to size 1 into a `mean` like any other."""
    if output_size != [1] * dims or input.ndim - dims not in (1, 2) or not input.numel():
        return None
    result = getattr(torch.ops.aten, f"_adaptive_avg_pool{dims}d")(input, output_size)
    return laid_out(result, order_like(input) if input.ndim == dims + 2 else None)


def _max_pool(dims: int, keys: Any, input: Tensor, *window: Any) -> Tensor | None:
    """PyTorch would find indices that nothing needs, and torch-xla would use its own operator."""
    if type(input) not in (Tensor, torch.nn.Parameter):
        return None
    if learns([input]) or has_tangent(input):
        return getattr(torch.ops.aten, f"max_pool{dims}d_with_indices")(input, *window)[0]
    operator = getattr(torch.ops.aten, f"max_pool{dims}d").default
    return operator.redispatch(keys.remove(torch.DispatchKey.AutogradFunctionality), input, *window)
