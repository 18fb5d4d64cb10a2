"""Takes over eager calls, in a dispatch mode.

Such a mode sees ATen operators below autocast and autograd. So it gets the dtypes that PyTorch
chose, the backward operators too, and the second forward pass of activation checkpointing.
"""

import inspect
import logging
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nki_samples._drop_in.calls import Calls
from nki_samples._drop_in.pytorch import indexing, spatial, tensors
from nki_samples._drop_in.pytorch.names import Listing, listing
from nki_samples._frameworks import xla
from nki_samples._frameworks.torch_state import map_tensors, never_traced, tensors_in
from nki_samples._host.arrays import is_traced
from nki_samples._host.torch_private import EAGER, RUNS_GRAPHS
from nki_samples._operators.cache import cached_call

_private = EAGER.names
_DispatchMode: Any = _private.DispatchMode
_log = logging.getLogger("nki_samples")

# The modules of callers whose operators are not listed, and of those that only pass one on.
_INTERNAL = RUNS_GRAPHS, "nki_samples.functional", "nki_samples._operators"
_PASSING_ON = "torch.", __name__, never_traced.__module__, f"{__package__}.functions"


class Options(NamedTuple):
    """The keywords of `use_kernels`."""

    assume_finite: bool = False
    indexing: bool = False


class Block:
    """What an open block does with an ATen operator."""

    def __init__(self, calls: Calls, options: Options) -> None:
        super().__init__()
        self.calls, self.options = calls, options

    @never_traced
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with _private.without_function_modes():  # which have had their turn
            if not (listed := _listing_of(func)) or _is_internal():
                return func(*args, **kwargs)
            # It is too late to change the graph of a trace. `types` is empty for plain tensors.
            if (types or torch.compiler.is_compiling()) and any(map(is_traced, tensors_in(args))):
                return func(*args, **kwargs)
            if listed.is_indexing and not self.options.indexing:
                self.calls.leave(_cause(listed), tensors.NOT_ASKED)
            elif listed.spatial or listed.name in indexing.OURS:
                ours = partial(self._run, func, listed, args, kwargs)
                return self.attempt(_cause(listed), ours, func, args, kwargs)
            else:
                self.calls.leave(_cause(listed), tensors.NO_KERNEL)
            return func(*args, **kwargs)

    def attempt(
        self, name: str, ours: Callable[[], Any], theirs: Any, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """The results of `ours` or, where that refuses the call, those of PyTorch's function."""
        given = tensors_in(args, *kwargs.values())
        try:
            tensors.check_tensors(given, kwargs, self.calls.takes_host_arrays)
            if torch.jit.trace.__module__ in _callers():  # Its tracer hides from what runs below.
                raise ValueError("a trace must come from torch.export, got torch.jit.trace")
            with self.calls.taking(name):
                return ours()
        except (TypeError, ValueError, IndexError, RuntimeError) as error:
            # On a device, PyTorch may not notice an index that is out of range.
            if isinstance(error, IndexError) and not all(each.is_cpu for each in given):
                raise
            refusal = error
        results = theirs(*args, **kwargs)  # First, so that an invalid call gets PyTorch's error.
        # Without a rule it is a fault of ours, which falling back would hide.
        if isinstance(refusal, RuntimeError) or " must " not in str(refusal):
            raise refusal
        self.calls.leave(name, str(refusal))
        return results

    def _run(self, func: Any, listed: Listing, args: Any, kwargs: dict[str, Any]) -> Any:
        def run(*args: Any) -> Any:
            if listed.spatial:
                return spatial.run(listed.spatial, func, args, self.options.assume_finite)
            return _index(func, listed, args, kwargs)

        # Autograd has already seen the call, and must not see ours.
        detached = map_tensors(Tensor.detach, args)
        results = xla.functionalized(run, *detached) if args[0].is_xla else run(*detached)
        if _log.isEnabledFor(logging.DEBUG):
            shapes = [str(tuple(each.shape)) for each in tensors_in(results)]
            _log.debug("%s: %s -> %s", func, tuple(args[0].shape), ", ".join(shapes))
        return args[0] if listed.in_place else results


class EagerMode(Block, _DispatchMode):
    """It only inherits `__torch_dispatch__`. For one of its own, newer torch would load Dynamo."""

    supports_higher_order_operators = True  # `torch.cond` and the like pass through.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise `torch.compile` gives up on every function that it meets in the block."""
        return True


#: This thread's open block, which is known here even while a compiler sets dispatch modes aside.
open_block: ContextVar[EagerMode | None] = ContextVar("open_block", default=None)


def innermost_block() -> EagerMode | None:
    """The mode of this thread's open block, which the threads of its backward pass share."""
    modes = reversed(_private.dispatch_modes())
    return next((mode for mode in modes if isinstance(mode, EagerMode)), None)


@cache
def _listing_of(func: Any) -> Listing | None:
    return listing(func.__name__.partition(".")[0]) if func.namespace == "aten" else None


def _cause(listed: Listing) -> str:
    """Many gradients are made of indexing, which is then listed under the forward operator."""
    node = _private.running_node()
    # With gradients enabled, a checkpoint may be repeating its forward pass.
    if node and listed.is_indexing and not torch.is_grad_enabled():
        if forward := re.fullmatch(r"(\w+)Backward\d", node.name()):
            return re.sub("(?<=[a-z])(?=[A-Z])", "_", forward[1]).lower() + " backward"
    return listed.name


def _is_internal() -> bool:
    """Whether the caller is a graph, which was counted as it was traced, or our own arithmetic."""
    for module in _callers():
        if module.startswith(_INTERNAL):
            return True
        if module and not module.startswith(_PASSING_ON):
            break
    return False


def _callers() -> Iterator[str]:
    """The module of each function that is running, from the innermost outwards."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame.f_globals.get("__name__", "")


def _index(func: Any, listed: Listing, args: Any, kwargs: dict[str, Any]) -> Tensor:
    ours = indexing.OURS[listed.name]
    indexing.check(args, kwargs, listed.in_place)
    order = _order_of_result(args, *func.__name__.split("."), **kwargs)
    if listed.in_place:
        return indexing.update(ours, *args, **kwargs)
    return tensors.laid_out(ours(*args, **kwargs), order)


@cached_call(arrays=1)
def _order_of_result(args: Any, name: str, overload: str, **kwargs: Any) -> list[int]:
    """From PyTorch's own call on tensors without elements, which also refuses what it would."""
    theirs = getattr(getattr(torch.ops.aten, name), overload)
    hollow = map_tensors(partial(tensors.hollow, device="meta"), args)
    try:
        result = theirs(*hollow, **kwargs)
        if name == "index":  # Only its real kernel follows the strides of the indices too.
            result = theirs(*map_tensors(tensors.miniature, args))
        return tensors.order_of(result)
    except (RuntimeError, IndexError, ValueError, TypeError, AssertionError) as error:
        raise ValueError(f"arguments must suit PyTorch, got {str(error).splitlines()[0]}") from None
