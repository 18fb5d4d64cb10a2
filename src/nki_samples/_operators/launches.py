"""What a planner returns: launches that follow one another, and about how long they take."""

import math
from typing import Any, NamedTuple


class KernelCall(NamedTuple):
    """A kernel takes the result before it, in `shape`, and then `arguments`."""

    kernel: Any
    shape: tuple[int, ...]
    arguments: tuple[Any, ...]


class Timed(NamedTuple):
    ns: float
    launches: list[KernelCall]


IMPOSSIBLE = Timed(math.inf, [])
