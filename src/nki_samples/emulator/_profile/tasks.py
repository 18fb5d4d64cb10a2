"""Turns one core's trace into tasks on its engines and queues."""

from collections import deque
from copy import copy

from nki_samples.emulator._memory import MemoryRegion
from nki_samples.emulator._profile import costs
from nki_samples.emulator._profile.hazards import Hazards
from nki_samples.emulator._profile.schedule import Resource, Task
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
        hazards = Hazards(trace, chip)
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
            first.wait_for(hazards.add(last))
        self.peak_sbuf_bytes = hazards.sbuf.peak

    def _enqueue(
        self, instruction: Instruction, holds: dict[Resource, float], latency: float = 0
    ) -> Task:
        """Add a task to the in-order queue of the first resource that it holds."""
        task, queue = Task(instruction, holds, latency), next(iter(holds))
        task.queue_behind(self._last_in_queue.get(queue))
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
