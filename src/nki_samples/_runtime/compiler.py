"""Compiles launches with AWS's compiler, and runs none. This needs no device.

AWS documents two ways, one in each PyTorch stack: the native device's compile-only mode under
`torch.compile`, and `torch_neuronx.trace` with `cpu_backend=True` on torch-xla.
"""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from nki_samples._host.arrays import dtype_name, to_tensor
from nki_samples._host.chip import has_device
from nki_samples._runtime.backend import BACKEND, backend, chip, needs_brackets, sdk_version, target
from nki_samples._runtime.launch import on_cores
from nki_samples._runtime.torch_device import is_native, neuron_device

_INSTANCES = {"trn1": "trn1.32xlarge", "trn2": "trn2.48xlarge", "trn3": "trn3.48xlarge"}
_INSTALL = (
    "Install 'nki-samples[neuron-native]' (trn2 and trn3) or 'nki-samples[neuron]' (trn1 too), "
    "with pip's --extra-index-url https://pip.repos.neuron.amazonaws.com."
)


def prepare() -> None:
    """Put this process in compile-only mode for good, before torch or any kernel is imported."""
    if sdk_version() is None or not find_spec("torch_neuronx"):
        raise ImportError(f"compiling needs AWS's nki, neuronx-cc and torch-neuronx. {_INSTALL}")
    os.environ.update(target().variables(), TORCH_NEURONX_COMPILE_ONLY="1")
    # Falling back, an old trace or simulating could pass a kernel that does not compile.
    os.environ.update(TORCH_NEURONX_DISABLE_FALLBACK_EXECUTION="1", NKI_ENABLE_TRACE_CACHE="0")
    os.environ.pop("NKI_SIMULATOR", None)
    if not has_device():
        os.environ.setdefault("NEURON_RT_FAKE_INSTANCE_TYPE", _INSTANCES[chip()])
    if backend() == "emulator":
        raise RuntimeError(f"{BACKEND} must be unset to use AWS's compiler, got 'emulator'")
    try:
        native = is_native()
    except Exception as error:
        raise ImportError(f"torch-neuronx fails to import ({error!r}). {_INSTALL}") from error
    if native and chip() == "trn1":
        raise RuntimeError(f"the native torch-neuronx has no trn1. {_INSTALL}")


def compile_launch(kernel: Any, args: Sequence[Any]) -> Any:
    """Compile one launch on NumPy arrays, and return zeros in the place of its results."""
    positions = [position for position, arg in enumerate(args) if isinstance(arg, np.ndarray)]
    constants = [None if isinstance(arg, np.ndarray) else arg for arg in args]
    # Before NKI 0.7, torch.compile follows only a wrapped kernel.
    bound = on_cores(kernel, target().cores, wrapped=is_native() and needs_brackets())

    def function(*tensors: Any) -> Any:
        arguments = list(constants)
        for position, tensor in zip(positions, tensors, strict=True):
            arguments[position] = tensor
        return bound(*arguments)

    tensors = tuple(to_tensor(np.ascontiguousarray(args[position])) for position in positions)
    results = (_compile_natively if is_native() else _trace_on_xla)(function, tensors)
    if isinstance(results, (tuple, list)):
        return tuple(map(_zeros_like, results))
    return _zeros_like(results)


def _compile_natively(function: Callable[..., Any], tensors: tuple[Any, ...]) -> Any:
    import torch

    device = neuron_device()
    torch.compiler.reset()  # or each launch would count towards the limit on recompilations
    compiled = torch.compile(function, backend="neuron", fullgraph=True, dynamic=False)
    results = compiled(*(tensor.to(device.name) for tensor in tensors))
    device.wait()  # The compiler works in the background, and its error arrives only here.
    return results


def _trace_on_xla(function: Callable[..., Any], tensors: tuple[Any, ...]) -> Any:
    import torch_neuronx

    results = []

    def remembering(*tensors: Any) -> Any:
        results.append(function(*tensors))  # The traced module cannot run without a device.
        return results[-1]

    flags = ["--target", chip()] + ([] if chip() == "trn1" else [f"--lnc={target().cores}"])
    torch_neuronx.trace(remembering, tensors, compiler_args=flags, cpu_backend=True)
    return results[-1]


def _zeros_like(tensor: Any) -> np.ndarray:
    return np.zeros(tuple(tensor.shape), dtype_name(tensor))
