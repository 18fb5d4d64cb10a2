"""Sampling at arbitrary points, with the parameters of `torch.nn.functional`."""

import sys
import warnings
from typing import Any

from nki_samples._frameworks import apply
from nki_samples._host.arrays import dtype_name, is_tensor
from nki_samples._operators.cache import cached_call
from nki_samples._operators.sample.operator import GRID_SAMPLE
from nki_samples._operators.sample.sampling import MODES, PADDING_MODES, Sampling
from nki_samples._operators.shapes import check_size
from nki_samples.functional._arguments import Array, check_array, check_choice, flag
from nki_samples.functional._spatial_checks import check_rank


def grid_sample(
    input: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    channels_last: bool = False,
) -> Array:
    """Sample (N, C, H, W) at a grid of (N, h, w, 2), or (N, C, D, H, W) at one of (N, d, h, w, 3).

    A point is (x, y) or (x, y, z), where x runs from -1 to 1 along W. Those ends are the centres
    of the outermost pixels with `align_corners`, and otherwise their edges. None means False, and
    warns as PyTorch does. `mode` is `"bilinear"`, `"nearest"` or, for an image, `"bicubic"`.
    `padding_mode` says what lies outside: `"zeros"`, the `"border"` or a `"reflection"`.

    `grid` has the input's dtype or is float32: a bfloat16 grid cannot name each of 640 pixels.
    The result is (N, C, h, w) or (N, C, d, h, w). With `channels_last`, the input and the result
    are (N, ..., C), which is faster.
    """
    aligned = False if align_corners is None else align_corners
    fields = sampling(input, grid, mode, padding_mode, aligned, channels_last)
    if align_corners is None and not _dynamo_is_tracing():  # A warning would break its graph.
        warnings.warn(
            "grid_sample takes align_corners=None as False, as PyTorch has since 1.3.0; "
            "pass align_corners=True for its earlier behaviour, or False to silence this",
            stacklevel=2,
        )
    return apply(GRID_SAMPLE, input, grid, *fields)


@cached_call(arrays=2)
def sampling(
    input: Any,
    grid: Any,
    mode: Any,
    padding_mode: Any,
    align_corners: Any,
    channels_last: Any = False,
) -> Sampling:
    """Check a call of `grid_sample` as PyTorch would, and describe it."""
    check_array("input", input)
    check_array("grid", grid)
    check_rank(input, (4, 5))
    check_choice("mode", mode, MODES)
    check_choice("padding_mode", padding_mode, PADDING_MODES)
    if mode == "bicubic" and input.ndim == 5:
        raise ValueError("mode must be bilinear or nearest for an input of 5 axes, got 'bicubic'")
    flags = flag("align_corners", align_corners), flag("channels_last", channels_last)
    described = Sampling(mode, padding_mode, *flags)

    shape = tuple(input.shape)
    if any(length == 0 for length in described.split(shape)[2]):
        raise ValueError(f"input must have no empty spatial axis, got shape {shape}")
    _check_grid(grid, input)
    check_size("input", shape, input.dtype.itemsize, "; split the batch")
    check_size("grid", grid.shape, grid.dtype.itemsize, "; split the batch or the grid")
    output = described.with_lengths(shape, grid.shape[1:-1])
    check_size("output", output, input.dtype.itemsize, "; split the batch or the grid")
    return described


def _check_grid(grid: Any, input: Any) -> None:
    if is_tensor(grid) != is_tensor(input):
        raise TypeError(
            "grid must be a torch tensor if input is one, and only then, "
            f"got {type(grid).__name__} beside {type(input).__name__}"
        )
    if is_tensor(grid) and grid.device != input.device:
        raise ValueError(f"grid must be on {input.device}, as input is, got {grid.device}")
    if dtype_name(grid) not in (dtype := dtype_name(input), "float32"):
        wider = "" if dtype == "float32" else " or float32,"
        raise TypeError(f"grid must be {dtype}, as input is,{wider} got {dtype_name(grid)}")
    dims = input.ndim - 2
    if grid.ndim != input.ndim or grid.shape[0] != input.shape[0] or grid.shape[-1] != dims:
        raise ValueError(
            f"grid must have shape ({input.shape[0]}, {'h, w' if dims == 2 else 'd, h, w'}, "
            f"{dims}) for an input of shape {tuple(input.shape)}, got {tuple(grid.shape)}"
        )


def _dynamo_is_tracing() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()
