"""New tensors, and moving them between HBM and the chip."""

import os
from collections.abc import Sequence

import numpy as np

from nki_samples.emulator import _isa
from nki_samples.emulator._errors import kernel_line, not_offered, refuse
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._memory import (
    HBM,
    ON_CHIP,
    PARTITIONS,
    SBUF,
    Allocation,
    MemoryRegion,
    capacity,
)
from nki_samples.emulator._numbers import NUMPY, checked_dtype
from nki_samples.emulator._patterns import checked_shape, integers
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import current_core

sbuf = MemoryRegion.sbuf
psum = MemoryRegion.psum
shared_hbm = MemoryRegion.shared_hbm
hbm = private_hbm = MemoryRegion.private_hbm


def ndarray(
    shape: Sequence[int],
    dtype: str,
    buffer: MemoryRegion = sbuf,
    name: str = "",
    address: tuple[int, int] | None = None,
) -> Tensor:
    """Allocate a tensor, whose contents start undefined. `address` is a partition and a byte."""
    core = current_core()
    shape, dtype = checked_shape(shape), checked_dtype(dtype)
    if not isinstance(buffer, MemoryRegion):
        refuse(f"buffer must be nl.sbuf, nl.psum, nl.hbm or nl.shared_hbm, got {buffer!r}")
    if name:
        core.claim("tensor", name)
    file, line = kernel_line()
    allocation = Allocation(shape, dtype, buffer, f"the tensor allocated at {file}:{line}")
    allocation.name = name
    if allocation.on_chip and len(shape) < 2:
        refuse(f"shape must have a partition axis and a free one in {buffer.name}, got {shape}")
    if address is not None:
        allocation.address = _checked_address(address, allocation, core.chip)
    if buffer is shared_hbm:
        allocation = core.share(allocation)
    if buffer is psum and core.open_loops:
        core.open_loops[-1].options["sums"].append(allocation)
    return Tensor.whole(allocation)


def _checked_address(address: tuple[int, int], tile: Allocation, chip: str) -> tuple[int, int]:
    if not tile.on_chip:
        not_offered("an address in HBM")
    if len(integers("address", address)) != 2 or min(address) < 0:
        refuse(f"address must be a partition and a byte within it, got {address}")
    limit = capacity(tile.buffer, chip)
    ends = (address[0] + tile.shape[0], address[1] + tile.partition_bytes)
    if ends[0] > PARTITIONS or ends[1] > limit:
        refuse(
            f"address must keep a tile within the {PARTITIONS} partitions of {limit} bytes of "
            f"{tile.buffer.name} on {chip}, got {address} for one that ends at {ends}"
        )
    return address[0], address[1]


def full(
    shape: Sequence[int], fill_value: float, dtype: str, buffer: MemoryRegion = sbuf, name: str = ""
) -> Tensor:
    tile = ndarray(shape, dtype, buffer, name)
    _isa.memset(tile, fill_value)
    return tile


def zeros(shape: Sequence[int], dtype: str, buffer: MemoryRegion = sbuf, name: str = "") -> Tensor:
    return full(shape, 0, dtype, buffer, name)


def ones(shape: Sequence[int], dtype: str, buffer: MemoryRegion = sbuf, name: str = "") -> Tensor:
    return full(shape, 1, dtype, buffer, name)


def empty_like(
    x: Tensor, dtype: str | None = None, buffer: MemoryRegion | None = None, name: str = ""
) -> Tensor:
    return ndarray(x.shape, dtype or x.dtype, buffer or x.buffer, name)


def zeros_like(
    x: Tensor, dtype: str | None = None, buffer: MemoryRegion | None = None, name: str = ""
) -> Tensor:
    return zeros(x.shape, dtype or x.dtype, buffer or sbuf, name)


def shared_constant(constant: np.ndarray | str | os.PathLike[str]) -> Tensor:
    """A tensor in HBM that holds an array, or the one in a `.npy` file."""
    values = constant if isinstance(constant, np.ndarray) else np.load(constant)
    shape, dtype = checked_shape(values.shape), checked_dtype(values.dtype.name)
    file, line = kernel_line()
    allocation = Allocation(shape, dtype, shared_hbm, f"the constant at {file}:{line}")
    allocation.hold(values.astype(NUMPY[dtype], order="C"))
    return Tensor.whole(allocation)


def shared_identity_matrix(n: int, dtype: str = "uint8", dst: Tensor | None = None) -> Tensor:
    dst = dst or ndarray((n, n), dtype)
    _isa.dma_copy(dst, shared_constant(np.eye(n).astype(NUMPY[dst.dtype])))
    return dst


def load(src: Tensor, dtype: str | None = None) -> Tensor:
    check.tensor("src", src, HBM)
    tile = ndarray(src.shape if src.ndim > 1 else (*src.shape, 1), dtype or src.dtype)
    _isa.dma_copy(tile, src)
    return tile


def load_transpose2d(src: Tensor, dtype: str | None = None) -> Tensor:
    check.tensor("src", src, HBM)
    if src.ndim != 2:
        refuse(f"src must have two axes, got {src}")
    tile = ndarray(src.shape[::-1], src.dtype)
    _isa.dma_transpose(tile, src)
    return tile if dtype in (None, src.dtype) else copied(tile, dtype)


def store(dst: Tensor, value: Tensor) -> None:
    check.tensor("dst", dst, HBM)
    check.tensor("value", value, SBUF)
    _isa.dma_copy(dst, value)


def copied(x: Tensor, dtype: str | None = None) -> Tensor:
    """A new tile in SBUF with `x`'s values."""
    check.tensor("x", x, ON_CHIP)
    tile = ndarray(x.shape, dtype or x.dtype)
    _isa.tensor_copy(tile, x)
    return tile
