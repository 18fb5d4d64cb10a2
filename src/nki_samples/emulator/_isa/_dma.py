"""Transfers by the DMA engines, direct or by a vector of row indices."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from nki_samples.emulator._errors import not_offered, refuse, warn
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._isa import _enums
from nki_samples.emulator._memory import PARTITIONS, REACHES, SBUF, Rows
from nki_samples.emulator._numbers import MathOperator, as_float32
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, current_core, issue
from nki_samples.emulator._values import array, undefined, watchers, write

_MAX_SOURCES = 16
_MAX_INDEX_COLUMNS = 64  # the most that AWS's own kernels use
_HALF = PARTITIONS // 2
_FAR_BYTES = _HALF * 32 * 2**20
_TRANSPOSES = {2: (1, 0), 3: (2, 1, 0), 4: (3, 1, 2, 0)}


def dma_copy(
    dst: Tensor,
    src: Tensor,
    priority: int | None = None,
    oob_mode: _enums.oob_mode = _enums.oob_mode.error,
    dge_mode: _enums.dge_mode = _enums.dge_mode.unknown,
    engine: _enums.engine = _enums.engine.unknown,
    name: str | None = None,
) -> None:
    """Bit for bit within one dtype, otherwise through float32."""
    descriptors = _checked_queue(priority, dge_mode)
    _check_operands(dst, "src", [src], oob_mode)
    indices = _indices(dst, src, batches=src.vector_offset is not None)
    _check_reach(dst, src)
    if indices and descriptors not in ("unknown", "swdge"):
        refuse(f"dge_mode must be swdge with a vector_offset, got {descriptors}")
    if descriptors == "hwdge":
        if current_core().chip == "trn1":
            refuse("dge_mode.hwdge needs trn2, got trn1")
        if src.dtype != dst.dtype:
            refuse(f"dge_mode.hwdge cannot cast, got {src} and {dst}")
    if engine is not _enums.engine.unknown:
        check.member("engine", engine, _enums.engine)
        if descriptors != "hwdge" or engine.name not in ("sync", "scalar"):
            refuse(f"engine must be sync or scalar, with dge_mode.hwdge, got {engine.name}")
    run = partial(_transfer, (src,))
    issue("dma_copy", "dma", dst, (src, *indices), run, name, oob_mode=oob_mode.name)


def dma_compute(
    dst: Tensor,
    srcs: Sequence[Tensor],
    reduce_op: MathOperator,
    scales: Sequence[float] | None = None,
    unique_indices: bool = True,
    oob_mode: _enums.oob_mode = _enums.oob_mode.error,
    name: str | None = None,
) -> None:
    """Sum `srcs` in float32. With a `vector_offset`, add one source into `dst`."""
    check.operator("reduce_op", reduce_op, "arithmetic")
    if reduce_op.name != "add":
        refuse(f"reduce_op must be nl.add, got {reduce_op}")
    if not isinstance(srcs, (list, tuple)) or not 1 <= len(srcs) <= _MAX_SOURCES:
        refuse(f"srcs must be a list of 1 to {_MAX_SOURCES} tensors, got {srcs}")
    if scales is not None and list(scales) != [1.0] * len(srcs):
        refuse(f"scales must be 1.0 for each source, got {scales}")
    _check_operands(dst, "srcs", srcs, oob_mode)
    if any(tensor.scalar_offset is not None for tensor in (dst, *srcs)):
        refuse("dst and srcs must have no scalar_offset, which only a copy takes")
    indices: tuple[Tensor, ...] = ()
    if any(tensor.vector_offset for tensor in (dst, *srcs)):
        others = [src for src in srcs if not src.same_view(dst)]
        if len(srcs) != 2 or len(others) != 1:
            refuse(f"srcs must be dst and one other tensor with a vector_offset, got {srcs}")
        if not unique_indices:
            refuse("unique_indices must be True with a vector_offset, got False")
        indices = _indices(dst, others[0])
    elif len(srcs) == 1:
        not_offered("a single source, which AWS's documents both copy and accumulate")
    _check_reach(dst, *srcs)
    skipping_hangs = dst.vector_offset is not None and current_core().grid == 2
    run = partial(_transfer, tuple(srcs), skipping_hangs=skipping_hangs)
    issue("dma_compute", "dma", dst, (*srcs, *indices), run, name, oob_mode=oob_mode.name)


def dma_transpose(
    dst: Tensor,
    src: Tensor,
    axes: Sequence[int] | None = None,
    priority: int | None = None,
    dge_mode: _enums.dge_mode = _enums.dge_mode.unknown,
    oob_mode: _enums.oob_mode = _enums.oob_mode.error,
    name: str | None = None,
) -> None:
    """Swap the first axis with the last, bit for bit."""
    descriptors = _checked_queue(priority, dge_mode)
    check.tensor("dst", dst, SBUF)
    _check_operands(dst, "src", [src], oob_mode)
    check.dtype("dst", dst, src.dtype)
    if src.vector_offset is not None:
        not_offered("a transpose with a vector_offset")
    order = _TRANSPOSES.get(src.ndim)
    if order is None or tuple(axes or order) != order:
        refuse(f"axes must be (1, 0), (2, 1, 0) or (3, 1, 2, 0), got {axes} for {src}")
    if dst.shape != (shape := tuple(src.shape[axis] for axis in order)):
        refuse(f"dst must have shape {list(shape)}, got {dst}")
    if src.itemsize == 1:
        refuse(f"src must have elements of 2 or 4 bytes, got {src}")
    if descriptors not in ("unknown", "hwdge"):
        refuse(f"dge_mode must be unknown or hwdge, got {descriptors}")

    def run(instruction: Instruction) -> None:
        _transfer((src.with_pattern(shape, [src.strides[axis] for axis in order]),), instruction)

    issue("dma_transpose", "dma", dst, (src,), run, name, oob_mode=oob_mode.name)


def _checked_queue(priority: int | None, dge_mode: _enums.dge_mode) -> str:
    """Returns the name of the way that the DMA's descriptors are made."""
    if priority is not None:
        if current_core().chip != "trn3":
            refuse(f"priority needs trn3, got {priority}")
        if priority not in range(4):
            refuse(f"priority must be 0 to 3, got {priority}")
    # AWS documents numbers as refused, yet its own kernels pass 0 and 3.
    if type(dge_mode) is int and dge_mode in (0, 3):
        dge_mode = _enums.dge_mode(dge_mode)
    check.member("dge_mode", dge_mode, _enums.dge_mode)
    return dge_mode.name


