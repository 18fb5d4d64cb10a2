"""PyTorch's indexing operators as calls of `functional`, with the parameters that ATen gives them.

Those that write take `in_place` among `how`. They may then update their input, and return it.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nki_samples import functional
from nki_samples._drop_in.pytorch.tensors import MASK, are_transformed, is_mask
from nki_samples._frameworks import apply, can_raise
from nki_samples._frameworks.torch_state import learns, tensors_in
from nki_samples._operators.base import Call, Spec
from nki_samples._operators.indexing.elementwise import SCALE
from nki_samples._operators.indexing.indices import wrapped
from nki_samples._operators.indexing.rows import EMBEDDING
from nki_samples.functional._along import OPS, put_along, take_along
from nki_samples.functional._elements import check_table
from nki_samples.functional._range import checked, stray_fill

Indices = Sequence[Tensor | None]


def index(input: Tensor, indices: Indices) -> Tensor:
    dim, arrays = _lookup(input, indices, "nan")
    return functional.gather(input, arrays, stray_fill(arrays[0], input), dim=dim)


def index_put(
    input: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, *_: Any, **how: bool
) -> Tensor:
    dim, arrays = _lookup(input, indices, _mode_of_writes(input))
    lanes = torch.broadcast_shapes(*(array.shape for array in arrays))
    shape = (*input.shape[:dim], *lanes, *input.shape[dim + len(arrays) :])
    values = values.to(input.device).expand(shape)
    return _scatter(input, dim, arrays, values, "add" if accumulate else "set", **how)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor, **how: bool) -> Tensor:
    return _scatter_slices(input, dim, index, source, "set", **how)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Any, **how: bool) -> Tensor:
    """The gradient of `index_copy` needs this."""
    shape = list(input.shape) or [1]
    index, shape[dim] = wrapped(index, shape[dim]), index.numel()
    values = value.to(input) if isinstance(value, Tensor) else input.new_full((), value)
    return _scatter_slices(input, dim, index, values.expand(shape), "set", **how)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1, **how: bool
) -> Tensor:
    if alpha != 1:
        check_table("source", source, moves_bits=False)
        source = apply(SCALE, source, float(alpha), "")
    return _scatter_slices(input, dim, index, source, "add", **how)


def gather(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if sparse_grad:
        raise ValueError("sparse_grad must be False, got True")
    return take_along(input, dim, index)


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, reduce: Any = None, **how: Any
) -> Tensor:
    if reduce not in (None, "add"):
        raise ValueError(f"reduce must be None or 'add', got {reduce!r}")
    src = how.pop("value", src)
    return put_along(input, dim, index, src, reduce or "set", True, _mode_of_writes(input), **how)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, **how: bool) -> Tensor:
    return scatter(input, dim, index, src, "add", **how)


def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    include_self: bool = True,
    **how: bool,
) -> Tensor:
    if (op := OPS.get(reduce)) is None:
        raise ValueError(f"reduce must be one of {', '.join(OPS)}, got {reduce!r}")
    return put_along(input, dim, index, src, op, include_self, _mode_of_writes(input), **how)


def embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1, *flags: bool) -> Tensor:
    padding_row = padding_idx if padding_idx >= 0 else None
    return functional.embedding(indices, weight, padding_row, None, 2.0, *flags)


def _embedding_backward(grad: Tensor, indices: Tensor, count: int, *options: Any) -> Tensor:
    rows, table = indices.flatten().int(), Spec((count, grad.shape[-1]), grad.dtype)
    call = Call(EMBEDDING.named((table, rows, *options)))
    return EMBEDDING.gradient(apply, call, grad.reshape(len(rows), table.shape[1]))["table"]


def embedding_bag(*args: Any, **kwargs: Any) -> Tensor:
    """With the parameters of `F.embedding_bag`."""
    given = inspect.signature(functional.embedding_bag).bind(*args, **kwargs).arguments
    # PyTorch counts otherwise than its manual, which we follow.
    if given.get("scale_grad_by_freq"):
        raise ValueError("scale_grad_by_freq must be False, got True")
    return functional.embedding_bag(**given)


_ALL: list[Callable[..., Any]] = [index, index_put, index_copy, index_fill, index_add, gather]
_ALL += [functional.index_select, functional.take_along_dim, scatter, scatter_add, scatter_reduce]
OURS = {each.__name__: each for each in (*_ALL, embedding)}
OURS["embedding backward"] = _embedding_backward


def check(args: Sequence[Any], kwargs: dict[str, Any], in_place: bool) -> None:
    """Refuse what cannot be tried on tensors without elements, and what PyTorch must judge."""
    arguments = (*args, *kwargs.values())
    index_lists = [each for each in arguments if isinstance(each, (list, tuple))]
    if any(map(is_mask, tensors_in(index_lists))):
        raise TypeError(MASK)
    input, *others = map(torch.func.debug_unwrap, tensors_in(arguments))
    if any(each.dtype == torch.float64 for each in (input, *others)):
        raise TypeError("input must be float32, bfloat16, float16 or integers, got float64")
    if in_place and input.device.type != "xla":  # whose views share no memory
        axes = zip(input.shape, input.stride(), strict=True)
        expanded = any(stride == 0 and length > 1 for length, stride in axes)
        if expanded or any(each.untyped_storage() is input.untyped_storage() for each in others):
            raise ValueError("input must have memory of its own to be updated, got shared memory")


def update(ours: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The in-place form of `ours`. Where it can, that costs nothing for the rows that it leaves."""
    tensors = tensors_in(input, args, *kwargs.values())
    if learns(tensors):  # A gradient may need the old values.
        return input.copy_(ours(input.clone(), *args, **kwargs))
    in_place = input.is_contiguous() and not are_transformed(tensors)
    result = ours(input, *args, **kwargs, in_place=in_place)
    return result if result is input else input.copy_(result)


