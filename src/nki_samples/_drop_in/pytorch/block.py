"""The `use_kernels` block: a dispatch mode, a function mode, and the overrides that they need."""

import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pkgutil import resolve_name
from typing import Any

from nki_samples import torch_ops  # noqa: F401
from nki_samples._drop_in.calls import Calls
from nki_samples._drop_in.pytorch import overrides
from nki_samples._drop_in.pytorch.eager import EagerMode, Options, innermost_block, open_block
from nki_samples._drop_in.pytorch.functions import function_mode
from nki_samples._drop_in.pytorch.tensors import EXPECTED
from nki_samples._host.torch_private import EAGER, replace
from nki_samples._runtime.backend import backend
from nki_samples.functional._arguments import flag

_lock = threading.Lock()
_installed = ExitStack()
_open_blocks = 0


@contextmanager
def use_kernels(*, assume_finite: bool = False, indexing: bool = False) -> Iterator[Calls]:
    """Run PyTorch's interpolation, pooling and `grid_sample` on our kernels, forward and backward.

    With `indexing`, also its gathers, scatters and embeddings, and `x[i]` with integer tensors.
    `assume_finite` is passed on to resizing and pooling.

    A `backward()` after the block is right too, but mostly PyTorch's. A model that is compiled or
    exported inside the block holds our operators in its graph. A call that the kernels cannot take
    goes to PyTorch, with one warning.

    The block gives an object that prints how many calls were taken, and how many were left and why.
    Each call that is taken is also logged to `nki_samples` at level DEBUG.
    """
    options = Options(flag("assume_finite", assume_finite), flag("indexing", indexing))
    if backend() != "device":
        warnings.warn(
            f"use_kernels() has no Neuron device: the model will run slowly, on the {backend()}",
            stacklevel=3,
        )
    calls = Calls("PyTorch", "use_kernels", EXPECTED)
    with taking_calls(calls, options):
        yield calls


@contextmanager
def taking_calls(calls: Calls, options: Options) -> Iterator[None]:
    """The block itself, which tells `calls` what it does."""
    block = EagerMode(calls, options)
    with _overrides(), block, function_mode(options), ExitStack() as stack:
        stack.callback(open_block.reset, open_block.set(block))
        yield


@contextmanager
def _overrides() -> Iterator[None]:
    """They hold for the whole process while any block is open, and change nothing outside one."""
    global _open_blocks
    with _lock:
        if not _open_blocks:
            _install()
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _installed.close()


def _install() -> None:
    # A library's overrides end with the last reference to it.
    _installed.callback([overrides.pooling()].clear)
    # AWS's torch-neuronx 2.9 puts a Python function in the place of this builtin, which calls XLA.
    if inspect.isfunction(resolve_name(EAGER.paths["nearest"])):
        _wrap(EAGER.paths["nearest"], overrides.nearest)
    _wrap(EAGER.paths["run_backward"], _run_backward)
    _wrap(EAGER.paths["checkpoint"], _checkpoint)


def _wrap(path: str, ours: Callable[..., Any]) -> None:
    """Replace a function of torch's with `ours`, which gets the original first."""
    theirs = resolve_name(path)
    replace(path, partial(ours, theirs))
    _installed.callback(replace, path, theirs)


def _run_backward(theirs: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A function mode is off during `backward()`, where a checkpoint repeats its forward pass."""
    block = innermost_block()
    with function_mode(block.options) if block else nullcontext():
        return theirs(*args, **kwargs)


def _checkpoint(theirs: Callable[..., Any], recompute: Callable[..., Any], *others: Any) -> Any:
    """A checkpoint must save the same tensors both times, also if the block has closed between."""
    if (first := innermost_block()) is None:
        return theirs(recompute, *others)

    def in_a_block(*args: Any) -> Any:
        with nullcontext() if innermost_block() else taking_calls(first.calls, first.options):
            return recompute(*args)

    return theirs(in_a_block, *others)
