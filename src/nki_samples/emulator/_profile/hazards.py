"""What an instruction must wait for: earlier accesses to its operands, and room for new tiles."""

from collections import defaultdict, deque

from nki_samples.emulator._memory import (
    PSUM_BANK_BYTES,
    PSUM_BANKS,
    USABLE_SBUF_BYTES,
    Allocation,
    MemoryRegion,
)
from nki_samples.emulator._profile.schedule import Task
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction


class Region:
    """The bytes of HBM that a direct access covers."""

    def __init__(self, view: Tensor, task: Task) -> None:
        self.view, self.task = view, task
        low, high = view.reach(0)
        self.start = (view.offset + low) * view.itemsize
        self.stop = (view.offset + high + 1) * view.itemsize

    def overlaps(self, other: "Region") -> bool:
        return (
            self.start < other.stop and other.start < self.stop and self.view.overlaps(other.view)
        )


class History:
    """The accesses to one tensor that a later one may have to wait for."""

    __slots__ = ("writer", "readers", "read_regions", "written_regions")

    def __init__(self, writer: list[Task]) -> None:
        self.writer = writer  # what last wrote all of it, or last used the space that it is in
        self.readers: list[Task] = []
        self.read_regions: list[Region] = []
        self.written_regions: list[Region] = []

    def users(self) -> list[Task]:
        regions = self.read_regions + self.written_regions
        return self.writer + self.readers + [region.task for region in regions]

    def read(self, task: Task, view: Tensor) -> list[Task]:
        if not _goes_by_region(task, view):
            self.readers.append(task)
            return self.writer + [region.task for region in self.written_regions]
        region = Region(view, task)
        self.read_regions.append(region)
        return self.writer + [old.task for old in self.written_regions if region.overlaps(old)]

    def write(self, task: Task, view: Tensor) -> list[Task]:
        if not _goes_by_region(task, view):
            earlier = self.users()
            self.writer, self.readers, self.read_regions, self.written_regions = [task], [], [], []
            return earlier
        # Direct stores need not wait for one another: their queue keeps them in order.
        region = Region(view, task)
        self.written_regions.append(region)
        overlapping = [old.task for old in self.read_regions if region.overlaps(old)]
        return self.writer + self.readers + overlapping


def _goes_by_region(task: Task, view: Tensor) -> bool:
    """Tiles, indirect accesses and barriers are tracked by whole tensors."""
    if view.allocation.on_chip:
        return False
    return not view.is_indirect() and task.instruction.engine == "dma"


class Pool:
    """SBUF or PSUM, in one partition. New tiles take the space that has been free for longest."""

    def __init__(self, capacity: int, grain: int) -> None:
        self.grain = grain
        self.free: deque[tuple[int, list[Task]]] = deque([(capacity, [])])
        self.live = self.peak = 0

    def take(self, tile: Allocation) -> list[Task]:
        """The last users of the space that `tile` is given."""
        wanted = self._size(tile)
        self.live += wanted
        self.peak = max(self.peak, self.live)
        earlier = []
        while wanted > 0 and self.free:
            size, users = self.free.popleft()
            earlier += users
            if size > wanted:
                self.free.appendleft((size - wanted, users))
            wanted -= size
        return earlier

    def give_back(self, tile: Allocation, users: list[Task]) -> None:
        size = self._size(tile)
        self.live -= size
        self.free.append((size, users))

    def _size(self, tile: Allocation) -> int:
        return -(-tile.partition_bytes // self.grain) * self.grain


class Hazards:
    """Follows one core's trace in order. A tile is live from its first use to its last."""

    def __init__(self, trace: list[Instruction], chip: str) -> None:
        self.histories: dict[Allocation, History] = {}
        self.sbuf = Pool(USABLE_SBUF_BYTES[chip], grain=4)
        self.psum = Pool(PSUM_BANKS * PSUM_BANK_BYTES, grain=PSUM_BANK_BYTES)
        last_use = {
            view.allocation: instruction
            for instruction in trace
            for view in instruction.sources() + instruction.writes
        }
        self.dying: defaultdict[Instruction, list[Allocation]] = defaultdict(list)
        for allocation, instruction in last_use.items():
            if allocation.on_chip:
                self.dying[instruction].append(allocation)

    def add(self, task: Task) -> set[Task]:
        """Note the accesses of the next instruction, and return the tasks that it waits for."""
        instruction = task.instruction
        earlier: set[Task] = set()
        for view in instruction.sources():
            earlier.update(self._history(view.allocation).read(task, view))
        for view in instruction.writes:
            earlier.update(self._history(view.allocation).write(task, view))
        for allocation in self.dying.pop(instruction, ()):
            self._pool(allocation).give_back(allocation, self.histories.pop(allocation).users())
        earlier.discard(task)
        return earlier

    def _history(self, allocation: Allocation) -> History:
        if allocation not in self.histories:
            tenants = self._pool(allocation).take(allocation) if allocation.on_chip else []
            self.histories[allocation] = History(tenants)
        return self.histories[allocation]

    def _pool(self, tile: Allocation) -> Pool:
        return self.psum if tile.buffer is MemoryRegion.psum else self.sbuf
