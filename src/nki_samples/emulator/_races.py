"""Transfers that race for one tensor in HBM, when no `core_barrier` on it comes between them."""

from collections import Counter, defaultdict
from itertools import chain
from typing import NamedTuple

import numpy as np

from nki_samples.emulator._errors import warn
from nki_samples.emulator._memory import SHARED_HBM, WORD_BYTES, Allocation, Mask, Rows
from nki_samples.emulator._numbers import UNSIGNED, bits
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, Trace
from nki_samples.emulator._values import Watcher, array

_UNORDERED = "with no core_barrier on that tensor between them"


def watch_races(traces: list[Trace]) -> dict[Allocation, list[Watcher]]:
    """For each allocation in HBM that a launch writes, the races that it is open to."""
    steps = list(chain(*traces))
    views = (view for step in steps if step.engine == "dma" for view in step.reads + step.writes)
    indexed = {view.allocation for view in views if view.vector_offset}
    constants = _constant_tiles(steps) if indexed else set()
    found: dict[Allocation, list[Watcher]] = {}
    for allocation in (dst.allocation for step in steps if step.run for dst in step.writes):
        if allocation.on_chip or allocation in found:
            continue
        found[allocation] = []
        if len(traces) > 1 and allocation.buffer in SHARED_HBM:
            found[allocation].append(Sharing(allocation))
            if allocation.grain < WORD_BYTES:
                found[allocation].append(SplitWords(allocation))
        if allocation in indexed:
            found[allocation].append(Overtaking(allocation, constants))
    return found


def _constant_tiles(steps: list[Instruction]) -> set[Allocation]:
    """The tiles that only `memset` writes."""
    filled = {step.writes[0].allocation for step in steps if step.name == "memset"}
    changed = {dst.allocation for step in steps if step.name != "memset" for dst in step.writes}
    return filled - changed


class Sharing(Watcher):
    """One core reads or writes what the other writes.

    The cores run one after the other from barrier to barrier. Each access is compared with what the
    other core has done since the tensor's last barrier, so a race shows whichever side runs first.
    """

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._forget()

    def _forget(self) -> None:
        self._read = [Mask(), Mask()]  # by core
        self._wrote = [Mask(), Mask()]
        # Once the cores' stores overlap: the allocation as each of them alone would leave it.
        self._stored: list[np.ndarray] = []
        self._suspect: Instruction | None = None

    def read(self, instruction: Instruction, src: Tensor, rows: Rows) -> None:
        core, other = instruction.core, 1 - instruction.core
        theirs = self._wrote[other].within(src, rows)
        if theirs is not None and _exceeds(theirs, self._wrote[core].within(src, rows)):
            instruction.fail(
                f"core {core} reads elements of {src.allocation.label} that core {other} "
                f"writes, {_UNORDERED}"
            )
        self._read[core].mark(src, rows=rows)

    def write(self, instruction: Instruction, dst: Tensor, rows: Rows, values: np.ndarray) -> None:
        """Both cores may store the same values."""
        core, other = instruction.core, 1 - instruction.core
        repeated = self._wrote[other].within(dst, rows)
        if repeated is not None:
            equal = bits(array(dst))[rows] == values
            if self._suspect is None or _exceeds(repeated, equal):
                self._suspect = instruction
            repeated &= equal
            self._stored = self._stored or [np.array(dst.allocation.data) for _ in range(2)]
        seen = self._read[other].within(dst, rows)
        if seen is not None and _exceeds(seen, repeated):
            instruction.fail(
                f"core {core} writes elements of {dst.allocation.label} that core {other} "
                f"reads, {_UNORDERED}"
            )
        if self._stored:
            dst.laid_over(self._stored[core], values.dtype)[rows] = values
        self._wrote[core].mark(dst, rows=rows)

    def settle(self) -> None:
        """The cores must agree on whatever both stored."""
        allocation = self._allocation
        if self._suspect is not None:
            first, second = (stored.view(UNSIGNED[allocation.grain]) for stored in self._stored)
            disputed = (first != second) & self._wrote[0].flags & self._wrote[1].flags
            if count := np.count_nonzero(disputed & (allocation.undefined.flags == 0)):
                self._suspect.fail(
                    f"both cores write {count} elements of {allocation.label} with different "
                    f"values, {_UNORDERED}"
                )
        self._forget()


def _exceeds(elements: np.ndarray, allowed: np.ndarray | None) -> bool:
    return allowed is None or bool((elements & ~allowed).any())


