"""Turns one core's trace into tasks on its engines and queues, and finds what each waits for."""

from collections import defaultdict, deque
from copy import copy
from dataclasses import dataclass, field

from nki_samples.emulator._memory import (
    ON_CHIP,
    PSUM_BANK_BYTES,
    Allocation,
    MemoryRegion,
    capacity,
)
from nki_samples.emulator._profile import costs
from nki_samples.emulator._profile.schedule import Resource, Task
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction, unrolled

# On trn1 two engines take turns on each buffer. AWS lifts both limits from trn2 on, but there
# Vector was seen to wait for GpSimd's `tensor_tensor`.
_PORTS = {"vector+scalar": MemoryRegion.psum, "vector+gpsimd": MemoryRegion.sbuf}


class Program:
    """The tasks of one core in one launch."""

    def __init__(self, trace: list[Instruction], chip: str, core: int) -> None:
        self.chip, self.core = chip, core
        self.tasks: list[Task] = []
        self.barriers: list[tuple[Task, Task]] = []  # the arrival at each, and the departure
        self.hbm_bytes = 0
        self._last_in_queue: dict[Resource, Task] = {}
        self._costs: dict[object, tuple[dict[Resource, float], float]] = {}
        self._dma_engines = [(core, f"dma {engine}") for engine in range(costs.DMA_ENGINES)]
        trace = _as_run(trace)
        self._vector_stalls = any(map(_stalls_vector, trace))
        dependencies = _Dependencies(trace, chip)
        for instruction in trace:
            if instruction.name == "core_barrier":
                first, last = self._barrier(instruction, instruction.engine)
            elif instruction.name == "sendrecv":
                first, departure = self._barrier(instruction, "sync")
                issue, last = self._dma(instruction)
                issue.wait_for([departure])
            elif instruction.engine == "sync":
                first = last = self._enqueue(instruction, {(core, "sync"): 0.0})
            elif instruction.engine == "dma":
                first, last = self._dma(instruction)
            else:
                first = last = self._compute(instruction)
            first.wait_for(dependencies.add(last))
        self.peak_sbuf_bytes = dependencies.spaces[MemoryRegion.sbuf].peak

    def _enqueue(
        self, instruction: Instruction, holds: dict[Resource, float], latency: float = 0
    ) -> Task:
        """Add a task to the in-order queue of the first resource that it holds."""
        task, queue = Task(instruction, holds, latency), next(iter(holds))
        if previous := self._last_in_queue.get(queue):
            previous.next_in_queue = task
            task.unmet += 1
        self._last_in_queue[queue] = task
        self.tasks.append(task)
        return task

    def _compute(self, instruction: Instruction) -> Task:
        cost = self._costs.get(form := _form(instruction))
        if cost is None:
            names = [instruction.engine, *self._ports(instruction)]
            duration, latency = costs.compute_ns(instruction, self.chip)
            cost = self._costs[form] = {(self.core, name): duration for name in names}, latency
        return self._enqueue(instruction, *cost)

    def _ports(self, instruction: Instruction) -> list[str]:
        engine = instruction.engine
        if self.chip == "trn1":
            buffers = {view.buffer for view in instruction.reads + instruction.writes}
            return [port for port, buffer in _PORTS.items() if engine in port and buffer in buffers]
        waits = engine == "vector" and self._vector_stalls
        return ["vector+gpsimd"] if waits or _stalls_vector(instruction) else []

    def _dma(self, instruction: Instruction) -> tuple[Task, Task]:
        cost = costs.transfer(instruction, self.chip)
        self.hbm_bytes += cost.hbm_bytes
        queue = "load issue" if instruction.writes[0].allocation.on_chip else "store issue"
        queues = {(self.core, queue): cost.issue_ns + cost.stall_ns}
        if cost.indirect:  # software makes these descriptors, one DMA at a time
            queues[self.core, "indirect issue"] = cost.issue_ns
        issue = self._enqueue(instruction, queues, costs.FIRST_BYTE_NS)
        engines = {self._dma_engines[engine]: ns for engine, ns in cost.engine_ns.items()}
        transfer = Task(instruction, engines, independent=True)
        transfer.wait_for([issue])
        self.tasks.append(transfer)
        return issue, transfer

    def _barrier(self, instruction: Instruction, engine: str) -> tuple[Task, Task]:
        holds = {(self.core, engine): 0.0}
        arrival, departure = self._enqueue(instruction, holds), self._enqueue(instruction, holds)
        self.barriers.append((arrival, departure))
        return arrival, departure


