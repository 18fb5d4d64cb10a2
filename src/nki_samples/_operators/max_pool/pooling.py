"""One checked call of max pooling."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nki_samples._host.arrays import arange, namespace
from nki_samples._operators.shapes import split_shape, with_spatial


class Pooling(NamedTuple):
    """Pooling of the spatial axes from `lengths` to `sizes`, adaptive if `kernel_size` is empty.

    `padding` is what lies before each axis, and any `sizes` will do: the input counts as minus
    infinity beyond its ends. The fields are values that a PyTorch operator can take.
    """

    lengths: Sequence[int]
    sizes: Sequence[int]
    kernel_size: Sequence[int] = ()
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    dilation: Sequence[int] = ()
    channels_last: bool = False

    def settled(self) -> "Pooling":
        """With tuples of Python's integers for any sizes that torch.compile left symbolic."""
        fields: list[Any] = [tuple(map(int, field)) for field in self[:-1]]
        return Pooling._make([*fields, self.channels_last])

    def pitches(self) -> list[int]:
        """By how much an index in the plane grows along each axis."""
        return [math.prod(self.lengths[axis + 1 :]) for axis in range(len(self.lengths))]

    def with_spatial(self, shape: Sequence[int], spatial: Sequence[int]) -> tuple[int, ...]:
        """`shape` with other lengths for its spatial axes."""
        return with_spatial(shape, spatial, self.channels_last)

    def planes_and_channels(self, shape: Sequence[int]) -> tuple[int, int]:
        """The elements before the spatial axes of `shape`, and those after them."""
        before, _, after = split_shape(shape, len(self.sizes), self.channels_last)
        return math.prod(before), math.prod(after)


def flat_rows(indices: Any, pooling: Pooling) -> Any:
    """Indices within planes as indices of the flattened input, or -1 if they lie outside."""
    planes, channels = pooling.planes_and_channels(indices.shape)
    area = math.prod(pooling.lengths)
    within = indices.reshape(planes, math.prod(pooling.sizes), channels)
    rows = (arange(indices, planes)[:, None, None] * area + within) * channels
    rows = namespace(indices).where(within < area, rows + arange(indices, channels), -1)
    return rows.flatten()
