"""Cut a range of integers into parts.

No operand of a division is negative and no intermediate exceeds the arguments, so these mean the
same in the compiler's 32-bit integers as in Python.
"""

from dataclasses import dataclass

from nki_samples._kernels.rules import ceil_div
from nki_samples._runtime.nki import nl


@dataclass
class Interval(nl.NKIObject):
    start: int
    stop: int
    size: int


def intervals(start: int, stop: int, limit: int) -> list[Interval]:
    """Parts of `limit` each, and then the rest."""
    parts = []
    for first in range(start, stop, limit):
        size = min(limit, stop - first)
        parts.append(Interval(first, first + size, size))
    return parts


def even_limit(length: int, limit: int) -> int:
    """The smallest limit that needs no more parts than `limit`, so that the last is not tiny."""
    return ceil_div(length, ceil_div(length, limit))


def share(length: int, parts: int, index: int) -> tuple[int, int]:
    """Start and stop of one of `parts` near-equal parts, some empty if `length` is short."""
    size, extra = divmod(length, parts)
    return index * size + min(index, extra), (index + 1) * size + min(index + 1, extra)
