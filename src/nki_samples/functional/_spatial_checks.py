"""The checks that resizing, pooling and sampling share, which follow PyTorch's.

`torch.compile` traces this module with symbolic sizes, so it keeps to plain arithmetic on them.
"""

from collections.abc import Sequence
from typing import Any

from nki_samples._operators.max_pool.pooling import Pooling
from nki_samples._operators.shapes import split_shape
from nki_samples.functional._arguments import check_array, flag, integer, plain, shown

Ints = int | Sequence[int]

INT32_MAX = 2**31 - 1


def windows(
    input: Any,
    dims: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    channels_last: Any,
) -> Pooling:
    """Check the arguments of pooling over `dims` spatial axes, and count the windows."""
    check_array("input", input)
    last = flag("channels_last", channels_last)
    check_rank(input, (dims + 1, dims + 2))
    kernels = _window("kernel_size", kernel_size, dims, smallest=1)
    strides = kernels if plain(stride) in (None, []) else _window("stride", stride, dims, 1)
    pads = _window("padding", padding, dims, smallest=0)
    dilations = _window("dilation", dilation, dims, smallest=1)
    round_up = flag("ceil_mode", ceil_mode)
    if any(pad > kernel // 2 for pad, kernel in zip(pads, kernels, strict=True)):
        raise ValueError(
            f"padding must be at most half of kernel_size {shown(kernel_size)}, "
            f"got {shown(padding)}"
        )
    check_filled(input, dims + 1)

    lengths, sizes = spatial_lengths(input, dims, last), []
    for axis, length in enumerate(lengths):
        step, pad = strides[axis], pads[axis]
        span = (kernels[axis] - 1) * dilations[axis] + 1
        size = (length + 2 * pad - span + (step - 1 if round_up else 0)) // step + 1
        if round_up and (size - 1) * step >= length + pad:
            size -= 1  # That window would start beyond the input.
        if size < 1:
            dilated = f" with dilation {shown(dilation)}" if span > kernels[axis] else ""
            raise ValueError(
                f"kernel_size must fit in the input's {lengths}, got {shown(kernel_size)}{dilated}"
            )
        sizes.append(size)
    return Pooling(lengths, sizes, kernels, strides, pads, dilations, last)


def adaptive_sizes(output_size: Any, lengths: Sequence[int]) -> list[int]:
    """The size of each axis after adaptive pooling. In 2-D and 3-D, None keeps a length."""
    may_keep = len(lengths) > 1 and output_size is not None
    wanted = per_axis("output_size", output_size, len(lengths))
    return [
        n if m is None and may_keep else checked_size("output_size", m, 0)
        for n, m in zip(lengths, wanted, strict=True)
    ]


def is_jax_symbol(value: Any) -> bool:
    """Whether this is a length that `jax.export` has left open."""
    return type(value).__name__ == "_DimExpr"


def checked_size(name: str, value: Any, smallest: int) -> int:
    return value if is_jax_symbol(value) else integer(name, value, smallest)


def spatial_lengths(input: Any, dims: int, channels_last: bool) -> tuple[int, ...]:
    _, lengths, _ = split_shape(input.shape, dims, channels_last)
    return lengths


def check_rank(input: Any, ranks: tuple[int, ...], condition: str = "") -> None:
    if input.ndim not in ranks:
        raise ValueError(
            f"input must have {' or '.join(map(str, ranks))} axes{condition}, "
            f"got shape {tuple(input.shape)}"
        )


def check_filled(input: Any, axes: int, but_last: bool = False) -> None:
    """Refuse an empty axis among the last `axes`, or among the `axes` before the last."""
    if any(length == 0 for length in spatial_lengths(input, axes, but_last)):
        raise ValueError(
            f"input must have no empty axis but the batch, got shape {tuple(input.shape)}"
        )


def check_adaptive_axes(input: Any, dims: int, channels_last: bool) -> None:
    """PyTorch's adaptive pooling also takes no channels, except in three dimensions."""
    check_filled(input, dims, channels_last)
    if dims == 3:
        check_filled(input, input.ndim - 1)


def per_axis(name: str, value: Any, dims: int) -> list[Any]:
    values = plain(value)
    if not isinstance(values, list):
        return [values] * dims
    if len(values) != dims:
        raise ValueError(
            f"{name} must be one number, or one for each of the input's {dims} spatial axes, "
            f"got {shown(value)}"
        )
    return values


def _window(name: str, value: Any, dims: int, smallest: int) -> list[int]:
    """A pooling argument, where a sequence of one also stands for every axis."""
    values = plain(value)
    values = values[0] if isinstance(values, list) and len(values) == 1 else value
    return [integer(name, item, smallest, INT32_MAX) for item in per_axis(name, values, dims)]