def _mode_of_writes(input: Tensor) -> str:
    """An index out of range raises or, in a graph for a device, writes nothing."""
    return "strict" if can_raise(input) else "drop"


def _scatter(
    input: Tensor, dim: int, indices: Any, values: Tensor, op: str, in_place: bool = False
) -> Tensor:
    if values.dtype != input.dtype:  # which only `functional` takes
        raise TypeError(f"values must be {input.dtype}, as input is, got {values.dtype}")
    scatter = functional.scatter_ if in_place else functional.scatter
    return scatter(input, indices, values, op, dim=dim)


def _scatter_slices(
    input: Tensor, dim: int, index: Tensor, source: Tensor, op: str, **how: bool
) -> Tensor:
    if op == "set" and index.dtype != torch.int64:
        raise TypeError(f"index must be int64, got {index.dtype}")
    if input.ndim == 0:
        return _scatter_slices(input[None], dim, index, source, op).reshape(())
    index = checked("index", index.flatten(), input.shape[dim], input, _mode_of_writes(input))
    return _scatter(input, dim, index, torch.atleast_1d(source), op, **how)


def _lookup(input: Tensor, indices: Indices, mode: str) -> tuple[int, tuple[Tensor, ...]]:
    """The first axis that `indices` name, and an index for each axis from there to the last."""
    given = {
        axis: checked("index", wrapped(each, input.shape[axis]), input.shape[axis], input, mode)
        for axis, each in enumerate(indices)
        if each is not None
    }
    first, last = min(given), max(given)
    if len(given) == last + 1 - first:
        return first, tuple(given.values())
    # Where a slice lies between two indices, PyTorch puts the lanes first and all slices after.
    sliced = [axis for axis in range(last) if axis not in given]
    arrays = {axis: each.reshape(*each.shape, *[1] * len(sliced)) for axis, each in given.items()}
    for later, axis in enumerate(reversed(sliced)):
        whole = torch.arange(input.shape[axis], device=input.device)
        arrays[axis] = whole.reshape(input.shape[axis], *[1] * later)
    return 0, tuple(arrays[axis] for axis in range(last + 1))
