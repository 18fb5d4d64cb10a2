"""Max pooling, with the parameters, values and indices of `torch.nn.functional` on the CPU.

The first of equal maxima wins, and the last NaN wins over any number. With `return_indices`, each
function also returns where in its plane each maximum lies: as int64, or int32 in JAX. With
`channels_last`, the axes are (N, ..., C), and an index still counts the pixels of a plane.
`assume_finite` allows a faster kernel, in which a NaN or an infinity may turn other outputs of the
call into NaN. A NaN is never lost.
"""

from collections.abc import Sequence
from typing import Any

from nki_samples._frameworks import apply
from nki_samples._host.arrays import astype, is_jax
from nki_samples._operators.cache import cached_call
from nki_samples._operators.max_pool.operator import MAX_POOL, MAX_POOL_WITH_INDICES
from nki_samples._operators.max_pool.pooling import Pooling
from nki_samples._operators.shapes import check_size
from nki_samples.functional import _spatial_checks as checks
from nki_samples.functional._arguments import Array, check_array, flag
from nki_samples.functional._spatial_checks import Ints


def max_pool1d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Any:
    """The maxima of windows of (N, C, W) or (C, W). `stride` defaults to `kernel_size`."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    pooling = max_pooling(input, 1, *window, channels_last)
    return _pool(input, pooling, return_indices, assume_finite)


def max_pool2d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Any:
    """The maxima of windows of (N, C, H, W) or (C, H, W). `stride` defaults to `kernel_size`."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    pooling = max_pooling(input, 2, *window, channels_last)
    return _pool(input, pooling, return_indices, assume_finite)


def max_pool3d(
    input: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Any:
    """The maxima of windows of (N, C, D, H, W) or (C, D, H, W), as in `max_pool2d`."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    pooling = max_pooling(input, 3, *window, channels_last)
    return _pool(input, pooling, return_indices, assume_finite)


def adaptive_max_pool1d(
    input: Array,
    output_size: Ints,
    return_indices: bool = False,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Any:
    """Pool (N, C, W) or (C, W) to a width of `output_size`."""
    pooling = adaptive_max_pooling(input, 1, output_size, channels_last)
    return _pool(input, pooling, return_indices, assume_finite)


def adaptive_max_pool2d(
    input: Array,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Any:
    """Pool (N, C, H, W) or (C, H, W) to `output_size`, where None keeps an axis."""
    pooling = adaptive_max_pooling(input, 2, output_size, channels_last)
    return _pool(input, pooling, return_indices, assume_finite)


def adaptive_max_pool3d(
    input: Array,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Any:
    """Pool (N, C, D, H, W) or (C, D, H, W) to `output_size`, where None keeps an axis."""
    pooling = adaptive_max_pooling(input, 3, output_size, channels_last)
    return _pool(input, pooling, return_indices, assume_finite)


@cached_call(arrays=1)
def max_pooling(
    input: Any,
    dims: int,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> Pooling:
    """Check a call of `max_pool` over `dims` axes as PyTorch would, and describe it."""
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _within_limit(input, checks.windows(input, dims, *window, channels_last), "padding")


@cached_call(arrays=1)
def adaptive_max_pooling(
    input: Any, dims: int, output_size: Any, channels_last: bool = False
) -> Pooling:
    """Check a call of `adaptive_max_pool` over `dims` axes as PyTorch would, and describe it."""
    check_array("input", input)
    last = flag("channels_last", channels_last)
    checks.check_rank(input, (dims + 1, dims + 2))
    lengths = checks.spatial_lengths(input, dims, last)
    sizes = checks.adaptive_sizes(output_size, lengths)
    checks.check_filled(input, dims + 1 if last else input.ndim - 1)
    return _within_limit(input, Pooling(lengths, sizes, channels_last=last), "output_size")


def _within_limit(input: Any, pooling: Pooling, argument: str) -> Pooling:
    check_size("input", input.shape, input.dtype.itemsize, "; split the batch")
    # A gradient needs the indices, which have four bytes each.
    output = pooling.with_spatial(input.shape, pooling.sizes)
    check_size("output", output, 4, f"; split the batch or reduce {argument}")
    return pooling


def _pool(input: Any, pooling: Pooling, return_indices: bool, assume_finite: bool) -> Any:
    constants = *pooling, flag("assume_finite", assume_finite)
    if not flag("return_indices", return_indices):
        return apply(MAX_POOL, input, *constants)
    values, indices = apply(MAX_POOL_WITH_INDICES, input, *constants)
    return values, indices if is_jax(indices) else astype(indices, "int64")
