"""What one instruction costs by itself. docs/cost-model.md gives the source of each constant."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from math import gcd

from nki_samples._host.chip import DMA_PEAK_BYTES_PER_NS
from nki_samples.emulator._memory import WORD_BYTES, MemoryRegion
from nki_samples.emulator._tensor import Tensor
from nki_samples.emulator._trace import Instruction

GHZ = {
    "trn1": {"tensor": 2.8, "vector": 1.12, "scalar": 1.4, "gpsimd": 1.4},
    "trn2": {"tensor": 2.4, "vector": 0.96, "scalar": 1.2, "gpsimd": 1.2},
    "trn3": {"tensor": 2.4, "vector": 1.2, "scalar": 1.2, "gpsimd": 1.2},
}
MIN_CYCLES = 64
OVERHEAD_CYCLES = 100
SMALL_ELEMENTS = 128
GPSIMD_START_CYCLES = 150
GPSIMD_TENSOR_TENSOR_CYCLES = 6.5
WIDE_STRIDE_BYTES = 16
FLOAT32_MATMUL_FACTOR = 4
RECIPROCAL_CYCLES = 8

DMA_ENGINES = 16
PARTITIONS_PER_DMA_ENGINE = 8
RUN_OVERHEAD_NS = 5
MIN_RUN_NS = 30
ISSUE_NS = 600
ISSUE_ROW_NS = 2
INDIRECT_ISSUE_ROW_NS = {"trn1": 8.5, "trn2": 6, "trn3": 6}
BATCHED_ISSUE_ROW_NS = 4.5
PART_WORD_STORE_NS = 135
FIRST_BYTE_NS = 1300
TRANSPOSE_SHARE = {"hbm": 0.9, "sbuf": 0.5}  # of a copy's rate, by where the source is

LAUNCH_NS = 13_000
# Two trn2 cores were measured at 540 to 620 GB/s together, against peaks that add up to 736.
TWO_CORE_HBM_SHARE = 580 / 736

_TWO_INPUTS = {
    "tensor_tensor",
    "scalar_tensor_tensor",
    "tensor_copy_predicated",
    "tensor_tensor_scan",
    "select_reduce",
}


def wall_ns(time_ns: float, hbm_bytes: int, chip: str, cores: int) -> float:
    """A kernel's own time, held to the HBM rate that two cores share, plus its launch."""
    if cores == 2:
        time_ns = max(time_ns, hbm_bytes / (2 * DMA_PEAK_BYTES_PER_NS[chip] * TWO_CORE_HBM_SHARE))
    return LAUNCH_NS + time_ns


def compute_ns(instruction: Instruction, chip: str) -> tuple[float, float]:
    """How long the engine is held, and how much longer a dependent instruction waits."""
    engine = instruction.engine
    ghz = GHZ[chip][engine]
    if engine == "tensor":
        return _tensor_engine_cycles(instruction) / ghz, 0
    operands = instruction.writes + instruction.reads
    elements = max([operand.free_size for operand in operands])
    # Columns of scalars and the results of reductions do not set the pace.
    streams = [operand for operand in operands if operand.free_size == elements]
    steps = [_innermost_stride(stream) for stream in streams]
    cycles = elements * _cycles_per_element(instruction, chip, streams, set(steps) == {1})
    for stream, step in zip(streams, steps, strict=True):
        if abs(step) * stream.itemsize > WIDE_STRIDE_BYTES:
            cycles *= 2
            break
    if engine == "gpsimd":
        return (GPSIMD_START_CYCLES + cycles) / ghz, 0
    cycles = max(MIN_CYCLES, cycles) + (OVERHEAD_CYCLES if elements < SMALL_ELEMENTS else 0)
    return cycles / ghz, OVERHEAD_CYCLES / ghz


