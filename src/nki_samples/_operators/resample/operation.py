"""One checked call of a spatial operator, and how it becomes a band for each axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nki_samples._operators.passes.band import Band
from nki_samples._operators.resample import modes
from nki_samples._operators.shapes import check_size, size_problem, with_spatial

_NEAREST = {"nearest": modes.nearest, "nearest-exact": modes.nearest_exact}
_FILTERS = {
    "linear": modes.linear,
    "cubic": modes.cubic,
    "linear-antialiased": modes.linear_antialiased,
    "cubic-antialiased": modes.cubic_antialiased,
}

# Up to this height plus width of the output, PyTorch's CPU nearest modes take another kernel.
_SMALL_IMAGE = 128


class Operation(NamedTuple):
    """A linear map of trailing axes from `lengths` to `sizes`, or its transpose.

    The fields are values that a PyTorch operator can take, so that they survive `torch.compile`.
    """

    mode: str
    lengths: Sequence[int]
    sizes: Sequence[int]
    scales: Sequence[float] = ()  # Where absent or zero, the step follows from the sizes.
    align_corners: bool = False
    kernel_size: Sequence[int] = ()
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    count_include_pad: bool = True
    divisor: int | None = None
    transposed: bool = False
    channels_last: bool = False  # The resampled axes then come before the last.
    assume_finite: bool = False

    def gradient(self) -> "Operation":
        """The operation that takes the result's gradient to the argument's."""
        return self._replace(transposed=not self.transposed)

    def settled(self) -> "Operation":
        """With tuples, which can be hashed, and with no size that torch.compile left symbolic."""
        names = "lengths", "sizes", "kernel_size", "stride", "padding"
        integers: dict[str, Any] = {name: tuple(map(int, getattr(self, name))) for name in names}
        return self._replace(scales=tuple(self.scales), **integers)

    def result_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        resampled = self.lengths if self.transposed else self.sizes
        return with_spatial(shape, resampled, self.channels_last)

    def bands(self, shape: Sequence[int]) -> tuple[Band, ...]:
        """One for each axis of the argument but the planes."""
        bands = [self._band(axis) for axis in range(len(self.sizes))]
        if self.transposed:
            bands = [band.transposed for band in bands]
        return (*bands, modes.identity(shape[-1])) if self.channels_last else tuple(bands)

    def _band(self, axis: int) -> Band:
        length, size = self.lengths[axis], self.sizes[axis]
        if self.mode == "area":
            return modes.Adaptive(length, size)
        if self.mode == "pool":
            window = self.kernel_size[axis], self.stride[axis], self.padding[axis]
            # The last axis alone divides by the override.
            divisor = self.divisor if self.divisor is None or axis == len(self.sizes) - 1 else 1
            return modes.AveragePool(length, size, *window, self.count_include_pad, divisor)
        scale = (self.scales[axis] or None) if self.scales else None
        if self.mode in _NEAREST:
            small = len(self.sizes) == 2 and sum(self.sizes) <= _SMALL_IMAGE
            return _NEAREST[self.mode](length, size, scale, small)
        return _FILTERS[self.mode](length, size, scale, self.align_corners)


def check_limit(input: Any, operation: Operation, argument: str) -> Operation:
    """Pass `operation` on if input and output are under the size limit; `argument` enlarges."""
    shape, itemsize = tuple(input.shape), input.dtype.itemsize
    for name, own, advice in (
        ("input", shape, "; split the batch"),
        ("output", operation.result_shape(shape), f"; split the batch or reduce {argument}"),
    ):
        check_size(name, own, itemsize, advice)
        if itemsize == 1 and size_problem(name, own, 2):  # Offsets have a sign.
            raise ValueError(f"{name} must have fewer than 2**31 elements, got shape {own}{advice}")
    return operation
