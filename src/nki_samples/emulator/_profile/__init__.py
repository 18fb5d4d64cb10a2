"""Models how long kernels would take on a device, from the instructions that they issue."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec

import numpy as np

from nki_samples._host.arrays import is_tensor
from nki_samples._host.observers import launch_on_meta, observing
from nki_samples.emulator._arguments import map_leaves
from nki_samples.emulator._nki import Kernel
from nki_samples.emulator._patterns import repeats
from nki_samples.emulator._profile.report import Report
from nki_samples.emulator._trace import PROFILES, Launch, recording

P = ParamSpec("P")

_BOUND_TO_SDK = (
    "function must launch its kernels on the emulator, got one bound to AWS's nki; "
    "set NKI_SAMPLES_BACKEND=emulator before any kernel is loaded"
)


def profile(function: Callable[P, object], values: bool = True) -> Callable[P, Report]:
    """Wrap a kernel, or anything that launches kernels, to return a modelled report instead.

    A callable works on copies of its arrays, and sees the kernels' real results. With
    `values=False`, which is faster, kernels write nothing and return zeros.
    """
    if _is_from_sdk(type(function)):
        raise RuntimeError(_BOUND_TO_SDK)

    def profiled(*args: P.args, **kwargs: P.kwargs) -> Report:
        is_kernel = isinstance(function, Kernel)  # whose results nobody would see
        if not is_kernel:
            args, kwargs = _copied((args, kwargs))
        computes = values and not is_kernel
        with recording(computes) as launches, observing(launch_on_meta), _including_jax(launches):
            _wait_for(function(*args, **kwargs))
        if not launches and _is_from_sdk(getattr(sys.modules.get("nki"), "jit", None)):
            raise RuntimeError(_BOUND_TO_SDK)
        return Report(launches)

    return profiled


@contextmanager
def _including_jax(launches: list[Launch]) -> Iterator[None]:
    """Add the launches that JAX's threads make for the block, and none that it queued before."""
    _wait_for()
    PROFILES[id(launches)] = launches
    try:
        yield
    finally:
        _wait_for()
        del PROFILES[id(launches)]


def _wait_for(results: object = None) -> None:
    """Let JAX finish `results`, and also the work whose results nobody kept.

    Each CPU device runs what is queued in order, but a tiny computation need not queue.
    """
    if jax := sys.modules.get("jax"):
        blank = np.zeros(4096, np.float32)
        last = [jax.device_put(blank, cpu) + 1 for cpu in jax.local_devices(backend="cpu")]
        jax.block_until_ready((results, last))


def _copied(arguments: Any) -> Any:
    """A broadcast array, which may be vast, cannot be written and so needs no copy."""
    copies: dict[int, Any] = {}

    def copy(_: str, value: Any) -> Any:
        if id(value) not in copies and isinstance(value, np.ndarray) and value.flags.writeable:
            copies[id(value)] = value.copy("K")
        elif id(value) not in copies and is_tensor(value) and not _is_broadcast(value):
            copies[id(value)] = value.detach().clone().requires_grad_(value.requires_grad)
        return copies.get(id(value), value)

    return map_leaves(copy, "", arguments)


def _is_broadcast(tensor: Any) -> bool:
    dense = str(tensor.layout) == "torch.strided" and not tensor.is_nested
    return dense and repeats(tensor.shape, tensor.stride())


def _is_from_sdk(definition: object) -> bool:
    return getattr(definition, "__module__", "").partition(".")[0] == "nki"
