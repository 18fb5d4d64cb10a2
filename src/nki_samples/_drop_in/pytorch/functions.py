"""The function mode, which sees calls as a model makes them, above autocast and autograd.

It hands those that a compiler traces to `traced`. In eager code it keeps the dispatch mode, which
is the slower of the two, away from the functions that cannot concern it.
"""

import re
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from nki_samples import functional
from nki_samples._drop_in.calls import Calls
from nki_samples._drop_in.pytorch import indexing, subscripts, tensors
from nki_samples._drop_in.pytorch.eager import EagerMode, Options, innermost_block, open_block
from nki_samples._frameworks.torch_state import never_traced
from nki_samples._host.torch_private import COMPILERS, EAGER, replace

_private = EAGER.names

# Found in the name of each function of torch's that may call an operator that we list.
_CONCERNS_US = re.compile(
    "pool|sampl|interpolate|local_response|index|gather|scatter|embedding|take|put|masked_select"
    "|[gs]etitem|backward|^grad$"
)


class FunctionMode(TorchFunctionMode):
    def __init__(self, options: Options) -> None:
        self.assume_finite, self.indexing = options

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_compiling():
            concerns_us = _concerns_us(func)
            if concerns_us is None:
                return func(*args, **kwargs)
            return _seen(func, args, kwargs) if concerns_us else _unseen(func, args, kwargs)

        from nki_samples._frameworks.dynamo import once

        if not once(_prepare_compilers):
            return func(*args, **kwargs)
        from nki_samples._drop_in.pytorch import traced

        return traced.call(self, func, types, args, kwargs)


#: `torch.compile` keeps a graph for each set of function modes, so blocks share them.
function_mode = cache(FunctionMode)


def _prepare_compilers() -> bool:
    """Whether this torch has what tracing needs."""
    if not (compiler := COMPILERS.names_or_warn()):
        return False
    # After a graph break Dynamo would compile these, once for each function that they are given.
    # It must still trace the first with a model, and `never_traced` would slow the second.
    compiler.skip_code(FunctionMode.__torch_function__.__code__)
    compiler.skip_code(_unseen.__code__)
    if "build_guards" in COMPILERS.paths:
        replace(COMPILERS.paths["build_guards"], _build_guards)
    return True


def _build_guards(*args: Any, **kwargs: Any) -> Any:
    """torch 2.9 builds guards outside dispatch modes and checks them inside, so none would hold."""
    block = open_block.get()
    with EagerMode(Calls("PyTorch"), block.options) if block else nullcontext():
        return COMPILERS.names.build_guards(*args, **kwargs)


@lru_cache(4096)
def _concerns_us(func: Any) -> bool | None:
    """Whether `func` may call a listed operator. None if it calls none at all, as for `shape`."""
    if getattr(func, "__name__", None) == "__get__":
        return None
    module = getattr(func, "__module__", None) or "torch"  # A method in C names none.
    return module.partition(".")[0] != "torch" or bool(_CONCERNS_US.search(func.__name__))


def _unseen(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `func` without the block's dispatch mode."""
    if not (modes := _private.dispatch_modes()) or type(modes[-1]) is not EagerMode:
        return func(*args, **kwargs)
    block = _private.pop_dispatch_mode(None)
    try:
        return func(*args, **kwargs)
    finally:
        _private.push_dispatch_mode(block)


@never_traced
def _seen(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Leave a call to the dispatch mode, unless it can be taken only above autograd."""
    if subscripts.is_basic_call(func, args):
        return _unseen(func, args, kwargs)
    if func is F.embedding_bag and (block := innermost_block()) and block.options.indexing:
        ours = partial(indexing.embedding_bag, *args, **kwargs)
    elif func is F.interpolate and _decomposes(*args, **kwargs) and (block := innermost_block()):
        ours = partial(_interpolate, *args, **kwargs, assume_finite=block.options.assume_finite)
    else:
        return func(*args, **kwargs)
    name = func.__name__

    def with_counted_gradient() -> Tensor:
        result = ours()
        if result.grad_fn:
            result.grad_fn.register_prehook(lambda _: block.calls.take(f"{name} backward"))
        return result

    return _unseen(block.attempt, (name, with_counted_gradient, func, args, kwargs), {})


def _decomposes(input: Tensor, mode: str, antialias: bool, **_: Any) -> bool:
    """Whether `F.interpolate` would call a string of small operators in place of its own."""
    linear = mode in ("bilinear", "trilinear") and not antialias
    return linear and not input.is_cpu and torch.are_deterministic_algorithms_enabled()


def _interpolate(input: Tensor, **kwargs: Any) -> Tensor:
    tensors.check_not_uint8(input)
    return tensors.laid_out(functional.interpolate(input, **kwargs), tensors.order_like(input))
