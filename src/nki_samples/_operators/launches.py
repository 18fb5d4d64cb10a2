"""What a planner returns: launches that follow one another, and about how long they take."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nki_samples._operators.base import as_tuple
from nki_samples._runtime.launch import launch


class KernelCall(NamedTuple):
    """A kernel takes the results before it, in `shape`, and then `arguments`."""

    kernel: Any
    shape: tuple[int, ...]
    arguments: tuple[Any, ...]


class Timed(NamedTuple):
    ns: float
    launches: list[KernelCall]


IMPOSSIBLE = Timed(math.inf, [])


def launch_all(launches: Sequence[KernelCall], *arrays: Any) -> tuple[Any, ...]:
    """The results of the last, from the contiguous `arrays` of the first."""
    for kernel, shape, arguments in launches:
        arrays = as_tuple(launch(kernel, *[array.reshape(shape) for array in arrays], *arguments))
    return arrays
