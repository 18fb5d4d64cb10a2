"""What a kernel needs to know of the chip that it is compiled for, and of the data it takes."""

from nki_samples._kernels.rules import size_problem
from nki_samples._runtime.nki import Tensor, nl

PARTITIONS = 128


def core_count() -> int:
    return nl.num_programs(axes=0) if nl.program_ndim() > 0 else 1  # A bare launch has no grid.


def core_index() -> int:
    return nl.program_id(0) if nl.program_ndim() > 0 else 0


def most_partitions(stride: int, itemsize: int) -> int:
    """Of a DMA whose partitions lie `stride` elements apart: from 32 MiB, 64 are reliable."""
    return PARTITIONS if stride < (32 << 20) // itemsize else 64


def is_float(dtype: object) -> bool:
    return dtype in (nl.float32, nl.bfloat16, nl.float16)


def itemsize(dtype: object) -> int:
    if dtype in (nl.float32, nl.int32, nl.uint32):  # NKI's dtypes do not say their size.
        return 4
    return 2 if dtype in (nl.bfloat16, nl.float16, nl.int16, nl.uint16) else 1


def check_data(name: str, data: Tensor, rank: int) -> None:
    assert len(data.shape) == rank, f"{name} must have {rank} dimensions, got shape {data.shape}"
    assert is_float(data.dtype), f"{name} must be float32, bfloat16 or float16, got {data.dtype}"
    too_large = size_problem(name, data.shape, itemsize(data.dtype))
    assert too_large == "", too_large
    assert 0 not in data.shape, f"{name} must have no empty axis, got shape {data.shape}"
