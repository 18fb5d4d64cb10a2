"""Import this only while a compiler traces. It loads Dynamo, which eager code does without."""

from collections.abc import Callable
from functools import cache
from operator import call
from typing import Any

import torch

_result_of = cache(call)


@torch.compiler.assume_constant_result
def once(prepare: Callable[[], Any]) -> Any:
    """The result of `prepare`, which is really run and not traced, and only the first time."""
    return _result_of(prepare)
