"""Instructions that are each valid and go wrong together, where the trace alone shows it."""

from collections import defaultdict
from dataclasses import dataclass, field

from nki_samples.emulator._errors import warn
from nki_samples.emulator._memory import PSUM, PSUM_BANK_BYTES, QUADRANT, Allocation
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import MEETINGS, Instruction, Trace


def check_meetings(traces: list[Trace]) -> None:
    for name in MEETINGS:
        meetings = [[step for step in trace if step.name == name] for trace in traces]
        counts = [len(found) for found in meetings]
        if min(counts) != max(counts):
            max(meetings, key=len)[min(counts)].fail(
                f"both cores must reach every {name}, or the device hangs; got {counts[0]} on "
                f"core 0 and {counts[1]} on core 1"
            )


def check_forwarding(trace: Trace) -> None:
    """The compiler may remove a copy out of PSUM, and then refuse GpSimd's reading the original."""
    # For each tile that GpSimd reads, the copies out of PSUM that it still holds.
    copies: dict[Allocation, list[Instruction]] = {
        src.allocation: [] for step in trace if step.engine == "gpsimd" for src in step.reads
    }
    for step in trace:
        if step.engine == "gpsimd":
            for src in step.reads:
                for copy in copies[src.allocation]:
                    if src.overlaps(copy.writes[0]):
                        warn(
                            f"GpSimd reads a tile that {copy.where} copied from psum, which "
                            "may not compile (NCC_IBFD004); read it on Vector or Scalar",
                            (step.file, step.line),
                        )
        for dst in step.writes:
            if dst.allocation in copies:
                held = [copy for copy in copies[dst.allocation] if not _replaces(dst, copy)]
                if step.options.get("copies") and step.reads[0].buffer in PSUM:
                    held.append(step)
                copies[dst.allocation] = held


def _replaces(dst: Tensor, copy: Instruction) -> bool:
    return dst.size >= copy.writes[0].size and dst.overlaps(copy.writes[0])


@dataclass
class _Bank:
    """The sums in one quadrant of a PSUM bank."""

    latest: Instruction | None = None  # the last matmul to start a sum here
    unread: list[Instruction] = field(default_factory=list)  # the starts since the last read
    adding: bool = False  # whether one of those was added to

    def write(self, matmul: Instruction) -> None:
        dst, accumulate = matmul.writes[0], matmul.options["accumulate"]
        others = [start for start in self.unread if not start.writes[0].overlaps(dst)]
        if accumulate:
            self.adding = True
            if self.latest and not self.latest.writes[0].overlaps(dst):
                others = [self.latest]
        elif accumulate is not None or len(others) == len(self.unread):
            self.latest, self.unread = matmul, [*others, matmul]
            self.adding &= bool(others)
        if self.adding and others:
            matmul.fail(
                "an accumulation must have its psum bank to itself until it is read, got one that "
                f"shares a bank of {dst.allocation.label} with the matmul at {others[0].where}; "
                "give each its own tile"
            )

    def read(self) -> None:
        self.unread, self.adding = [], False


def check_banks(trace: Trace) -> None:
    """Matmul accumulations must not share a PSUM bank.

    `accumulate=False` restarts the sums of a whole bank, and the compiler may move one sum's start
    into the middle of its neighbour's. On trn2 every sum in the bank but the last lost terms,
    although the source finished one before it began the next. Sharing a bank is safe for matmuls
    that add nothing, for those that leave `accumulate` to the compiler, and once the earlier sum
    is read.
    """
    summed = {_owner(step.writes[0]) for step in trace if step.options.get("accumulate")}
    if not summed:
        return
    banks: defaultdict[object, _Bank] = defaultdict(_Bank)
    for step in trace:
        for src in step.reads:
            if src.buffer in PSUM and _owner(src) in summed:
                for place in _places(src):
                    banks[place].read()
        if step.name == "nc_matmul" and _owner(step.writes[0]) in summed:
            for place in _places(step.writes[0]):
                banks[place].write(step)


def first_byte(tile: Tensor) -> int:
    """Where a view starts within a partition of PSUM, counted from the start of some bank."""
    return tile.offset % tile.strides[0] * tile.itemsize + (tile.allocation.address or (0, 0))[1]


def bank_range(tile: Tensor) -> range:
    """The banks of PSUM that a view lies in."""
    start = first_byte(tile)
    low, high = (start + n * tile.itemsize for n in tile.reach(1))
    return range(low // PSUM_BANK_BYTES, high // PSUM_BANK_BYTES + 1)


def _owner(tile: Tensor) -> Allocation | None:
    """The compiler gives a tile banks of its own, but tiles with an address all share PSUM."""
    return None if tile.allocation.address else tile.allocation


def _places(tile: Tensor) -> list[object]:
    """A view's banks, apart for each quadrant."""
    first = tile.first_partition
    quadrants = range(first // QUADRANT, (first + tile.shape[0] - 1) // QUADRANT + 1)
    return [(_owner(tile), bank, quadrant) for bank in bank_range(tile) for quadrant in quadrants]
