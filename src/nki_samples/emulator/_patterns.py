"""The arithmetic of shapes, strides and slices, in elements."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

from nki_samples.emulator._errors import refuse

Pattern = Sequence[Sequence[int]]


def integers(what: str, values: Any) -> tuple[int, ...]:
    """`values` as a tuple, refused unless it is a list or tuple of integers."""
    if isinstance(values, (tuple, list)):
        try:
            return tuple(map(operator.index, values))
        except TypeError:
            pass
    refuse(f"{what} must be integers, got {values!r}")


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    shape = integers("shape", shape)
    if not shape or min(shape) < 1:
        refuse(f"shape must have at least one axis and no empty one, got {shape}")
    return shape


def steps_and_counts(pattern: Pattern, limit: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The two columns of a pattern of at most `limit` pairs."""
    try:
        steps, counts = zip(*pattern, strict=True)
    except (TypeError, ValueError):
        refuse(f"pattern must be a list of [stride, count] pairs, got {pattern!r}")
    if len(steps) > limit:
        refuse(f"pattern must have at most {limit} pairs, got {pattern}")
    counts = integers("counts", counts)
    if min(counts) < 1:
        refuse(f"counts must be >= 1, got {pattern}")
    return integers("strides", steps), counts


@lru_cache(256)
def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*(prod(shape[axis:]) for axis in range(1, len(shape))), 1)


def repeats(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return any(count > 1 and not stride for count, stride in zip(shape, strides, strict=True))


def span(index: Any, length: int) -> tuple[int, int, int]:
    """The start, count and step that one index takes from an axis."""
    if not isinstance(index, slice):
        (index,) = integers("indices", (index,))
        if not -length <= index < length:
            refuse(f"index must lie within an axis of {length}, got {index}")
        return index % length, 1, 1
    try:
        start, stop, step = index.indices(length)
    except (TypeError, ValueError):
        refuse(f"a slice must have integer bounds and a step >= 1, got {index}")
    if step < 1 or stop <= start:
        refuse(f"a slice must be non-empty with a step >= 1, got {index} on an axis of {length}")
    return start, (stop - start + step - 1) // step, step


@lru_cache(256)
def reshaped_strides(
    shape: tuple[int, ...], strides: tuple[int, ...], new_shape: tuple[int, ...]
) -> tuple[int, ...] | None:
    """Strides that walk the same elements in `new_shape`, or None if there are none."""
    axes = [(count, stride) for count, stride in zip(shape, strides, strict=True) if count > 1]
    result, left, step = [], 1, 1  # `left` elements, `step` apart, are not yet given an axis
    for length in reversed(new_shape):
        while left % length:
            count, stride = axes.pop()
            if left == 1:
                step = stride
            elif stride != left * step:
                return None
            left *= count
        result.append(step)
        left, step = left // length, step * length
    return tuple(result[::-1])
