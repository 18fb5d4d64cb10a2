"""What planners know of the chip: its limits, and about how long its work takes.

Times are nanoseconds on one trn2 core. They only have to rank plans, and the other chips have
about the same proportions. docs/cost-model.md gives their sources.
"""

from typing import NamedTuple

from nki_samples._host.chip import DMA_PEAK_BYTES_PER_NS
from nki_samples._kernels.chip import PARTITIONS

ITEMSIZES = {"uint8": 1, "bfloat16": 2, "float16": 2, "float32": 4, "int32": 4}
# The numbers in a kernel's arguments.
MAX_CONSTANTS = 2000
# Those of one core in one launch, beyond which it takes long to compile.
MAX_INSTRUCTIONS = 20_000
# The elements of a tile in one partition: an engine's strides have 16 bits.
MAX_TILE = 2**15 - 1
# What a kernel may use of one partition, a margin below what the compiler is reported to allow.
SBUF_BYTES = {"trn1": 172 * 1024, "trn2": 204 * 1024, "trn3": 204 * 1024}

LAUNCH_NS = 13_000
# The least that a launch's first load and last store add.
RAMP_NS = 4000
CYCLE_NS = 1.04  # of the Vector engine
_TENSOR_GHZ = 2.4
ROOFLINE_BYTES_PER_NS = DMA_PEAK_BYTES_PER_NS["trn2"]

# Each of 16 DMA engines serves 8 partitions, and pays for every contiguous run.
_DMA_ENGINES, _DMA_PARTITIONS = 16, 8
_RUN_NS, _SHORTEST_RUN_NS = 5, 30
# Stores of less than a word go one after another.
WORD_BYTES, _PART_WORD_NS = 4, 135
_ISSUE_NS, _INDIRECT_ISSUE_NS, _FIRST_BYTE_NS = 860, 1370, 1300

# An instruction waits for the one before it on the same tile, and a short one starts slowly.
WAIT_CYCLES = 100
_START_CYCLES, _SHORT, _FEWEST_CYCLES = 100, 128, 64
WIDE_STRIDE_BYTES = 16


class Transfers(NamedTuple):
    """The loads of one tile, or its stores."""

    dmas: int
    ns: float  # that they keep the DMA engines busy
    indirect: bool

    @property
    def issue_ns(self) -> float:
        return self.dmas * (_INDIRECT_ISSUE_NS if self.indirect else _ISSUE_NS)


def itemsizes(dtypes: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(ITEMSIZES[dtype] for dtype in dtypes)


def count_constants(arguments: object) -> int:
    return sum(map(count_constants, arguments)) if isinstance(arguments, tuple) else 1


def instruction_cycles(elements: float, stride_bytes: float = 0) -> float:
    """Of one that takes a cycle an element. A wide innermost stride halves its speed."""
    cycles = max(_FEWEST_CYCLES, elements * (2 if stride_bytes > WIDE_STRIDE_BYTES else 1))
    return cycles + _START_CYCLES * (elements < _SHORT) + WAIT_CYCLES


def product_ns(columns: int, float32: bool) -> float:
    """Of a matmul with so many columns of weights. A transpose takes as long as a 16-bit one."""
    return max(_FEWEST_CYCLES, columns) * (4 if float32 else 1) / _TENSOR_GHZ


def run_ns(size: float, partitions: int = _DMA_PARTITIONS, storing: bool = False) -> float:
    """To move one contiguous run of `size` bytes for each partition."""
    if storing and size < WORD_BYTES:
        return _PART_WORD_NS * (partitions if partitions < _DMA_PARTITIONS else PARTITIONS)
    each = max(_SHORTEST_RUN_NS, _RUN_NS + size * _DMA_ENGINES / ROOFLINE_BYTES_PER_NS)
    return min(partitions, _DMA_PARTITIONS) * each


def tile_ns(loads: Transfers, computing: float, stores: Transfers) -> tuple[float, float]:
    """The time of a tile in a long series, and what starting and ending the series adds."""
    # Indirect DMAs are issued one at a time.
    issuing = loads.issue_ns + stores.issue_ns * (loads.indirect and stores.indirect)
    # Such a store also waits for the one before to land, which takes its turn behind a load.
    storing = stores.issue_ns + (_FIRST_BYTE_NS + loads.ns + stores.ns) * stores.indirect
    limits = computing, loads.ns + stores.ns, issuing, storing
    # Engines never overlap perfectly, so work that is hidden still counts a little.
    steady = max(limits) + 0.05 * sum(limits)
    alone = loads.issue_ns + loads.ns + computing + stores.issue_ns + stores.ns + 2 * _FIRST_BYTE_NS
    # The ramp is longer than one tile alone, since the work of its neighbours comes between.
    return steady, 1.5 * max(0, alone - steady)
