"""`x[key]` and `x[key] = value`, as the arguments of ATen's `index` and `index_put`."""

from types import EllipsisType, NoneType
from typing import Any

import torch
from torch import Tensor

from nki_samples._drop_in.pytorch.tensors import is_mask


def is_basic_call(func: Any, args: Any) -> bool:
    """Whether this is a subscript of numbers and slices alone, which only makes a view."""
    subscripts = func is Tensor.__getitem__ or func is Tensor.__setitem__
    return subscripts and all(_is_basic(item) for item in _items(args[1]))


def split(input: Tensor, key: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that the key's numbers and slices make, and the indices into that."""
    items = _items(key)
    indices: list[Tensor | None] = []
    for item in items:
        if item is ...:
            named = sum(each is not None and each is not ... for each in items)
            indices += [None] * (input.ndim - named)
        elif item is None or isinstance(item, slice):
            indices.append(None)
        elif isinstance(item, bool) or not _is_basic(item):
            indices.append(_as_index(item, input))
    return input[tuple(item if _is_basic(item) else slice(None) for item in items)], indices


def split_assignment(input: Tensor, key: Any, value: Any) -> tuple[Any, ...]:
    values = value if isinstance(value, Tensor) else input.new_full((), value)
    while values.ndim and values.shape[0] == 1:  # which a subscript may have more of than its view
        values = values.squeeze(0)
    return *split(input, key), values


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_basic(item: Any) -> bool:
    if isinstance(item, Tensor):
        return item.ndim == 0 and not is_mask(item)
    return isinstance(item, (int, torch.SymInt, slice, NoneType, EllipsisType))


def _as_index(item: Any, input: Tensor) -> Tensor:
    if isinstance(item, list) and item and all(type(each) is int for each in item):
        return torch.tensor(item, device=input.device)
    if not isinstance(item, Tensor):
        raise TypeError(f"an index must be a tensor or a list of integers, got {item!r:.40}")
    return item
