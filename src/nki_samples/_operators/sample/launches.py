"""Cut a call into launches that are small enough to compile, and join their results."""

from typing import Any

from nki_samples._host.arrays import namespace
from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.intervals import even_limit
from nki_samples._operators import costs
from nki_samples._runtime.backend import core_count


def most_lanes(instructions: int) -> int:
    """In a launch that takes so many for 128 lanes."""
    return max(64, costs.MAX_INSTRUCTIONS // instructions * core_count() * PARTITIONS)


def even_slices(length: int, most: int) -> tuple[slice, ...]:
    """As few as will do, and of one size as far as possible: equal launches compile once."""
    size = even_limit(length, max(1, most))
    return tuple(slice(start, min(start + size, length)) for start in range(0, length, size))


def joined(results: list[Any], axis: int = 0) -> Any:
    return results[0] if len(results) == 1 else namespace(results[0]).concat(results, axis=axis)
