"""What a call of `grid_sample` asks for, apart from its arrays."""

from collections.abc import Sequence
from typing import NamedTuple

from nki_samples._operators.shapes import split_shape, with_spatial

#: In the order in which ATen numbers them.
MODES = ("bilinear", "nearest", "bicubic")
PADDING_MODES = ("zeros", "border", "reflection")


class Sampling(NamedTuple):
    mode: str
    padding_mode: str
    align_corners: bool
    channels_last: bool = False

    def split(self, shape: Sequence[int]) -> tuple[int, int, tuple[int, ...]]:
        """The batch, the channels and the spatial lengths of an input or a result."""
        before, lengths, after = split_shape(shape, len(shape) - 2, self.channels_last)
        batch, channels = before + after
        return batch, channels, lengths

    def with_lengths(self, shape: Sequence[int], lengths: Sequence[int]) -> tuple[int, ...]:
        """The shape of an input or a result, with other spatial lengths."""
        return with_spatial(shape, lengths, self.channels_last)
