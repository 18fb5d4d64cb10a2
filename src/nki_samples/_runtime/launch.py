"""Run a kernel on the current back end and its cores, on NumPy, torch or JAX arrays."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import cachetools
import numpy as np

from nki_samples._host.arrays import is_jax, is_tensor, namespace, off_the_cpu, to_numpy, to_tensor
from nki_samples._runtime import tables
from nki_samples._runtime.backend import CORE_COUNT, backend, fix_backend, needs_brackets, target

# AWS's nki takes its target from the environment, which threads share.
_environment_lock = threading.RLock()

Launcher = Callable[[Any, Sequence[Any]], Any]
_redirection: ContextVar[Launcher | None] = ContextVar("redirection", default=None)


def launch(kernel: Any, *args: Any) -> Any:
    """The kernel's result, or tuple of results, as the kind of array that it was given.

    NumPy arguments beside torch or JAX arrays are tables planned on the host. They join the others
    on their device and stay there for later launches, so the kernel must only read them.
    """
    if launcher := _redirection.get():
        return launcher(kernel, args)
    for arg in args:
        if isinstance(arg, (np.ndarray, tuple, int)):  # the usual ones, and quick to tell
            continue
        if is_tensor(arg):
            return _launch_in_torch(kernel, args)
        if is_jax(arg):  # which a device takes under `jit`, and AWS's simulator not at all
            asarray = namespace(arg).asarray
            return _call(kernel, [asarray(a) if isinstance(a, np.ndarray) else a for a in args])
    return _call(kernel, args)


def launch_in_place(kernel: Any, table: Any, *args: Any) -> None:
    """Launch a kernel that updates and returns its first argument, and leave the update there.

    XLA gives the update only through the result, and AWS does not say what becomes of a host array.
    JAX arrays are immutable: give them to `launch`, and use its result.
    """
    if is_tensor(table) and table.is_cpu:
        return launch_in_place(kernel, *_on_host((table, *args)))
    result = launch(kernel, table, *args)
    if not is_tensor(table):
        if not np.may_share_memory(table, result):
            table[...] = result
    elif table.device.type == "xla":
        table.copy_(result)


@contextmanager
def redirected(launcher: Launcher) -> Iterator[None]:
    """Give this thread's launches to `launcher(kernel, args)`, in place of the back end."""
    token = _redirection.set(launcher)
    try:
        yield
    finally:
        _redirection.reset(token)


def on_cores(kernel: Any, cores: int, wrapped: bool) -> Any:
    """The kernel, ready to be called on the cores of one launch. NKI 0.7 finds them itself."""
    if wrapped:
        from torch_neuronx import wrap_nki

        kernel = wrap_nki(kernel)
    return kernel[cores] if needs_brackets() else kernel


def jax_is_on_device() -> bool:
    """Whether kernels join JAX's own graph. If not, they take only concrete arrays."""
    import jax

    return fix_backend() == "device" and jax.default_backend() != "cpu"


def _launch_in_torch(kernel: Any, args: Sequence[Any]) -> Any:
    tensors = list(filter(is_tensor, args))
    if all(tensor.is_cpu for tensor in tensors):
        return _each(to_tensor, _call(kernel, _on_host(args)))
    device, *others = devices = {tensor.device for tensor in tensors}
    if others:
        raise ValueError(f"tensors must be on one device, got {sorted(map(str, devices))}")
    if device.type == "meta" and backend() == "emulator":  # which takes them only to profile
        return _call(kernel, args)
    if backend() != "device":
        raise off_the_cpu(device)
    if device.type not in ("neuron", "xla"):
        raise ValueError(f"tensors must be on the cpu, neuron or xla device, got {device}")
    moved = [tables.beside(tensors[0], a) if isinstance(a, np.ndarray) else a for a in args]
    return _call(kernel, moved, device.type)


def _on_host(args: Sequence[Any]) -> list[Any]:
    return [to_numpy(arg) if is_tensor(arg) else arg for arg in args]


def _each(convert: Callable[[Any], Any], results: Any) -> Any:
    return tuple(map(convert, results)) if isinstance(results, tuple) else convert(results)


def _call(kernel: Any, args: Sequence[Any], device_type: str = "cpu") -> Any:
    _, handle = _handle(kernel, target().cores, device_type == "neuron")
    if backend() == "emulator":
        return handle(*args)
    with _target_named():
        if backend() == "simulator":
            import nki

            handle = nki.simulate(handle)
        results = handle(*args)
    return tuple(results) if isinstance(results, list) else results


# AWS does not promise that a kernel has a hash. An entry holds its kernel, so no other gets its id.
@cachetools.cached({}, lambda kernel, cores, native: (id(kernel), cores, native))
def _handle(kernel: Any, cores: int, native: bool) -> tuple[Any, Any]:
    """On the native device, a bare kernel would build its `wrap_nki` anew at each launch."""
    return kernel, on_cores(kernel, cores, native)


@contextmanager
def _target_named() -> Iterator[None]:
    """Name the chip and the core count to AWS's nki for one launch.

    Left to itself it runs `neuron-ls` at every launch, simulates trn3, and assumes one core.
    """
    with _environment_lock:
        wanted = target().variables()
        if backend() == "device":  # For good, since a compiler traces the kernel again later.
            os.environ.setdefault(CORE_COUNT, wanted[CORE_COUNT])
        previous = {name: os.environ[name] for name in wanted if name in os.environ}
        os.environ.update(wanted.items() - previous.items())
        try:
            yield
        finally:
            for name in wanted.keys() - previous.keys():
                del os.environ[name]
            os.environ.update(previous.items() - wanted.items())
