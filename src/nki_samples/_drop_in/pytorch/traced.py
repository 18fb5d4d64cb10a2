"""Takes over calls that `torch.compile` or `torch.export` traces.

Neither traces through a dispatch mode, but both do through a function mode. That sees the calls of
`torch` and `torch.nn.functional`, whose parameters `functional` shares. This module loads Dynamo.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.node import map_aggregate

from nki_samples import functional
from nki_samples._drop_in.pytorch import indexing, subscripts, tensors
from nki_samples._drop_in.pytorch.eager import open_block
from nki_samples._drop_in.pytorch.names import Listing, listing
from nki_samples._frameworks.torch_state import learns, map_tensors, tensors_in
from nki_samples._host.arrays import is_traced
from nki_samples._host.torch_private import COMPILERS, EAGER
from nki_samples._operators.base import as_tuple

_compiler = COMPILERS.names


class _Function(NamedTuple):
    listed: Listing
    theirs: Callable[..., Any]
    ours: Any  # or None


def _listed_functions(home: Any) -> Iterator[_Function]:
    for name in dir(home):
        # `Tensor.index` and the deprecated `upsample` functions only look like ours.
        if (listed := listing(name)) is None or name == "index" or "upsample" in name:
            continue
        if home is F and name == "embedding_bag":
            ours: Any = indexing.embedding_bag
        elif home is F or "pool" in name:
            ours = getattr(functional, listed.name, None)
        else:
            ours = indexing.OURS.get(listed.name)
        yield _Function(listed, getattr(home, name), ours)


_FUNCTIONS = [*_listed_functions(Tensor), *_listed_functions(torch), *_listed_functions(F)]
# A graph can hold a number, but not a function.
_NUMBERS = {function.theirs: number for number, function in enumerate(_FUNCTIONS)}

_CHECKPOINT = torch.ops.higher_order.tag_activation_checkpoint
# Dynamo traces these only when they are called as methods.
_METHODS = ("dim_order", "unflatten")


def call(mode: Any, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What the function `mode` does with a call. Dynamo traces this with the model."""
    if func is _CHECKPOINT:
        return func(partial(_run_inside, mode, args[0]), *args[1:], **kwargs)
    if any(kind is not Tensor for kind in types):
        return func(*args, **kwargs)
    by_dynamo = torch.compiler.is_dynamo_compiling()
    if by_dynamo and args and getattr(func, "__name__", None) in _METHODS:
        return getattr(args[0], func.__name__)(*args[1:], **kwargs)
    if func not in _NUMBERS or subscripts.is_basic_call(func, args):
        return func(*args, **kwargs)
    number = _NUMBERS[func]
    # A mask gives a size that depends on data. Dynamo copes with that only in calls that it knows.
    masked = any(map(tensors.is_mask, tensors_in(args[1:2])))
    if _is_left(number, mode.indexing, masked, by_dynamo):
        return func(*args, **kwargs)
    in_place = _FUNCTIONS[number].listed.in_place
    if not (by_dynamo and in_place and learns(tensors_in(args, *kwargs.values()))):
        return _take_over(number, mode.assume_finite, by_dynamo, *args, **kwargs)
    # Dynamo must see the update, to know that the tensor now needs a gradient.
    spare = args[0].clone()
    _take_over(number, mode.assume_finite, by_dynamo, spare, *args[1:], **kwargs)
    args[0][...] = spare
    return args[0]


