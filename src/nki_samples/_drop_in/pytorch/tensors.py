"""Which tensors a block may take, and the strides that PyTorch would give its results."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from nki_samples._host.arrays import is_traced
from nki_samples._runtime.backend import backend

NO_KERNEL = "there is no kernel for this form"
MASK = "indices must be integers, got a mask"
NOT_ASKED = "indexing=True was not given"
_ON_THE_HOST = "input must be on the Neuron device, got a CPU tensor"
#: Reasons for leaving a call that need no warning. A data loader's work is meant for the host.
EXPECTED = (NO_KERNEL, NOT_ASKED, _ON_THE_HOST)


def is_mask(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.bool, torch.uint8)


def are_transformed(tensors: Iterable[Tensor]) -> bool:
    return any(torch.func.debug_unwrap(tensor) is not tensor for tensor in tensors)


def check_tensors(tensors: Sequence[Tensor], kwargs: dict[str, Any], host_too: bool) -> None:
    """Refuse what a model would get differently from `functional`, even where that takes it."""
    if kwargs.get("out") is not None or "grad_input" in kwargs:
        raise TypeError("out must be None, got a tensor")
    for tensor in tensors:
        plain = type(tensor) in (Tensor, torch.nn.Parameter)
        # Compilers trace with subclasses of their own, which a subclass of the user's would wrap.
        plain = plain or is_traced(tensor) and not hasattr(tensor, "__tensor_flatten__")
        if not plain or tensor.layout != torch.strided or tensor.is_nested:
            kind = "a nested one" if tensor.is_nested else type(tensor).__name__
            raise TypeError(f"input must be a plain dense tensor, got {kind} in {tensor.layout}")
    # Indices and numbers may be on the CPU beside data that is not.
    device = next((each for each in tensors if not each.is_cpu), tensors[0]).device
    devices = ("neuron", "xla") if backend() == "device" else ("cpu",)
    if device.type == "cpu" and not (host_too or "cpu" in devices):
        raise ValueError(_ON_THE_HOST)
    if device.type not in (*devices, "cpu", "meta"):
        wanted = " or ".join(devices)
        raise ValueError(f"input must be on {wanted} with the {backend()} back end, got {device}")


def check_not_uint8(input: Tensor) -> None:
    if input.dtype == torch.uint8:  # which PyTorch resizes with a rounding of its own
        raise TypeError("input must be float32, bfloat16 or float16, got uint8")


def hollow(tensor: Tensor, device: str | None = None) -> Tensor:
    """One like `tensor` without its elements or its history, on which to try PyTorch's own call."""
    place = device or tensor.device
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=place)


def miniature(tensor: Tensor) -> Tensor:
    """Zeros on the CPU, at most two along an axis, whose strides are in the order of `tensor`'s."""
    ranked = sorted(tensor.stride())
    strides = [stride and 2 ** ranked.index(stride) for stride in tensor.stride()]
    zeros = torch.zeros(1 + sum(strides), dtype=tensor.dtype, device="cpu")
    return zeros.as_strided([min(length, 2) for length in tensor.shape], strides)


def order_of(tensor: Tensor) -> list[int]:
    """Its axes as they lie in memory, the outermost first.

    Those of length 1 have their place too, since later operators choose their layout by them.
    """
    strides = tensor.stride()
    if any(isinstance(stride, torch.SymInt) for stride in strides):
        return list(tensor.dim_order())
    return sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], -tensor.shape[axis]))


def order_like(input: Tensor) -> list[int] | None:
    """The order with the channels last, if PyTorch takes `input` to have them there."""
    if input.ndim not in (4, 5) or input.stride(-1) < input.stride(1):  # a quick answer for most
        return None
    last = torch.channels_last if input.ndim == 4 else torch.channels_last_3d
    if not torch.ops.aten.is_strides_like_format(input, last):
        return None
    return [0, *range(2, input.ndim), 1]


def laid_out(result: Tensor, order: list[int] | None) -> Tensor:
    """A contiguous result in that order, since models take views that hold only in PyTorch's."""
    if order is None or order == sorted(order):
        return result
    stored = result.permute(order)
    return stored.reshape(-1).view(stored.shape).movedim(sorted(order), order)
