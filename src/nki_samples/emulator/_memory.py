"""Buffers, the allocations in them, and the views and masks that are laid over those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from math import prod
from operator import attrgetter
from types import EllipsisType
from typing import NoReturn, Self

import numpy as np

from nki_samples.emulator._errors import refuse
from nki_samples.emulator._numbers import ITEMSIZE, UNSIGNED
from nki_samples.emulator._patterns import contiguous_strides

PARTITIONS = 128
QUADRANT = 32  # partitions
WORD_BYTES = 4
PSUM_BANKS = 8
PSUM_BANK_BYTES = 2048
SBUF_BYTES = {"trn1": 192 * 1024, "trn2": 224 * 1024, "trn3": 256 * 1024}
# trn3's is not published: it is taken to reserve as much of its 256 KiB as trn2 does.
USABLE_SBUF_BYTES = {"trn1": 180_224, "trn2": 212_984, "trn3": 245_752}
# Deciding whether strided views overlap is NP-hard; past this effort they are taken to.
_OVERLAP_EFFORT = 1000

# Which entries of a view's first axis are meant: all, or those of an indirect DMA.
Rows = np.ndarray | EllipsisType


class MemoryRegion(Enum):
    sbuf = "sbuf"
    psum = "psum"
    private_hbm = "private_hbm"
    shared_hbm = "shared_hbm"

    __hash__ = object.__hash__  # quicker than Enum's


Buffers = tuple[MemoryRegion, ...]
SBUF: Buffers = (MemoryRegion.sbuf,)
PSUM: Buffers = (MemoryRegion.psum,)
ON_CHIP = SBUF + PSUM
SHARED_HBM: Buffers = (MemoryRegion.shared_hbm,)
HBM = SHARED_HBM + (MemoryRegion.private_hbm,)
REACHES = {"vector": ON_CHIP, "scalar": ON_CHIP, "gpsimd": SBUF, "dma": SBUF + HBM}  # by engine


def capacity(buffer: MemoryRegion, chip: str) -> int:
    """The bytes that kernels may use in one partition of SBUF or PSUM."""
    return USABLE_SBUF_BYTES[chip] if buffer in SBUF else PSUM_BANKS * PSUM_BANK_BYTES


class Allocation:
    """One `nl.ndarray` or kernel argument, compared by identity.

    Both cores of a launch see the same object for an argument or a `shared_hbm` tensor.
    It holds no data until an instruction runs on it.
    """

    def __init__(
        self, shape: tuple[int, ...], dtype: str, buffer: MemoryRegion, label: str
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.buffer = buffer
        self.label = label  # how errors name it
        self.name = ""
        self.address: tuple[int, int] | None = None  # a partition and a byte, if the kernel chose
        self.on_chip = buffer in ON_CHIP
        self.grain = ITEMSIZE[dtype]  # the bytes of the narrowest element of any view
        self.nbytes = prod(shape) * self.grain
        self.partition_bytes = self.nbytes // shape[0] if self.on_chip else 0
        self.fits = False  # checked at its first use
        self.data: np.ndarray | None = None
        self.undefined = Mask(True)  # what derives from unwritten memory
        self.undefined_origin = ""
        self.bytes_until_recheck = self.nbytes
        self.from_matmul = Mask()  # what may be accumulated onto

    def hold(self, values: np.ndarray) -> None:
        """Take a contiguous array as the data, all of it written."""
        self.data = values.reshape(-1).view(np.uint8)
        self.undefined = Mask()


class Register:
    """An integer that is known only while a launch executes: an offset, or a loop's bound."""

    value: int | None = None

    def __repr__(self) -> str:
        return "a register"

    def __index__(self) -> NoReturn:
        refuse("a register must not be used as a Python integer, which is needed before it is set")

    def __add__(self, other: object) -> NoReturn:
        refuse("a register takes no arithmetic; store it in a tile, compute, and load it again")

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __mod__ = __add__
    __lt__ = __le__ = __gt__ = __ge__ = __add__


