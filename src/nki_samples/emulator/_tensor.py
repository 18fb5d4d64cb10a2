"""The views that a kernel can take of a tensor, and their rules. Making one moves no data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from nki_samples.emulator import _patterns
from nki_samples.emulator._errors import Missing, not_offered, refuse
from nki_samples.emulator._memory import SBUF, Register, View
from nki_samples.emulator._numbers import ITEMSIZE, checked_dtype
from nki_samples.emulator._patterns import Pattern, integers, reshaped_strides

MAX_DIMENSIONS = 5

Axes = Sequence[str | Sequence[str]]


class Tensor(View):
    """NKI's `NkiTensor`."""

    __slots__ = ()
    # A `__getattr__` for these would slow every other attribute.
    indirect, is_identity = Missing("NkiTensor.indirect"), Missing("NkiTensor.is_identity")
    device_value, sim_value = Missing("NkiTensor.device_value"), Missing("NkiTensor.sim_value")

    @property
    def name(self) -> str:
        return self.allocation.name

    def get_pattern(self) -> list[list[int]]:
        return [list(pair) for pair in zip(self.strides, self.shape, strict=True)]

    def __getitem__(self, key: Any) -> Tensor:
        keys = key if isinstance(key, tuple) else (key,)
        if ... in keys:
            at = keys.index(...)
            keys = keys[:at] + (slice(None),) * (self.ndim - len(keys) + 1) + keys[at + 1 :]
        if len(keys) > len(self.shape):
            refuse(f"{self} takes at most {self.ndim} indices, got {len(keys)}")
        shape, strides, offset = [], [], 0
        for axis, index in enumerate(keys):
            if type(index) is not slice and isinstance(index, (Tensor, Register)):
                self._require_direct()
                return self._moved_by(index, axis, self[(*keys[:axis], 0, *keys[axis + 1 :])])
            start, count, step = _patterns.span(index, self.shape[axis])
            if axis == 0 and self.vector_offset is not None and index != slice(None):
                refuse(f"the indexed axis of an indirect view must stay whole, got {index}")
            offset += start * self.strides[axis]
            partitions = axis == 0 and self.allocation.on_chip
            if partitions and step != 1:
                refuse(f"partitions must be contiguous, got step {step}")
            if partitions or type(index) is slice:
                shape.append(count)
                strides.append(self.strides[axis] * step)
        shape += self.shape[len(keys) :]
        strides += self.strides[len(keys) :]
        return self.with_pattern(shape, strides, offset)

    def __setitem__(self, key: Any, value: object) -> None:
        not_offered("assignment to a tensor; pass it to an instruction as dst")

    def reshape(self, shape: Sequence[int]) -> Tensor:
        shape = _patterns.checked_shape(shape)
        if prod(shape) != self.size:
            refuse(f"shape must keep the {self.size} elements of {self}, got {shape}")
        kept = self.fixed_axes
        if kept and (len(shape) < 2 or shape[0] != self.shape[0]):
            refuse(f"shape must keep the partitions of {self} and a free axis, got {shape}")
        strides = reshaped_strides(self.shape[kept:], self.strides[kept:], shape[kept:])
        if strides is None:
            refuse(f"{self} with strides {self.strides} must be contiguous to become {shape}")
        return self.with_pattern(shape, self.strides[:kept] + strides)

    def view(self, dtype: str) -> Tensor:
        """The same bytes as another dtype; the last axis grows or shrinks to match."""
        self._require_direct()
        old, new = self.itemsize, self._reinterpret(dtype)
        if old == new:
            return Tensor(self.allocation, self.shape, self.strides, self.offset, dtype)
        if self.strides[-1] != 1 and self.shape[-1] != 1:
            refuse(f"the last axis must be contiguous, got stride {self.strides[-1]}")
        scaled = [n * old for n in (self.offset, self.shape[-1], *self.strides[:-1])]
        if any(n % new for n in scaled):
            refuse(f"{self} at offset {self.offset} must divide into whole {dtype} elements")
        offset, last, *strides = (n // new for n in scaled)
        return Tensor(self.allocation, (*self.shape[:-1], last), (*strides, 1), offset, dtype)

    reinterpret_cast = view

    def ap(
        self,
        pattern: Pattern,
        offset: int | None = None,
        scalar_offset: Tensor | Register | None = None,
        vector_offset: Tensor | None = None,
        indirect_dim: int = 0,
        dtype: str | None = None,
    ) -> Tensor:
        """A view by `[stride, count]` pairs, outermost first."""
        self._require_direct()
        if self.offset:
            not_offered("ap on a slice, whose offset NKI's releases treat differently")
        strides, shape = _patterns.steps_and_counts(pattern, MAX_DIMENSIONS)
        if type(offset) is not int:
            (offset,) = integers("offset", (offset or 0,))
        itemsize = self.itemsize if dtype is None else self._reinterpret(dtype)
        view = Tensor(self.allocation, shape, strides, offset, dtype or self.dtype)
        if scalar_offset is not None:
            if vector_offset is not None:
                refuse("scalar_offset must be None with a vector_offset")
            view = self._moved_by(scalar_offset, indirect_dim, view)
        if vector_offset is not None:
            view = self._indexed_by(vector_offset, indirect_dim, view)
        low, high = view.reach(1)
        if self.allocation.on_chip:
            view._check_partition_pattern(low, high)
        across = 0 if vector_offset else (shape[0] - 1) * strides[0]
        first, last = offset + low + min(across, 0), offset + high + max(across, 0)
        size = self.allocation.nbytes // itemsize
        if first < 0 or last >= size:
            refuse(
                f"pattern {pattern} at offset {offset} is out of bounds: it must stay within the "
                f"{size} elements of {self}, got elements {first} to {last}"
            )
        return view

    # The named views of NKI 0.5.

    def select(self, dim: int, index: int | Tensor | Register) -> Tensor:
        return self[(slice(None),) * self._axis(dim) + (index,)]

    def slice(self, dim: int, start: int, end: int, step: int = 1) -> Tensor:
        dim = self._axis(dim)
        if not 0 <= start < end <= self.shape[dim]:
            refuse(f"start and end must lie within axis {dim} of {self}, got {start} and {end}")
        return self[(slice(None),) * dim + (slice(start, end, step),)]

    def vector_select(self, dim: int, vector_offset: Tensor) -> Tensor:
        self._require_direct()
        view = self.with_pattern((vector_offset.shape[0], *self.shape[1:]), self.strides)
        return self._indexed_by(vector_offset, dim, view)

    def is_contiguous(self) -> bool:
        shape, strides = self.shape[self.fixed_axes :], self.strides[self.fixed_axes :]
        return reshaped_strides(shape, strides, (prod(shape),)) == (1,)

    def permute(self, dims: Sequence[int]) -> Tensor:
        dims = integers("dims", dims)
        if sorted(dims) != list(range(self.ndim)) or (self.fixed_axes and dims[0]):
            refuse(f"dims must reorder the axes of {self} and keep its partitions, got {dims}")
        return self.with_pattern([self.shape[d] for d in dims], [self.strides[d] for d in dims])

    def broadcast(self, dim: int, size: int) -> Tensor:
        dim = self._free_axis(dim, length=1)
        return self._spliced(dim, dim + 1, (size,), (0,))

    def expand_dim(self, dim: int) -> Tensor:
        if not self.fixed_axes <= dim <= self.ndim:
            refuse(f"dim must lie among or after the free axes of {self}, got {dim}")
        return self._spliced(dim, dim, (1,), (prod(self.shape[dim:]),))

    def squeeze_dim(self, dim: int) -> Tensor:
        dim = self._free_axis(dim, length=1)
        return self._spliced(dim, dim + 1, (), ())

    def reshape_dim(self, dim: int, shape: Sequence[int]) -> Tensor:
        dim, shape = self._axis(dim), integers("shape", shape)
        lengths = [self.shape[dim] // -prod(shape) if n == -1 else n for n in shape]
        return self.reshape((*self.shape[:dim], *lengths, *self.shape[dim + 1 :]))

    def flatten_dims(self, start_dim: int, end_dim: int) -> Tensor:
        start, stop = self._free_axis(start_dim), self._axis(end_dim) + 1
        return self.reshape((*self.shape[:start], prod(self.shape[start:stop]), *self.shape[stop:]))

    def rearrange(
        self, src_pattern: Axes, dst_pattern: Axes, fixed_sizes: Mapping[str, int] | None = None
    ) -> Tensor:
        """Split, reorder and merge axes by name, as einops does."""
        old = [[group] if isinstance(group, str) else list(group) for group in src_pattern]
        new = [[group] if isinstance(group, str) else list(group) for group in dst_pattern]
        names, order = sum(old, []), sum(new, [])
        if len(old) != self.ndim or sorted(names) != sorted(order):
            refuse(f"both patterns must name the axes of {self}, got {src_pattern}, {dst_pattern}")
        split = self
        for dim in reversed(range(len(old))):
            split = split.reshape_dim(dim, [(fixed_sizes or {}).get(n, -1) for n in old[dim]])
        sizes = dict(zip(names, split.shape, strict=True))
        moved = split.permute([names.index(name) for name in order])
        return moved.reshape([prod(sizes[name] for name in group) for group in new])

    def _moved_by(self, index: Tensor | Register, dim: int, view: Tensor) -> Tensor:
        """`view`, given a `scalar_offset` that steps along one of this tensor's axes."""
        if not isinstance(index, Register) and not _holds_indices(index, 1):
            refuse(f"scalar_offset must be a register, or one int32 or uint32 in sbuf, got {index}")
        view._require_direct()
        view.scalar_offset = index
        view.scalar_step = self.strides[self._free_axis(dim)] * self.itemsize // view.itemsize
        return view

    def _indexed_by(self, indices: Tensor, dim: int, view: Tensor) -> Tensor:
        """`view`, given a `vector_offset` that picks among this tensor's rows."""
        if dim != 0:
            not_offered(f"indirect_dim={dim}")
        if self.allocation.on_chip:
            refuse(f"vector_offset must index a tensor in HBM, got {self}")
        if not _holds_indices(indices, view.shape[0]):
            refuse(
                "vector_offset must be int32 or uint32 in sbuf, with an index for each of the "
                f"pattern's {view.shape[0]} rows, got {indices}"
            )
        # The hardware steps by the tensor's own rows, whatever the pattern's first stride says.
        step = self.strides[0] * self.itemsize // view.itemsize
        view.strides = (step, *view.strides[1:])
        _, high = view.reach(1)
        room = self.allocation.nbytes // view.itemsize - 1 - (view.offset + high)
        view.vector_offset, view.rows = indices, min(self.shape[0], room // max(step, 1) + 1)
        return view

    def _check_partition_pattern(self, low: int, high: int) -> None:
        """`low` and `high` are the reach of the free axes."""
        width = self.strides[0]
        if len(self.shape) < 2 or width * self.itemsize != self.allocation.partition_bytes:
            refuse(
                "a pattern on chip must have a free axis, and as its first stride the "
                f"{self.allocation.partition_bytes / self.itemsize:g} elements of a partition, "
                f"got strides {self.strides}"
            )
        start = self.offset % width
        if start + low < 0 or start + high >= width:
            refuse(
                f"free axes must stay within a partition of {width} elements, "
                f"got elements {start + low} to {start + high}"
            )

    def _reinterpret(self, dtype: str) -> int:
        itemsize = ITEMSIZE[checked_dtype(dtype)]
        self.allocation.grain = min(self.allocation.grain, itemsize)
        return itemsize

    def _require_direct(self) -> None:
        if self.is_indirect():
            refuse(f"a view must be direct to take a new pattern, dtype or index, got {self}")

    def _spliced(self, start: int, stop: int, shape: Sequence[int], steps: Sequence[int]) -> Tensor:
        return self.with_pattern(
            (*self.shape[:start], *shape, *self.shape[stop:]),
            (*self.strides[:start], *steps, *self.strides[stop:]),
        )

    def _axis(self, dim: int) -> int:
        if not -self.ndim <= dim < self.ndim:
            refuse(f"dim must be an axis of {self}, got {dim}")
        return dim % self.ndim

    def _free_axis(self, dim: int, length: int | None = None) -> int:
        dim = self._axis(dim)
        if dim < self.fixed_axes:
            refuse(f"dim must not be the partitions of {self}, got {dim}")
        if length not in (None, self.shape[dim]):
            refuse(f"axis {dim} must have length {length}, got {self}")
        return dim


def _holds_indices(tile: object, count: int) -> bool:
    if not isinstance(tile, Tensor):
        return False
    return tile.buffer in SBUF and tile.dtype in ("int32", "uint32") and tile.size == count