def _check_operands(
    dst: Tensor, argument: str, srcs: Sequence[Tensor], oob_mode: _enums.oob_mode
) -> None:
    check.member("oob_mode", oob_mode, _enums.oob_mode)
    check.tensor("dst", dst, REACHES["dma"])
    for src in srcs:
        check.tensor(argument, src, REACHES["dma"])
        if src.size != dst.size:
            refuse(f"{argument} and dst must have as many elements, got {src} and {dst}")
    for tensor in (dst, *srcs):
        if tensor.strides[0] < 0 and tensor.shape[0] > 1:
            refuse(f"the first stride must not be negative, got {tensor.strides[0]}")


def _check_reach(*ends: Tensor) -> None:
    """The upper half of the partitions is misaddressed if it starts 2 GiB into HBM's side."""
    for far in ends:
        if far.allocation.nbytes < _FAR_BYTES or far.vector_offset is not None:
            continue
        for tile in ends:
            if tile.allocation.on_chip and tile.shape[0] > _HALF:
                position = np.unravel_index(_HALF * tile.free_size, far.shape)
                if np.dot(position, far.strides) * far.itemsize >= _FAR_BYTES:
                    warn(
                        f"a DMA spans {tile.shape[0]} partitions that lie 32 MiB or more apart in "
                        f"{far.allocation.label}, which trn2 misaddresses; move at most {_HALF}"
                    )


def _indices(dst: Tensor, src: Tensor, batches: bool = False) -> tuple[Tensor, ...]:
    """The `vector_offset` of either side, if there is one."""
    for indirect, other in ((dst, src), (src, dst)):
        if (indices := indirect.vector_offset) is not None:
            if other.buffer not in SBUF or other.shape[0] != indices.shape[0]:
                refuse(
                    "the other side of an indirect DMA must be in sbuf, with a partition for each "
                    f"of the {indices.shape[0]} that hold indices, got {other}"
                )
            check.tensor("vector_offset", indices, SBUF)
            if indices.free_size > 1:
                if not batches:
                    refuse(f"vector_offset must be a column but in a plain gather, got {indices}")
                _check_batch(dst, src, indices)
            return (indices,)
    return ()