def _form(instruction: Instruction) -> tuple[object, ...]:
    """What a compute instruction's cost depends on. Loops repeat a few forms at many addresses."""
    options = instruction.options
    form = [instruction.name, instruction.engine, options.get("op"), options.get("rows")]
    for view in instruction.reads + instruction.writes:
        form += view.shape, view.strides, view.dtype, view.allocation.buffer
    return tuple(form)


def _stalls_vector(instruction: Instruction) -> bool:
    return instruction.engine == "gpsimd" and instruction.name == "tensor_tensor"


def _as_run(trace: list[Instruction]) -> list[Instruction]:
    """The trace with its device loops written out, each trip with its own instructions."""
    loops = [step for step in trace if step.name == "loop"]
    for loop in loops:
        if not loop.options.get("constant"):
            raise NotImplementedError(
                f"{loop}: the emulator does not implement profiling a loop that a register bounds"
            )
    return list(map(copy, unrolled(deque(trace)))) if loops else trace


def join_barriers(programs: list[Program]) -> None:
    """No core leaves its nth barrier before every core has arrived at its own."""
    for meeting in zip(*(program.barriers for program in programs), strict=True):
        for _, departure in meeting:
            departure.wait_for(arrival for arrival, _ in meeting)


class _Access:
    """A task's use of a tensor. Only a direct DMA on HBM is taken to touch less than all of it."""

    def __init__(self, task: Task, view: Tensor) -> None:
        self.task, self.view = task, view
        is_dma = task.instruction.engine == "dma"
        self.whole = not is_dma or view.allocation.on_chip or view.is_indirect()
        if not self.whole:
            low, high = view.reach(0)
            self.start = (view.offset + low) * view.itemsize
            self.stop = (view.offset + high + 1) * view.itemsize

    def meets(self, other: "_Access") -> bool:
        if self.whole or other.whole:
            return True
        near = self.start < other.stop and other.start < self.stop
        return near and self.view.overlaps(other.view)


@dataclass(slots=True)
class _History:
    """The accesses to one tensor that a later one may have to wait for."""

    owners: list[Task]  # what last wrote all of it, or last used the space that it is in
    reads: list[_Access] = field(default_factory=list)
    stores: list[_Access] = field(default_factory=list)  # of a part

    def users(self) -> list[Task]:
        return self.owners + [access.task for access in self.reads + self.stores]

    def read(self, access: _Access) -> list[Task]:
        self.reads.append(access)
        return self.owners + [store.task for store in self.stores if access.meets(store)]

    def write(self, access: _Access) -> list[Task]:
        if access.whole:
            earlier = self.users()
            self.owners, self.reads, self.stores = [access.task], [], []
            return earlier
        # Direct stores need not wait for one another: their queue keeps them in order.
        self.stores.append(access)
        return self.owners + [read.task for read in self.reads if access.meets(read)]


class _Space:
    """SBUF or PSUM, in one partition. New tiles take the space that has been free for longest."""

    def __init__(self, buffer: MemoryRegion, chip: str) -> None:
        self.grain = PSUM_BANK_BYTES if buffer is MemoryRegion.psum else 4  # of a tile's bytes
        self.free: deque[tuple[int, list[Task]]] = deque([(capacity(buffer, chip), [])])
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


class _Dependencies:
    """Follows one core's trace in order. A tile is live from its first use to its last."""

    def __init__(self, trace: list[Instruction], chip: str) -> None:
        self.spaces = {buffer: _Space(buffer, chip) for buffer in ON_CHIP}
        self._histories: dict[Allocation, _History] = {}
        last_use = {
            view.allocation: step for step in trace for view in step.sources() + step.writes
        }
        self._dying: defaultdict[Instruction, list[Allocation]] = defaultdict(list)
        for allocation, instruction in last_use.items():
            if allocation.on_chip:
                self._dying[instruction].append(allocation)

    def add(self, task: Task) -> set[Task]:
        """Note the accesses of the next instruction, and return the tasks that it waits for."""
        earlier: set[Task] = set()
        for view in task.instruction.sources():
            earlier.update(self._history(view.allocation).read(_Access(task, view)))
        for view in task.instruction.writes:
            earlier.update(self._history(view.allocation).write(_Access(task, view)))
        for tile in self._dying.pop(task.instruction, ()):
            self.spaces[tile.buffer].give_back(tile, self._histories.pop(tile).users())
        return earlier - {task}

    def _history(self, tensor: Allocation) -> _History:
        if tensor not in self._histories:
            tenants = self.spaces[tensor.buffer].take(tensor) if tensor.on_chip else []
            self._histories[tensor] = _History(tenants)
        return self._histories[tensor]
