"""NumPy arrays, torch tensors and JAX arrays alike, importing no framework that is not in use."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeGuard

import ml_dtypes
import numpy as np

if TYPE_CHECKING:
    import jax
    import torch

_NOT_NUMPYS_OWN = frozenset(dir(ml_dtypes))  # such as bfloat16 and the float8s


def is_tensor(value: object) -> TypeGuard[torch.Tensor]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_jax(value: object) -> TypeGuard[jax.Array]:
    """A JAX array, or the tracer that stands for one under `jit`, `grad` or `vmap`."""
    if is_tensor(value):  # so that torch.compile never looks into JAX
        return False
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def is_compiling() -> bool:
    """Whether `torch.compile` or `torch.export` is tracing the caller."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def is_traced(array: object) -> bool:
    """Whether `array` only stands for those that a compiled or transformed function will get."""
    if is_tensor(array):
        from nki_samples._host.torch_private import TRACES

        return is_compiling() or TRACES.names.is_fake(array)
    return is_jax(array) and isinstance(array, sys.modules["jax"].core.Tracer)


def namespace(array: Any) -> Any:
    """The functions of the array API standard for `array`'s kind, such as `where` and `stack`.

    Index arithmetic is written once with these. JAX has no int64 by default, so keep to int32.
    """
    # `array_api_compat.array_namespace` has caches, of which torch.compile warns.
    if is_tensor(array):
        import array_api_compat.torch as torch_functions

        return torch_functions
    if is_jax(array):
        import jax.numpy as jax_functions

        return jax_functions
    import array_api_compat.numpy as numpy_functions

    return numpy_functions


def dtype_name(array: Any) -> str:
    """The name that NumPy, torch, JAX and NKI share, such as `"bfloat16"`."""
    dtype = array.dtype
    return _numpy_name(dtype) if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


_numpy_name = lru_cache(256)(str)  # NumPy takes microseconds to spell a dtype.


def dtype_for(like: Any, name: str) -> Any:
    """The dtype of that name, as `like`'s framework has it."""
    return getattr(sys.modules["torch"], name) if is_tensor(like) else np.dtype(name)


def astype(array: Any, dtype: str) -> Any:
    """`array` cast to `dtype`; itself if it has that already."""
    if is_tensor(array):
        return array.to(dtype=dtype_for(array, dtype))
    return array.astype(dtype, copy=False)


def contiguous(array: Any) -> Any:
    """The array itself if it is in row-major order, else a copy that is."""
    if is_tensor(array):
        return array.contiguous()
    return array if is_jax(array) else np.asarray(array, order="C")


def copy(array: Any) -> Any:
    """A row-major array with the same elements, which shares no memory with `array`."""
    if is_tensor(array):
        return array.clone(memory_format=sys.modules["torch"].contiguous_format)
    return array.copy()


def full(like: Any, shape: Sequence[int], value: float, dtype: str | None = None) -> Any:
    """A new array of `like`'s kind and device, and by default its dtype, filled with `value`."""
    wanted = dtype_for(like, dtype or dtype_name(like))
    if is_tensor(like):
        return like.new_full(tuple(shape), value, dtype=wanted)
    return namespace(like).full(tuple(shape), value, dtype=wanted)


def arange(like: Any, count: int) -> Any:
    """0 to `count` - 1 in int32, of `like`'s kind and on its device."""
    if is_tensor(like):
        torch = sys.modules["torch"]
        return torch.arange(count, dtype=torch.int32, device=like.device)
    return namespace(like).arange(count, dtype=np.int32)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """An array that shares a CPU tensor's memory."""
    if not tensor.is_cpu:
        raise off_the_cpu(tensor.device)
    if (name := dtype_name(tensor)) in _NOT_NUMPYS_OWN:
        bits = dtype_for(tensor, f"int{8 * tensor.itemsize}")
        return tensor.detach().view(bits).numpy().view(name)
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A CPU tensor that shares an array's memory, or copies it where that is read-only."""
    import torch

    array = array if array.flags.writeable else array.copy()
    if (name := dtype_name(array)) in _NOT_NUMPYS_OWN:
        return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(getattr(torch, name))
    return torch.from_numpy(array)


def off_the_cpu(device: object) -> ValueError:
    return ValueError(
        f"tensors must be on the CPU to be emulated or simulated, got one on {device}; "
        "move it with .cpu(), or use AWS's SDK with NKI_SAMPLES_BACKEND=device"
    )
