"""The instructions that a launch issues, and the switch that records them.

As on a device, a launch has two phases. The kernel's Python runs once for each core, which
checks every instruction and appends it to that core's trace. Only then does anything execute.
"""

import gc
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import numpy as np

from nki_samples.emulator._errors import DeviceError, kernel_line, refuse
from nki_samples.emulator._memory import SBUF, USABLE_SBUF_BYTES, Allocation, Mask
from nki_samples.emulator._tensor import Tensor

# The nth of these on one core waits for the nth on the other.
MEETINGS = ("core_barrier", "sendrecv")

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Instruction:
    """One `nisa` call.

    `engine` is "tensor", "vector", "scalar", "gpsimd", "dma", or "sync" for control. `reads` has
    the operands that are tensors, and then the `vector_offset` of an indirect view. A destination
    that is accumulated into or partly kept is only in `writes`; `core_barrier` both reads and
    writes its tensor. `MEETINGS` have no `run`, and nor has "loop", which stands before its body.

    `options` has what else the cost model, the hazards or execution need to know, such as "op"
    (an operator's name) and "accumulate".
    """

    name: str
    engine: str
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    options: dict[str, Any]
    core: int
    file: str
    line: int
    run: Callable[["Instruction"], object] | None
    # The rows that an indirect DMA was given, once it has run.
    indices: np.ndarray | None = None

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    def __str__(self) -> str:
        return f"{self.where}: {self.name}"

    def sources(self) -> tuple[Tensor, ...]:
        """`reads`, and any tile that holds an operand's `scalar_offset`."""
        sources = self.reads
        for view in self.reads + self.writes:
            if type(view.scalar_offset) is Tensor:
                sources += (view.scalar_offset,)
        return sources

    def fail(self, problem: str) -> NoReturn:
        raise DeviceError(f"{self}: {problem}")


Trace = deque[Instruction]


@dataclass(slots=True)
class Launch:
    kernel: str
    chip: str
    cores: list[list[Instruction]]


@dataclass(slots=True)
class Recording:
    values: bool
    launches: list[Launch]


@dataclass(slots=True)
class Core:
    """The core that a kernel is being traced for."""

    chip: str
    index: int
    grid: int | None  # the count in `kernel[count]`
    shared: list[Allocation]  # the launch's `shared_hbm` tensors, in order of allocation
    shared_count: int = 0
    trace: Trace = field(default_factory=deque)
    names: set[tuple[str, str]] = field(default_factory=set)
    accumulators: dict[str, Allocation] = field(default_factory=dict)  # by engine
    open_loops: list[Instruction] = field(default_factory=list)  # outermost first
    rejected: list[str] = field(default_factory=list)  # Python that the parser would refuse

    def share(self, allocation: Allocation) -> Allocation:
        """The nth tensor that each core allocates in shared HBM is one and the same."""
        if self.shared_count == len(self.shared):
            self.shared.append(allocation)
        first = self.shared[self.shared_count]
        self.shared_count += 1
        if (first.shape, first.dtype) != (allocation.shape, allocation.dtype):
            refuse(
                f"both cores must allocate the same shared_hbm tensors, got {Tensor.whole(first)} "
                f"on core 0 and {Tensor.whole(allocation)} on core 1"
            )
        return first

    def claim(self, kind: str, name: str) -> None:
        if (kind, name) in self.names:
            refuse(f"name must be unique to one {kind}, got {name!r} twice")
        self.names.add((kind, name))


RECORDING: ContextVar[Recording | None] = ContextVar("recording", default=None)
CORE: ContextVar[Core | None] = ContextVar("core", default=None)
PROFILES: dict[int, list[Launch]] = {}  # the launches of each `profile` under way


def current_recording() -> Recording | None:
    """JAX may run a launch later, on a thread of its own that has no context."""
    record, profiles = RECORDING.get(), list(PROFILES.values())
    if record or not profiles or not isinstance(threading.current_thread(), threading._DummyThread):
        return record
    if len(profiles) > 1:
        raise RuntimeError("one profile at a time must run under jax.jit, got several")
    # The launch may be that of a bystander, whose results must stay right.
    return Recording(True, profiles[0])


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def uncollected() -> Iterator[None]:
    """A trace is many objects that all live on, so looking among them for garbage is wasted."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def recording(values: bool = False) -> Iterator[list[Launch]]:
    """Collect this thread's launches in the list that is yielded.

    Without `values` nothing executes: arguments are neither read nor written, and results are
    zeros whose pages are never touched.
    """
    launches: list[Launch] = []
    with setting(RECORDING, Recording(values, launches)):
        yield launches


def current_core() -> Core:
    core = CORE.get()
    if core is None:
        refuse("must be called inside a kernel launched through nki.jit")
    return core


def issue(
    instruction: str,
    engine: str,
    dst: Tensor | tuple[Tensor, ...],
    operands: tuple[object, ...],
    run: Callable[[Instruction], object] | None,
    name: str | None,
    **options: Any,
) -> None:
    """Append a checked instruction to the current core's trace; `run` will execute it."""
    core = current_core()
    if name:
        core.claim("instruction", name)
    writes = dst if isinstance(dst, tuple) else (dst,)
    reads = tuple([operand for operand in operands if isinstance(operand, Tensor)])
    # The compiler spills tiles to make room, but one instruction's must all be there at once.
    needed = 0
    for tile in {view.allocation for view in writes + reads}:
        if tile.buffer in SBUF and not tile.address:
            needed += tile.partition_bytes
    if needed > USABLE_SBUF_BYTES[core.chip]:
        refuse(
            f"the operands' tiles must together fit the {USABLE_SBUF_BYTES[core.chip]} bytes of a "
            f"partition of sbuf on {core.chip}, got {needed}"
        )
    core.trace.append(
        Instruction(instruction, engine, reads, writes, options, core.index, *kernel_line(), run)
    )


def unrolled(queue: Trace) -> Iterator[Instruction]:
    """Take a trace's instructions in the order that they run, repeating each loop's body."""
    while queue:
        instruction = queue.popleft()
        if instruction.name != "loop":
            yield instruction
            continue
        options = instruction.options
        body = [queue.popleft() for _ in range(options["length"])]
        for _ in options["trips"](instruction):
            for tile in options["sums"]:  # PSUM that the body allocates starts afresh
                tile.from_matmul, tile.undefined = Mask(), Mask(True)
            yield from unrolled(deque(body))
