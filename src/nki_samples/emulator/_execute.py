"""Runs the traces of a launch."""

from collections.abc import Iterator
from itertools import chain, zip_longest

import numpy as np

from nki_samples.emulator._errors import DeviceError
from nki_samples.emulator._memory import PARTITIONS, Allocation, Mask, MemoryRegion, capacity
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, Trace, setting, unrolled
from nki_samples.emulator._values import WATCHERS, Watcher, array, scalar, undefined, write


def execute(traces: list[Trace], chip: str, watchers: dict[Allocation, list[Watcher]]) -> None:
    """Run the cores in turn from one meeting to the next.

    Each instruction is dropped once it has run, so that a tile's data goes with its last use.
    """
    with setting(WATCHERS, watchers), np.errstate(all="ignore"):
        for first, second in zip_longest(*(_run_core(trace, chip) for trace in traces)):
            if first is None or second is None or first.name != second.name:
                (first or second).fail("both cores must come here together, or the device hangs")
            if first.name == "sendrecv":
                _exchange(first, second)
            elif first.writes[0].allocation is second.writes[0].allocation:
                for watcher in watchers.get(first.writes[0].allocation, ()):
                    watcher.settle()
    for watcher in chain(*watchers.values()):
        watcher.settle()


class PlacedTiles:
    """The tiles with an `address` in one core's SBUF or PSUM, which share bytes where they overlap.

    Each keeps its own array, as other tiles do. When one is used, those that it overlaps hand their
    bytes back to the buffer, and it takes its own from there.
    """

    def __init__(self, buffer: MemoryRegion, chip: str) -> None:
        shape = (PARTITIONS, capacity(buffer, chip))
        self._bytes, self._written = np.zeros(shape, np.uint8), np.zeros(shape, bool)
        self._current: dict[Allocation, tuple[slice, slice]] = {}

    def use(self, tile: Allocation, partition: int, byte: int) -> None:
        if tile in self._current:
            return
        place = np.s_[partition : partition + tile.shape[0], byte : byte + tile.partition_bytes]
        for other, theirs in list(self._current.items()):
            sides = zip(place, theirs, strict=True)
            if all(one.start < two.stop and two.start < one.stop for one, two in sides):
                self._hand_back(other)
        self._current[tile] = place
        tile.data = self._bytes[place].flatten()
        tile.from_matmul = Mask()
        written = self._written[place]
        if written.all() or not written.any():
            tile.undefined = Mask(not written[0, 0])
        else:
            tile.undefined = Mask((~written).view(np.uint8).reshape(-1, tile.grain).max(axis=1))

    def _hand_back(self, tile: Allocation) -> None:
        place, partitions = self._current.pop(tile), tile.shape[0]
        self._bytes[place] = np.asarray(tile.data).reshape(partitions, -1)
        flags = tile.undefined.flags
        if isinstance(flags, bool):
            self._written[place] = not flags
        else:
            self._written[place] = (flags == 0).repeat(tile.grain).reshape(partitions, -1)


def _run_core(trace: Trace, chip: str) -> Iterator[Instruction]:
    """Run one core's instructions, and pause at each that waits for the other core."""
    buffers: dict[MemoryRegion, PlacedTiles] = {}
    for instruction in unrolled(trace):
        in_bounds = True
        for view in instruction.reads + instruction.writes:
            if view.scalar_offset is not None or view.allocation.address:
                in_bounds = _locate(instruction, buffers, chip)
                break
        if instruction.run is None:
            yield instruction
        elif in_bounds:
            instruction.run(instruction)


def _locate(instruction: Instruction, buffers: dict[MemoryRegion, PlacedTiles], chip: str) -> bool:
    """Settle where the operands are, and say whether all of them are within their tensors."""
    views = instruction.sources() + instruction.writes
    for tile in (view.allocation for view in views):
        if tile.address:
            if tile.buffer not in buffers:
                buffers[tile.buffer] = PlacedTiles(tile.buffer, chip)
            buffers[tile.buffer].use(tile, *tile.address)
    for view in views:
        if view.scalar_offset is None:
            continue
        index, allocation = scalar(instruction, view.scalar_offset), view.allocation
        view.shift = index * view.scalar_step
        size = (allocation.partition_bytes or allocation.nbytes) // view.itemsize
        low, high = view.reach(view.fixed_axes)
        first = view.offset % size + view.shift
        if index < 0 or first + low < 0 or first + high >= size:
            if instruction.options.get("oob_mode") == "skip":
                return False
            instruction.fail(
                f"index out of bounds (NRT_EXEC_OOB): scalar_offset must keep {view} within "
                f"{allocation.label}, got {index}"
            )
    return True


def _exchange(*meeting: Instruction) -> None:
    sent = [(array(step.reads[0]).copy(), undefined(step.reads[0])) for step in meeting]
    for step in meeting:
        sender, pipe = meeting[step.options["source"]], step.options["pipe"]
        dst, src = step.writes[0], sender.reads[0]
        target, their_pipe = sender.options["target"], sender.options["pipe"]
        if (target, their_pipe, src.size, src.dtype) != (step.core, pipe, dst.size, dst.dtype):
            step.fail(
                f"core {sender.core} must send {dst} to core {step.core} on pipe {pipe}, "
                f"got {src} to core {target} on pipe {their_pipe}"
            )
        write(step, dst, *sent[sender.core])


def check_written(output: Tensor, where: str) -> None:
    """A device would return whatever an earlier launch left there."""
    missing = undefined(output)
    if missing is not None:
        first = [int(i) for i in np.unravel_index(missing.argmax(), missing.shape)]
        raise DeviceError(
            f"{where}: unwritten memory reaches an output: {np.count_nonzero(missing)} of the "
            f"{output.size} elements of {output.allocation.label}, first at {first}; "
            f"{output.allocation.undefined_origin or 'they were never written'}"
        )
