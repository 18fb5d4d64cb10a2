"""The spatial axes of a shape, and the size limit. A compiler may have left any length open."""

import sys
from collections.abc import Sequence

from nki_samples._kernels import rules

Shape = tuple[int, ...]


def split_shape(shape: Sequence[int], dims: int, channels_last: bool) -> tuple[Shape, Shape, Shape]:
    """The lengths before the `dims` spatial axes, their own, and any after them."""
    end = len(shape) - 1 if channels_last else len(shape)
    return tuple(shape[: end - dims]), tuple(shape[end - dims : end]), tuple(shape[end:])


def with_spatial(shape: Sequence[int], lengths: Sequence[int], channels_last: bool) -> Shape:
    """`shape` with other lengths for its spatial axes."""
    before, _, after = split_shape(shape, len(lengths), channels_last)
    return (*before, *lengths, *after)


def size_problem(name: str, shape: Sequence[int], itemsize: int) -> str:
    """An export refuses any bound on a size that it leaves open, so that waits for the launch."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_exporting():
        from torch.fx.experimental.symbolic_shapes import has_static_value

        shape = [length if has_static_value(length) else 1 for length in shape]
    if itemsize == 8:  # Kernels move each element as two.
        return rules.size_problem(name, (*shape, 2), 4)
    return rules.size_problem(name, tuple(shape), itemsize)


def check_size(name: str, shape: Sequence[int], itemsize: int, advice: str = "") -> None:
    if problem := size_problem(name, shape, itemsize):
        raise ValueError(problem + advice)
