"""A launch's arguments as the kernel sees them, and its results as the caller does."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import numpy as np

from nki_samples._host.arrays import dtype_for, dtype_name, is_jax, is_tensor, to_numpy, to_tensor
from nki_samples.emulator._errors import refuse
from nki_samples.emulator._memory import Allocation, MemoryRegion, Rows
from nki_samples.emulator._numbers import NUMPY, bits
from nki_samples.emulator._patterns import repeats
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, recording
from nki_samples.emulator._values import Watcher, array


def map_leaves(function: Callable[[str, Any], Any], name: str, value: Any) -> Any:
    """`function(name, leaf)` of all but the constants in nested tuples, lists and dicts."""
    if isinstance(value, (int, float, str)):
        return value
    if type(value) in (tuple, list):
        return type(value)([map_leaves(function, name, element) for element in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([map_leaves(function, name, element) for element in value])
    if type(value) is dict:
        return {key: map_leaves(function, key, element) for key, element in value.items()}
    return function(name, value)


class Journal(Watcher, ExitStack):
    """What a launch overwrites in its arguments, which is put back on leaving the block.

    Unlike a copy of the arguments, it costs nothing for the rows that the launch leaves alone.
    """

    def write(self, instruction: Instruction, dst: Tensor, rows: Rows, values: np.ndarray) -> None:
        self.keep(bits(array(dst)), rows)

    def keep(self, target: np.ndarray, rows: Rows = ...) -> None:
        self.callback(target.__setitem__, rows, np.array(target[rows]))


class Arguments:
    """The arrays among one launch's arguments."""

    def __init__(self, chip: str, takes_meta: bool) -> None:
        self._chip, self._takes_meta = chip, takes_meta
        self.meta: Any = None  # one of the meta tensors, which have a shape and no values
        self._given: dict[Allocation, Any] = {}
        self._hosts: dict[Allocation, np.ndarray] = {}

    def __contains__(self, allocation: Allocation) -> bool:
        return allocation in self._given

    def convert(self, name: str, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) or is_tensor(value):
            dtype = value.dtype.name if isinstance(value, np.ndarray) else dtype_name(value)
            if dtype == "float8_e4m3fn" and self._chip != "trn3":
                refuse(f"{name} must not be float8_e4m3fn before trn3; pass its bits as uint8")
            if self._takes_meta and is_tensor(value) and value.is_meta:
                self.meta, host = value, np.broadcast_to(0, value.shape)
            else:
                host = _host(name, value)
            allocation = Allocation(host.shape, dtype, MemoryRegion.shared_hbm, f"argument {name}")
            self._given[allocation], self._hosts[allocation] = value, host
            return Tensor.whole(allocation)
        if hasattr(value, "__dlpack__"):
            raise TypeError(
                f"{name} must be a NumPy array, a torch tensor or a JAX array, "
                f"got {type(value).__name__}"
            )
        return value

    def attach(self, written: Collection[Allocation]) -> None:
        """Give each allocation the caller's own memory, or a copy if that is not contiguous."""
        for allocation, host in self._hosts.items():
            if allocation in written and (obstacle := _unwritable(self._given[allocation], host)):
                raise ValueError(
                    f"{allocation.label} must be writable, since the kernel updates it in place, "
                    f"got a {obstacle}"
                )
            if allocation.fits:
                allocation.hold(np.require(host, host.dtype.newbyteorder("="), ("C", "A", "E")))

    def write_back(self, allocation: Allocation, journal: Journal) -> None:
        host, updated = self._hosts[allocation], array(Tensor.whole(allocation))
        if not np.may_share_memory(host, updated):
            journal.keep(host)
            host[...] = updated

    def result(self, output: Tensor, computed: bool) -> Any:
        allocation = output.allocation
        if allocation in self._given and output.same_view(Tensor.whole(allocation)):
            return self._given[allocation]
        if self.meta is not None:
            return self.meta.new_empty(output.shape, dtype=dtype_for(self.meta, output.dtype))
        if computed:
            values = np.ascontiguousarray(array(output))
        else:
            values = np.zeros(output.shape, NUMPY[output.dtype])
        if output.dtype == "bool":
            values = values.astype(bool)
        return to_tensor(values) if any(map(is_tensor, self._given.values())) else values


def _host(name: str, value: Any) -> np.ndarray:
    if not is_tensor(value):
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise TypeError(
                f"{name} must have no masked elements, got a masked array; use .filled(value)"
            )
        return np.asarray(value)
    if value.is_nested or str(value.layout) != "torch.strided":
        kind = "nested" if value.is_nested else str(value.layout)
        raise TypeError(f"{name} must be a dense tensor, got a {kind} one")
    return to_numpy(value.resolve_conj().resolve_neg())


def _unwritable(given: Any, host: np.ndarray) -> str:
    """Why writing to `host` would not update the caller's array, if it would not."""
    if is_tensor(given) and given.is_neg():
        return "negated view"
    if repeats(host.shape, host.strides):
        return "broadcast array"
    return "" if host.flags.writeable else "read-only array"


def holds_jax(value: Any) -> bool:
    if isinstance(value, (int, float, str)):
        return False
    if isinstance(value, (tuple, list, dict)):
        return any(map(holds_jax, value.values() if isinstance(value, dict) else value))
    return is_jax(value)


def launch_in_jax(launch: Callable[[Any], Any], arguments: Any) -> Any:
    """`launch(arguments)` on NumPy copies: at once, or as a callback under `jit` and `vmap`.

    JAX's arrays are immutable, so an update in place shows only in the result.
    """
    import jax

    leaves, structure = jax.tree.flatten(arguments)
    arrays = {at: leaf for at, leaf in enumerate(leaves) if is_jax(leaf)}

    def launch_on(hosts: list[np.ndarray]) -> Any:
        replaced = dict(enumerate(leaves)) | dict(zip(arrays, hosts, strict=True))
        return launch(jax.tree.unflatten(structure, replaced.values()))

    def on_copies(*values: Any) -> Any:
        return launch_on([np.array(value) for value in values])

    if any(isinstance(leaf, jax.core.Tracer) for leaf in arrays.values()):
        with recording():  # gives the results' shapes, and raises any refusal while JAX traces
            results = launch_on([np.zeros(leaf.shape, leaf.dtype) for leaf in arrays.values()])
        return jax.pure_callback(on_copies, results, *arrays.values(), vmap_method="sequential")
    for leaf in arrays.values():
        if any(device.platform != "cpu" for device in leaf.devices()):
            raise ValueError(
                f"arrays must be on the CPU to be emulated, got one on {leaf.devices()}; move it "
                "with jax.device_put, or use AWS's SDK with NKI_SAMPLES_BACKEND=device"
            )
    return jax.tree.map(jax.numpy.asarray, on_copies(*arrays.values()))