class Overtaking(Watcher):
    """An indirect DMA may overtake an earlier plain copy into the same elements.

    The two go through different queues. On trn2 a scatter was seen to pass the copy that filled its
    table, and a `core_barrier` between them cured it. One form is only warned of, since AWS's
    `router_topk` relies on it: storing rows over a constant that a plain copy has filled in.
    """

    def __init__(self, allocation: Allocation, constants: set[Allocation]) -> None:
        self._constants = constants
        self._problem = (
            "an indirect DMA may overtake the plain copy that wrote these rows of "
            f"{allocation.label}; order them with a core_barrier on that tensor, or on one "
            "core make the copy indirect too"
        )
        self.settle()

    def read(self, instruction: Instruction, src: Tensor, rows: Rows) -> None:
        if src.vector_offset is not None:
            if any(mask.within(src, rows) is not None for mask in (self._copied, self._filled)):
                instruction.fail(self._problem)

    def write(self, instruction: Instruction, dst: Tensor, rows: Rows, values: np.ndarray) -> None:
        if dst.vector_offset is None:
            constant = all(src.allocation in self._constants for src in instruction.reads)
            (self._filled if constant else self._copied).mark(dst)
        elif self._copied.within(dst, rows) is not None:
            instruction.fail(self._problem)
        elif self._filled.within(dst, rows) is not None:
            warn(self._problem, (instruction.file, instruction.line))

    def settle(self) -> None:
        self._filled = Mask()  # by plain copies of constants
        self._copied = Mask()  # by other plain copies


class _Store(NamedTuple):
    """The bytes that one instruction writes: runs of `length`, which repeat from each first."""

    line: tuple[str, int]
    firsts: np.ndarray
    length: int
    repeats: list[tuple[int, int]]  # each a stride and a count

    def starts(self) -> np.ndarray:
        starts = self.firsts
        for stride, count in self.repeats:
            starts = np.add.outer(starts, stride * np.arange(count)).ravel()
        return starts

    def splits_words(self) -> bool:
        steps = (self.length, *(stride for stride, _ in self.repeats))
        return any(step % WORD_BYTES for step in steps) or bool((self.firsts % WORD_BYTES).any())


class _Runs:
    """Each run of one core's stores: its first byte, the byte past its end, and which store."""

    def __init__(self, stores: list[_Store]) -> None:
        starts = [store.starts() for store in stores]
        self.owners = np.repeat(np.arange(len(stores)), list(map(len, starts)))
        self.starts = np.concatenate(starts)
        self.stops = self.starts + np.array([store.length for store in stores])[self.owners]


class SplitWords(Watcher):
    """Two cores write parts of one 4-byte word, which corrupts it.

    It keeps patterns and no masks, so that it can follow a launch of any size without values.
    """

    def __init__(self, allocation: Allocation) -> None:
        self._label = allocation.label
        self._stores: list[list[_Store]] = [[], []]  # by core

    def write(self, instruction: Instruction, dst: Tensor, rows: Rows, values: object) -> None:
        firsts = np.array([dst.offset + dst.shift])
        if rows is not ...:
            firsts = firsts + rows * dst.strides[0]
        if firsts.size:  # a scatter may skip every lane
            size, line = dst.itemsize, (instruction.file, instruction.line)
            length, repeats = dst.runs(dst.fixed_axes)
            repeats = [(stride * size, count) for stride, count in repeats]
            store = _Store(line, firsts * size, length * size, repeats)
            self._stores[instruction.core].append(store)

    def settle(self) -> None:
        stores, self._stores = self._stores, [[], []]
        if not all(stores) or not any(store.splits_words() for store in chain(*stores)):
            return
        runs = [_Runs(own) for own in stores]
        for core in (0, 1):
            ours, theirs = runs[core], runs[1 - core]
            starts, stops = np.sort(theirs.starts), np.sort(theirs.stops)
            for edges, their_edges in ((ours.starts, starts), (ours.stops, stops)):
                # An edge is at fault if it cuts a word that one of their runs reaches into.
                words = edges - edges % WORD_BYTES
                begun = starts.searchsorted(words + WORD_BYTES)
                shared = (words < edges) & (begun > stops.searchsorted(words, "right"))
                # A kernel that is not split writes the very same bytes twice, and works.
                shared &= their_edges.take(their_edges.searchsorted(edges), mode="clip") != edges
                if shared.any():
                    return warn(
                        f"both cores write parts of the 4-byte word at byte {words[shared][0]} of "
                        f"{self._label}, {_UNORDERED}; start each core's share on a multiple of "
                        "4 bytes, in every row",
                        stores[core][ours.owners[shared][0]].line,
                    )


def check_words(traces: list[Trace]) -> None:
    """For a launch that does not execute, and so has no addresses for its indirect stores."""
    if len(traces) == 1:
        return
    watchers: defaultdict[Allocation, dict[int, SplitWords]] = defaultdict(dict)
    for trace in traces:
        barriers: Counter[Allocation] = Counter()
        for step in trace:
            if step.name == "core_barrier":
                barriers[step.writes[0].allocation] += 1
            elif step.engine == "dma":
                dst, tensor = step.writes[0], step.writes[0].allocation
                if tensor.grain < WORD_BYTES and dst.buffer in SHARED_HBM and not dst.is_indirect():
                    watcher = watchers[tensor].setdefault(barriers[tensor], SplitWords(tensor))
                    watcher.write(step, dst, ..., None)
    for stretches in watchers.values():
        for watcher in stretches.values():
            watcher.settle()
