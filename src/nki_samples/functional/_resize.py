"""Interpolation, with the parameters of `torch.nn.functional`."""

import math
from collections.abc import Sequence
from typing import Any

from nki_samples._frameworks import apply
from nki_samples._operators.cache import cached_call
from nki_samples._operators.resample.operation import Operation, check_limit
from nki_samples._operators.resample.operator import RESAMPLE
from nki_samples.functional import _spatial_checks as checks
from nki_samples.functional._arguments import (
    FLOATS,
    Array,
    check_array,
    check_choice,
    flag,
    plain,
    shown,
)
from nki_samples.functional._spatial_checks import Ints

# PyTorch's name for each interpolation mode: ours, and the ranks of input that it takes.
_MODES = {
    "nearest": ("nearest", (3, 4, 5)),
    "nearest-exact": ("nearest-exact", (3, 4, 5)),
    "area": ("area", (3, 4, 5)),
    "linear": ("linear", (3,)),
    "bilinear": ("linear", (4,)),
    "trilinear": ("linear", (5,)),
    "bicubic": ("cubic", (4,)),
}


def interpolate(
    input: Array,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Array:
    """Resize (N, C, W), (N, C, H, W) or (N, C, D, H, W) to `size`, or by `scale_factor`.

    `mode` is `"nearest"`, `"nearest-exact"` or `"area"` at any rank, `"linear"` for a signal,
    `"bilinear"` or `"bicubic"` for an image and `"trilinear"` for a volume. `antialias` filters an
    image as it shrinks, as Pillow does. A uint8 input gives a rounded and saturated uint8 result.

    With `channels_last`, the input and the result are (N, ..., C). `assume_finite` allows faster
    kernels, under which a NaN or an infinity may spread beyond its windows.
    """
    options = mode, align_corners, recompute_scale_factor, antialias, channels_last, assume_finite
    return apply(RESAMPLE, input, *interpolation(input, size, scale_factor, *options))


@cached_call(arrays=1)
def interpolation(
    input: Any,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
    channels_last: bool = False,
    assume_finite: bool = False,
) -> Operation:
    """Check a call of `interpolate` as PyTorch would, and describe it."""
    check_array("input", input, (*FLOATS, "uint8"))
    last, finite = flag("channels_last", channels_last), flag("assume_finite", assume_finite)
    check_choice("mode", mode, _MODES)
    method, ranks = _MODES[mode]
    checks.check_rank(input, ranks, f" for mode {mode!r}")
    if align_corners is not None and method not in ("linear", "cubic"):
        raise ValueError(
            f"align_corners must be None for mode {mode!r}, got {shown(align_corners)}"
        )
    aligned = align_corners is not None and flag("align_corners", align_corners)
    if plain(antialias):
        if mode not in ("bilinear", "bicubic"):
            raise ValueError(f"antialias must be False for mode {mode!r}, got {shown(antialias)}")
        method += "-antialiased"
    if (size is None) == (scale_factor is None):
        raise ValueError(
            "size or scale_factor must be given, and not both, "
            f"got size={shown(size)} and scale_factor={shown(scale_factor)}"
        )

    lengths = checks.spatial_lengths(input, input.ndim - 2, last)
    if mode == "area":
        checks.check_adaptive_axes(input, len(lengths), last)
    else:
        checks.check_filled(input, input.ndim - 1)
    smallest = 0 if mode == "area" else 1
    scales = []
    if size is not None:
        if plain(recompute_scale_factor):
            raise ValueError(
                "recompute_scale_factor must be left out when size is given, "
                f"got {shown(recompute_scale_factor)}"
            )
        sizes = [
            checks.checked_size("size", m, smallest)
            for m in checks.per_axis("size", size, len(lengths))
        ]
    else:
        scales = [_scale(s) for s in checks.per_axis("scale_factor", scale_factor, len(lengths))]
        sizes = [_scaled(n, scale) for n, scale in zip(lengths, scales, strict=True)]
        if any(m < smallest for m in sizes):
            raise ValueError(
                f"scale_factor must leave every axis of {lengths} a length >= 1, "
                f"got {shown(scale_factor)}"
            )
    kept = () if plain(recompute_scale_factor) else tuple(scales)
    operation = Operation(
        method, lengths, sizes, kept, aligned, channels_last=last, assume_finite=finite
    )
    return check_limit(input, operation, "scale_factor" if size is None else "size")


def _scaled(length: Any, scale: float) -> Any:
    if not checks.is_jax_symbol(length):
        return math.trunc(length * scale)  # torch.export can save a `trunc`, but no `floor`.
    # Only a product that is never rounded can be written in integers.
    numerator, denominator = scale.as_integer_ratio()
    if denominator > 1024:
        raise ValueError(
            f"scale_factor must be a multiple of 1/1024 for the symbolic length {length}, "
            f"got {scale}; pass size instead"
        )
    return length * numerator // denominator


def _scale(value: Any) -> float:
    if not isinstance(value, (int, float)):
        raise TypeError(f"scale_factor must be a number, got {shown(value)}")
    if not value > 0:
        raise ValueError(f"scale_factor must be > 0, got {value}")
    if value > checks.INT32_MAX:
        raise ValueError(f"scale_factor must give an output smaller than 4 GiB, got {value}")
    return float(value)
