"""Average pooling, with the parameters of `torch.nn.functional`.

`channels_last` and `assume_finite` mean what they do in `interpolate`.
"""

from collections.abc import Sequence
from typing import Any

from nki_samples._frameworks import apply
from nki_samples._operators.cache import cached_call
from nki_samples._operators.resample.operation import Operation, check_limit
from nki_samples._operators.resample.operator import RESAMPLE
from nki_samples.functional import _spatial_checks as checks
from nki_samples.functional._arguments import Array, check_array, flag, integer
from nki_samples.functional._spatial_checks import Ints


def avg_pool1d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Array:
    """Average windows of (N, C, W) or (C, W). `stride` defaults to `kernel_size`."""
    options = ceil_mode, count_include_pad, None, channels_last, assume_finite
    return apply(RESAMPLE, input, *pooling(input, 1, kernel_size, stride, padding, *options))


def avg_pool2d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Array:
    """Average windows of (N, C, H, W) or (C, H, W). `stride` defaults to `kernel_size`."""
    options = ceil_mode, count_include_pad, divisor_override, channels_last, assume_finite
    return apply(RESAMPLE, input, *pooling(input, 2, kernel_size, stride, padding, *options))


def avg_pool3d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Array:
    """Average windows of (N, C, D, H, W) or (C, D, H, W). `stride` defaults to `kernel_size`."""
    options = ceil_mode, count_include_pad, divisor_override, channels_last, assume_finite
    return apply(RESAMPLE, input, *pooling(input, 3, kernel_size, stride, padding, *options))


def adaptive_avg_pool1d(
    input: Array,
    output_size: Ints,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Array:
    """Average (N, C, W) or (C, W) to a width of `output_size`."""
    operation = adaptive_pooling(input, 1, output_size, channels_last, assume_finite)
    return apply(RESAMPLE, input, *operation)


def adaptive_avg_pool2d(
    input: Array,
    output_size: int | Sequence[int | None],
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Array:
    """Average (N, C, H, W) or (C, H, W) to `output_size`, where None keeps an axis."""
    operation = adaptive_pooling(input, 2, output_size, channels_last, assume_finite)
    return apply(RESAMPLE, input, *operation)


def adaptive_avg_pool3d(
    input: Array,
    output_size: int | Sequence[int | None],
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Array:
    """Average (N, C, D, H, W) or (C, D, H, W) to `output_size`, where None keeps an axis."""
    operation = adaptive_pooling(input, 3, output_size, channels_last, assume_finite)
    return apply(RESAMPLE, input, *operation)


@cached_call(arrays=1)
def pooling(
    input: Any,
    dims: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Operation:
    """Check a call of `avg_pool` over `dims` axes as PyTorch would, and describe it."""
    windows = checks.windows(input, dims, kernel_size, stride, padding, 1, ceil_mode, channels_last)
    divisor = None
    if divisor_override is not None:
        divisor = integer("divisor_override", divisor_override, -(2**63), 2**63 - 1)
        if divisor == 0:
            raise ValueError("divisor_override must be non-zero, got 0")
    # In three dimensions, PyTorch does not let padding make up for a short axis.
    if dims == 3 and any(n < k for n, k in zip(windows.lengths, windows.kernel_size, strict=True)):
        raise ValueError(
            f"kernel_size must fit in the input's {windows.lengths}, got {kernel_size!r}"
        )
    operation = Operation(
        "pool",
        windows.lengths,
        windows.sizes,
        kernel_size=windows.kernel_size,
        stride=windows.stride,
        padding=windows.padding,
        count_include_pad=flag("count_include_pad", count_include_pad),
        divisor=divisor,
        channels_last=windows.channels_last,
        assume_finite=flag("assume_finite", assume_finite),
    )
    return check_limit(input, operation, "padding")


@cached_call(arrays=1)
def adaptive_pooling(
    input: Any,
    dims: int,
    output_size: Any,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Operation:
    """Check a call of `adaptive_avg_pool` over `dims` axes as PyTorch would, and describe it."""
    check_array("input", input)
    last, finite = flag("channels_last", channels_last), flag("assume_finite", assume_finite)
    wanted = checks.per_axis("output_size", output_size, dims)
    # PyTorch takes 2-D and 3-D global pooling as a mean, whatever the rank.
    if not (dims > 1 and input.ndim > dims and all(m == 1 for m in wanted)):
        checks.check_rank(input, (dims + 1, dims + 2))
    lengths = checks.spatial_lengths(input, dims, last)
    sizes = checks.adaptive_sizes(output_size, lengths)
    checks.check_adaptive_axes(input, dims, last)
    operation = Operation("area", lengths, sizes, channels_last=last, assume_finite=finite)
    return check_limit(input, operation, "output_size")