def _check_batch(dst: Tensor, src: Tensor, indices: Tensor) -> None:
    """NKI 0.7's gather by several columns of indices."""
    if current_core().chip == "trn1":
        refuse(f"vector_offset must be a column on trn1, got {indices}")
    if indices.shape[0] != PARTITIONS or indices.ndim != 2 or indices.shape[1] > _MAX_INDEX_COLUMNS:
        refuse(
            f"vector_offset must be a column, or {PARTITIONS} partitions of at most "
            f"{_MAX_INDEX_COLUMNS} columns, got {indices}"
        )
    if dst.dtype != src.dtype:
        refuse(f"a gather by several columns of indices cannot cast, got {src} and {dst}")
    for argument, view in (("dst", dst), ("src", src), ("vector_offset", indices)):
        if not view.is_contiguous():
            refuse(
                f"{argument} must have contiguous rows in a gather by several columns of indices, "
                f"got the pattern {view.get_pattern()}"
            )


def _transfer(
    srcs: tuple[Tensor, ...], instruction: Instruction, skipping_hangs: bool = False
) -> None:
    """Move the sum of `srcs`. Lanes pick from the tile of an indirect DMA, and rows from HBM."""
    (dst,) = instruction.writes
    lanes: Any = ...
    rows: Rows = ...
    shape = dst.shape
    if indirect := next((tensor for tensor in (dst, *srcs) if tensor.vector_offset), None):
        lanes, rows = _live_lanes(instruction, indirect, skipping_hangs)
        shape = (len(rows), *dst.shape[1:])
        if indirect.shape[0] != dst.shape[0]:  # a batch fills one partition after another
            dst = dst.reshape((PARTITIONS, indirect.shape[0] // PARTITIONS, indirect.free_size))
            shape = (len(rows), indirect.free_size)
            if lanes is not ...:
                lanes = np.divmod(lanes, dst.shape[1])  # each one's partition, and its slot there

    terms, spoilt = [], []
    for src in srcs:
        part = rows if src.vector_offset else lanes
        for watcher in watchers(src):
            watcher.read(instruction, src, part)
        terms.append(array(src)[part].reshape(shape))
        spoilt.append(undefined(src, rows=part))
    values = reduce(lambda total, term: as_float32(total) + as_float32(term), terms)
    write(instruction, dst, values, *spoilt, rows=rows if dst.vector_offset else lanes)


def _live_lanes(
    instruction: Instruction, indirect: Tensor, skipping_hangs: bool
) -> tuple[Rows, np.ndarray]:
    """The lanes that are not skipped, and the rows that they name."""
    vector = instruction.reads[-1]
    if undefined(vector) is not None:
        origin = vector.allocation.undefined_origin or f"see {vector.allocation.label}"
        instruction.fail(f"vector_offset holds unwritten memory; {origin}")
    # Several columns are read one after another, each from top to bottom.
    instruction.indices = rows = array(vector).astype(np.int64).T.ravel()
    live = (rows >= 0) & (rows < indirect.rows)
    lanes: Rows = ...
    if not live.all():
        lane = live.argmin()
        found = f"got {rows[lane]} in lane {lane}"
        if instruction.options["oob_mode"] == "error":
            instruction.fail(
                f"index out of bounds (NRT_EXEC_OOB): it must lie in [0, {indirect.rows}), {found}"
            )
        if skipping_hangs:
            instruction.fail(
                "a scatter that adds must skip no lane on two cores, where that hangs trn2, "
                f"{found}; point unused lanes at spare rows"
            )
        lanes = np.flatnonzero(live)
        rows = rows[lanes]
    if instruction.writes[0].vector_offset:
        _check_distinct(instruction, indirect, rows)
    return lanes, rows


def _check_distinct(instruction: Instruction, dst: Tensor, rows: np.ndarray) -> None:
    """A lane may write on past its own row, but not into what another lane writes."""
    low, high = dst.reach(1)
    width = dst.free_size if high - low < dst.free_size else 1
    ordered = np.sort(rows)
    (clashes,) = np.nonzero(np.diff(ordered) * dst.strides[0] < width)
    if clashes.size:
        first, second = ordered[clashes[0] : clashes[0] + 2]
        found = f"duplicate index {first}" if first == second else f"indices {first} and {second}"
        instruction.fail(
            f"a scatter must not name a row twice, got {found} in lanes "
            f"{np.flatnonzero(np.isin(np.asarray(instruction.indices), (first, second))).tolist()}"
        )