def _run_inside(mode: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A mode is off while it handles a call, so turn it on again for a checkpoint's body."""
    # Dynamo would refuse `with mode` there, as a side effect.
    _compiler.without_side_effect(mode.__enter__)
    results = function(*args, **kwargs)
    _compiler.without_side_effect(mode.__exit__, None, None, None)
    return results


@torch.compiler.assume_constant_result
def _is_left(number: int, takes_indexing: bool, masked: bool, by_dynamo: bool) -> bool:
    """Whether a call is left before its arguments are looked at. If so, it is counted."""
    listed, _, ours = _FUNCTIONS[number]
    if listed.is_indexing and not takes_indexing:
        reason = tensors.NOT_ASKED
    elif ours is None:
        reason = tensors.NO_KERNEL
    elif masked and ours in (indexing.index, indexing.index_put):
        reason = tensors.MASK
    else:
        return False
    _count(listed.name, reason, by_dynamo)
    return True


@torch.compiler.allow_in_graph
def _take_over(number: int, assume_finite: bool, by_dynamo: bool, *args: Any, **kwargs: Any) -> Any:
    """Dynamo puts this call in its graph whole, and the compiler's next stage traces through it."""
    function = _FUNCTIONS[number]
    if not any(map(is_traced, tensors_in(args, *kwargs.values()))):
        return function.theirs(*args, **kwargs)  # for a back end that only runs that graph
    with EAGER.names.without_function_modes():  # A strict export has ours on again for that stage.
        try:
            results, reason = _trace(function, assume_finite, args, kwargs), ""
        except (TypeError, ValueError, IndexError, _compiler.DependsOnData) as refusal:
            results, reason = function.theirs(*args, **kwargs), str(refusal).splitlines()[0]
    _count(function.listed.name, reason, by_dynamo)
    return results


def _count(name: str, reason_left: str, by_dynamo: bool) -> None:
    """Every stage of a compiler makes the call, and Dynamo may start over. Only one must count."""
    block, tracer = open_block.get(), getattr(_compiler.dynamo_state, "current_tx", None)
    if block is None or by_dynamo != (tracer is not None):
        return

    def count(*_: Any) -> None:
        if reason_left:
            block.calls.leave(name, reason_left)
        else:
            block.calls.take(name)

    if tracer is None:
        count()
    else:
        _compiler.add_finalizer(tracer.output, count)


def _trace(function: _Function, assume_finite: bool, args: Any, kwargs: dict[str, Any]) -> Any:
    """Our results of a call on fake tensors."""
    listed, theirs, ours = function
    tensors.check_tensors(tensors_in(args, *kwargs.values()), kwargs, host_too=False)
    if torch.compiler.is_exporting() and tensors.are_transformed(tensors_in(args)):
        raise ValueError("torch.export cannot trace our operators within torch.func")
    if theirs is Tensor.__getitem__:
        theirs, args = torch.ops.aten.index, subscripts.split(*args)
    elif theirs is Tensor.__setitem__:
        theirs, args = torch.ops.aten.index_put_, subscripts.split_assignment(*args)
    if listed.is_indexing:
        indexing.check(args, kwargs, listed.in_place)
    else:
        args, kwargs = map_aggregate((args, kwargs), _settled)

    # Unrecorded, PyTorch's own call gives its errors, its strides, and the dtype under autocast.
    with _compiler.unrecorded():
        hollow_args, hollow_kwargs = map_tensors(tensors.hollow, (args, kwargs))
        expected = as_tuple(theirs(*hollow_args, **hollow_kwargs))
        order = tensors.order_of(expected[0])
    if listed.in_place:
        return indexing.update(ours, *args, **kwargs)

    def cast(tensor: Tensor) -> Tensor:
        differs = tensor.is_floating_point() and tensor.dtype != expected[0].dtype
        return tensor.to(expected[0].dtype) if differs else tensor

    args, kwargs = map_tensors(cast, (args, kwargs))
    if "assume_finite" in (signature := inspect.signature(ours)).parameters:
        args, kwargs = [], signature.bind(*args, **kwargs).arguments
        tensors.check_not_uint8(kwargs["input"])
        kwargs["assume_finite"] = assume_finite
        if len(expected) == 2:
            kwargs["return_indices"] = True
    results = [tensors.laid_out(each, order) for each in as_tuple(ours(*args, **kwargs))]
    return tuple(results) if len(results) > 1 else results[0]


def _settled(argument: Any) -> Any:
    """A scale as a constant, and a size that came as a tensor as a number."""
    if torch.is_tensor(argument) and argument.ndim < 2 and not argument.is_floating_point():
        return argument.item() if argument.numel() == 1 else argument.tolist()
    return float(argument) if isinstance(argument, torch.SymFloat) else argument