def _tensor_engine_cycles(instruction: Instruction) -> int:
    if instruction.name == "nc_transpose":
        data = instruction.reads[0]
        return max(data.shape[0], min(MIN_CYCLES, data.free_size))
    stationary, moving = instruction.reads
    rows = instruction.options["rows"]
    cycles = max(min(MIN_CYCLES, stationary.free_size // rows), moving.free_size // rows)
    return cycles * (FLOAT32_MATMUL_FACTOR if moving.dtype == "float32" else 1)


def _cycles_per_element(
    instruction: Instruction, chip: str, streams: list[Tensor], contiguous: bool
) -> float:
    name = instruction.name
    dtypes = {operand.dtype for operand in (*instruction.writes, *streams)}
    fast_modes = chip != "trn1" and dtypes <= {"bfloat16", "float16"}
    if instruction.engine == "scalar" and chip == "trn3" and fast_modes:
        return 0.5 if name in ("tensor_copy", "tensor_scalar") else 1
    if instruction.engine != "vector":
        return GPSIMD_TENSOR_TENSOR_CYCLES if name == "tensor_tensor" else 1
    if name == "reciprocal":
        return RECIPROCAL_CYCLES
    op = instruction.options.get("op")
    bfloat16 = dtypes == {"bfloat16"}
    in_psum = [stream for stream in streams if stream.buffer is MemoryRegion.psum]
    if name in ("tensor_copy", "tensor_scalar") and fast_modes:
        obstacles = len(in_psum) + (not contiguous)
        return min(1, 0.25 * 2**obstacles)
    if name == "tensor_reduce" and bfloat16 and op in ("add", "maximum"):
        return 0.5
    if name in ("tensor_tensor", "scalar_tensor_tensor"):
        if any(stream in instruction.reads for stream in in_psum):
            return 1
    if name == "tensor_tensor":
        if fast_modes or (bfloat16 and contiguous and op in ("add", "subtract", "multiply")):
            return 1
    return 2 if name in _TWO_INPUTS else 1


def _innermost_stride(tile: Tensor) -> int:
    for axis in range(len(tile.shape) - 1, 0, -1):
        if tile.shape[axis] > 1:
            return tile.strides[axis]
    return 1


@dataclass(slots=True)
class Transfer:
    """The cost of one DMA instruction."""

    indirect: bool
    issue_ns: float
    stall_ns: float  # for which it then holds up its queue
    engine_ns: dict[int, float]  # for each DMA engine that takes part
    hbm_bytes: int


def transfer(instruction: Instruction, chip: str) -> Transfer:
    operands = instruction.writes + instruction.reads
    indices = [operand.vector_offset for operand in operands if operand.vector_offset is not None]
    ends = [operand for operand in operands if operand not in indices]
    tiles = [end for end in ends if end.allocation.on_chip]
    size = ends[0].size
    hbm_itemsize = sum([end.itemsize for end in ends if not end.allocation.on_chip])
    # Each source is read separately, and a copy within HBM crosses its bus twice.
    itemsize = max(hbm_itemsize, ends[0].itemsize, sum([end.itemsize for end in ends[1:]]))
    run = gcd(*map(_contiguous_elements, ends))
    part_words = not ends[0].allocation.on_chip and run * ends[0].itemsize < WORD_BYTES
    stall_ns = PART_WORD_STORE_NS * (size // run) * part_words
    if tiles:
        narrowest = min(tiles, key=lambda tile: tile.shape[0])
        rows = narrowest.shape[0]
        shares = _shares(narrowest.first_partition, rows)
    else:
        run = min(run, -(-size // DMA_ENGINES))
        rows = size // run
        shares = dict.fromkeys(range(min(rows, DMA_ENGINES)), -(-rows // DMA_ENGINES))
    rate = DMA_PEAK_BYTES_PER_NS[chip] / DMA_ENGINES
    run_ns = max(MIN_RUN_NS, run * itemsize / rate + RUN_OVERHEAD_NS)
    row_ns = run_ns * size / (run * rows)
    if instruction.name == "dma_transpose":
        row_ns /= TRANSPOSE_SHARE["hbm" if hbm_itemsize else "sbuf"]
    issue_row_ns = INDIRECT_ISSUE_ROW_NS[chip] if indices else ISSUE_ROW_NS
    if indices and indices[0].free_size > 1:
        issue_row_ns = BATCHED_ISSUE_ROW_NS * indices[0].free_size
    return Transfer(
        indirect=bool(indices),
        issue_ns=ISSUE_NS + rows * issue_row_ns,
        stall_ns=stall_ns,
        engine_ns={engine: share * row_ns for engine, share in shares.items()},
        hbm_bytes=size * hbm_itemsize,
    )


@cache
def _shares(first: int, count: int) -> dict[int, int]:
    """How many of the partitions from `first` on each DMA engine serves."""
    return Counter(at // PARTITIONS_PER_DMA_ENGINE for at in range(first, first + count))


def _contiguous_elements(view: Tensor) -> int:
    """The length of a view's runs, which never span partitions or indexed rows."""
    run = 1
    for axis in range(len(view.shape) - 1, view.fixed_axes - 1, -1):
        if view.shape[axis] > 1 and view.strides[axis] != run:
            break
        run *= view.shape[axis]
    return run
