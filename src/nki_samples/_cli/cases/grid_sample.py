"""`grid_sample` and its gradients."""

from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np

from nki_samples._cli.baselines.lanes import corner_gathers
from nki_samples._cli.case import (
    TRN2_BOTH_CORES,
    Case,
    Shape,
    backward,
    function,
    gradient,
    random,
    random_rows,
    zeros,
)
from nki_samples._frameworks import apply
from nki_samples._host.spelling import spell_shape
from nki_samples._kernels.chip import PARTITIONS
from nki_samples._operators.sample.operator import GRID_SAMPLE
from nki_samples._reference import sampling
from nki_samples._runtime.launch import launch


def _forward(shape: Shape, points: Shape, dtype: str, **options: Any) -> Case:
    """About one coordinate in three lies outside the picture."""
    arrays = random(shape, dtype), random((shape[0], *points, len(points)), dtype, seed=1)
    options.setdefault("align_corners", False)
    return function("grid_sample", sampling.grid_sample, *arrays, **options)


def _gradients(shape: Shape, points: Shape, dtype: str, mode: str, padding_mode: str) -> Case:
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": True}
    return gradient(
        _forward(shape, points, dtype, **options),
        lambda grad, x, grid: sampling.grid_sample_gradients(x, grid, grad, **options),
    )


def _tangent(shape: Shape, points: Shape) -> Case:
    """How fast one plane's result changes as each point moves at the velocity that follows it."""

    def call(x: Any, moving: Any) -> Any:
        return apply(GRID_SAMPLE, x, moving, "bilinear", "zeros", False, False)

    def reference(x: np.ndarray, moving: np.ndarray) -> np.ndarray:
        slopes = sampling.grid_sample_gradients(x, moving[..., :2], np.ones((1, 1, *points)))[1]
        return (slopes * moving[..., 2:]).sum(axis=-1)[None]

    arrays = random(shape), random((1, *points, 4), seed=1)
    return Case("grid_sample tangent", "float32", lambda: arrays, call, reference)


def to_check() -> list[Case]:
    """Each layout, with few channels and with many."""
    return [
        _forward((2, 8, 12, 25), (10, 14), "float32"),
        _forward((1, 3, 21, 31), (25, 31), "bfloat16"),
        _forward((1, 64, 9, 7), (5, 6), "bfloat16", padding_mode="border"),
        _forward((1, 3, 20, 30), (2, 5), "float16", mode="bicubic", padding_mode="reflection"),
        _forward((1, 5, 6, 600), (3, 4), "float32", channels_last=True),
        _forward((1, 4, 5, 6, 50), (2, 3, 4), "bfloat16", mode="nearest", channels_last=True),
        _forward((1, 1, 4, 5, 6), (3, 4, 5), "float32"),
        _gradients((1, 16, 9, 7), (5, 6), "bfloat16", "bilinear", "zeros"),
        _gradients((1, 520, 3, 4), (2, 3), "float32", "bilinear", "zeros"),
        _gradients((1, 2, 9, 7), (2, 3), "float32", "bicubic", "border"),
        _gradients((1, 1, 4, 5, 6), (2, 2, 3), "float16", "bilinear", "reflection"),
        _tangent((1, 1, 9, 7), (5, 6)),
    ]


_MODELS = {  # the input, and the points of a picture
    "deformable attention": ((8, 32, 48, 48), (3072, 4)),
    "flow": ((1, 64, 96, 160), (96, 160)),
    "warp": ((1, 3, 256, 448), (256, 448)),
    "keypoints": ((1, 256, 60, 80), (1, 1024)),
    "spatial transformer": ((256, 1, 28, 28), (28, 28)),
    "an encoder's finest level": ((8, 32, 100, 134), (17_821, 4)),
}


def _bilinear(model: str, dtype: str, last: bool = False) -> Case:
    shape, points = _MODELS[model]
    batch, channels, *lengths = shape
    x = zeros((batch, *lengths, channels) if last else shape, dtype)
    grid = np.random.default_rng(0).uniform(-1, 1, (batch, *points, 2)).astype(dtype)
    name = f"grid_sample, {model}: {spell_shape(shape)} at {spell_shape(points)}"
    case = function("grid_sample", None, x, grid, align_corners=False, channels_last=last)
    return case.but(name=name + ", channels last" * last)


def _beside_gathers(model: str, dtype: str, limit: float | None = None, last: bool = False) -> Case:
    """The baseline is four plain gathers for each point, from a table of pixels."""
    (batch, channels, *lengths), points = _MODELS[model]

    def inputs() -> tuple[np.ndarray, ...]:
        pixels = np.zeros((batch * prod(lengths), channels), dtype)
        steps = ceil(4 * batch * prod(points) / PARTITIONS)
        return pixels, random_rows(len(pixels), (PARTITIONS, steps))

    baseline = Case("four gathers", dtype, inputs, partial(launch, corner_gathers))
    return _bilinear(model, dtype, last).but(baseline=baseline, max_over_baseline=limit)


def to_time() -> list[Case]:
    cases = [
        _beside_gathers("deformable attention", "float32", 0.4),
        _beside_gathers("deformable attention", "bfloat16", 0.4),
        _beside_gathers("flow", "float32", 0.6),
        _beside_gathers("flow", "bfloat16", 0.6),
        _beside_gathers("flow", "bfloat16", 0.4, last=True),
        _beside_gathers("warp", "float32"),
        _beside_gathers("keypoints", "float32"),
        backward(_bilinear("deformable attention", "float32")).but(max_over_roofline=87),
        backward(_bilinear("flow", "float32")),
    ]
    for model in ("spatial transformer", "an encoder's finest level"):
        case = _bilinear(model, "float32").but(targets=(TRN2_BOTH_CORES,))
        cases += [case, backward(case)]
    return cases