@dataclass(slots=True, eq=False, repr=False)
class View:
    """Where a tensor's elements lie. `strides` and `offset` count elements of `dtype`.

    On chip the first axis is the partitions, and its stride is one whole partition.
    """

    allocation: Allocation
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: str
    # An indirect view has indices, which pick among `rows` rows that are `strides[0]` apart.
    vector_offset: Self | None = None
    rows: int = 0
    # Or it has one index, each unit of which moves it by `scalar_step`.
    scalar_offset: Self | Register | None = None
    scalar_step: int = 0
    shift: int = 0  # how far that is, while an instruction runs on it
    itemsize: int = field(init=False)
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.itemsize = ITEMSIZE[self.dtype]
        self.size = prod(self.shape)

    @classmethod
    def whole(cls, allocation: Allocation) -> Self:
        strides = contiguous_strides(allocation.shape)
        return cls(allocation, allocation.shape, strides, 0, allocation.dtype)

    def with_pattern(self, shape: Sequence[int], strides: Sequence[int], moved: int = 0) -> Self:
        """Another view with this one's indirection, starting `moved` elements further on."""
        if len(shape) == self.allocation.on_chip:  # a tile keeps two axes, and HBM one
            shape, strides = (*shape, 1), (*strides, 1)
        offset = self.offset + moved
        view = type(self)(self.allocation, tuple(shape), tuple(strides), offset, self.dtype)
        view.vector_offset, view.rows = self.vector_offset, self.rows
        view.scalar_offset, view.scalar_step = self.scalar_offset, self.scalar_step
        view.shift = self.shift
        return view

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} in {self.buffer.name}"

    @property
    def buffer(self) -> MemoryRegion:
        return self.allocation.buffer

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def free_size(self) -> int:
        """Elements in one partition."""
        return self.size // self.shape[0]

    @property
    def first_partition(self) -> int:
        address = self.allocation.address
        return self.offset // self.strides[0] + (address[0] if address else 0)

    @property
    def fixed_axes(self) -> int:
        """1 if the first axis is the partitions or an indirect DMA's lanes, which must stay."""
        return int(self.allocation.on_chip or self.vector_offset is not None)

    def is_indirect(self) -> bool:
        return self.vector_offset is not None or self.scalar_offset is not None

    def reach(self, first_axis: int) -> tuple[int, int]:
        """The lowest and highest element that the axes from one on touch, counted from `offset`."""
        low = high = 0
        for axis in range(first_axis, len(self.shape)):
            distance = (self.shape[axis] - 1) * self.strides[axis]
            if distance < 0:
                low += distance
            else:
                high += distance
        return low, high

    def runs(self, first_axis: int) -> tuple[int, list[tuple[int, int]]]:
        """Those axes in any order: a contiguous length, and each stride and count repeating it."""
        length, repeats = 1, []
        pairs = zip(self.strides[first_axis:], self.shape[first_axis:], strict=True)
        for stride, count in sorted(pairs):
            if stride == length:
                length *= count
            elif count > 1:
                repeats.append((stride, count))
        return length, repeats

    def same_view(self, other: View) -> bool:
        fields = attrgetter("allocation", "shape", "strides", "offset", "dtype", "scalar_offset")
        if fields(self) != fields(other):
            return False
        if self.vector_offset is None or other.vector_offset is None:
            return self.vector_offset is other.vector_offset
        return self.vector_offset.same_view(other.vector_offset)

    def overlaps(self, other: View) -> bool:
        """Whether two direct views have a byte in common."""
        if self.allocation is not other.allocation:
            return False
        if self.same_view(other):
            return True
        addresses = np.empty(self.allocation.nbytes, np.uint8)  # never touched
        ours = self.laid_over(addresses, UNSIGNED[self.itemsize])
        theirs = other.laid_over(addresses, UNSIGNED[other.itemsize])
        return np.may_share_memory(ours, theirs, _OVERLAP_EFFORT)  # type: ignore[arg-type]

    def laid_over(self, storage: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """This pattern on `storage`. An indirect view shows every row that it can name."""
        size = dtype.itemsize
        shape = self.shape if self.vector_offset is None else (self.rows, *self.shape[1:])
        strides = [stride * size for stride in self.strides]
        return np.ndarray(shape, dtype, storage, (self.offset + self.shift) * size, strides)


@dataclass(slots=True, eq=False)
class Mask:
    """Some of one allocation's elements: a byte for each grain, or one answer for all of them."""

    flags: np.ndarray | bool = False

    def within(self, view: View, rows: Rows = ...) -> np.ndarray | None:
        """Which elements of a view are marked, even in part. It is None when none is."""
        if isinstance(self.flags, bool):
            shape = view.shape if rows is ... else (len(rows), *view.shape[1:])
            return np.ones(shape, bool) if self.flags else None
        found = _flags_of(view, self.flags)[rows]
        return found != 0 if found.max(initial=0) else None

    def mark(self, view: View, marked: np.ndarray | bool = True, rows: Rows = ...) -> None:
        if self.flags is marked:
            return
        if isinstance(self.flags, bool):
            grains = view.allocation.nbytes // view.allocation.grain
            self.flags = np.ones(grains, np.uint8) if self.flags else np.zeros(grains, np.uint8)
        target = _flags_of(view, self.flags)
        one_in_each_byte = 0x01010101 >> 8 * (4 - target.itemsize)
        target[rows] = marked * target.dtype.type(one_in_each_byte)


def _flags_of(view: View, flags: np.ndarray) -> np.ndarray:
    """The bytes of a mask, as one integer for each element of a view."""
    return view.laid_over(flags, UNSIGNED[view.itemsize // view.allocation.grain])
