"""Resizing and average pooling through `functional`, on the Vector and Scalar engines."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from nki_samples._cli.case import Case, Shape, backward, function, gradient, random, zeros
from nki_samples._host.spelling import spell_shape
from nki_samples._reference import spatial


def resampling(name: str, x: np.ndarray, **options: Any) -> Case:
    reference = getattr(spatial, name.rstrip("123d"))
    if "pool" in name:
        reference = partial(reference, dims=int(name[-2]))
    return function(name, reference, x, **options)


def transposed(case: Case) -> Case:
    """The gradient of a resizing or a pooling of (N, C, ...), whose planes are small."""

    def reference(grad: np.ndarray, x: np.ndarray) -> np.ndarray:
        assert case.reference
        plane = x.shape[2:]
        matrix = case.reference(np.eye(prod(plane)).reshape(1, -1, *plane)).reshape(prod(plane), -1)
        return (grad.astype(float).reshape(-1, matrix.shape[1]) @ matrix.T).reshape(x.shape)

    return gradient(case, reference)


def to_check() -> list[Case]:
    resize, image = partial(resampling, "interpolate"), (2, 3, 21, 26)
    last: dict[str, Any] = {"mode": "bilinear", "align_corners": True, "channels_last": True}
    return [
        resize(random(image), size=47, mode="nearest"),
        resize(random(image), size=34, mode="bilinear"),
        resize(random(image), size=13, mode="bicubic"),
        resampling("avg_pool2d", random(image, "bfloat16"), kernel_size=3, stride=1),
        resampling("adaptive_avg_pool2d", random(image, "float16"), output_size=4),
        transposed(resize(random(image), size=34, mode="bilinear")),
        # Outputs without taps.
        transposed(resize(random(image), size=8, mode="nearest")),
        # Few planes.
        resize(random((1, 3, 85, 120)), size=(151, 211), mode="bilinear"),
        resize(random((1, 17, 20, 64), "bfloat16"), size=(34, 40), **last),
        # Long windows: summed in parts within a tile, and in two launches.
        resampling("adaptive_avg_pool1d", random((1, 2, 3001)), output_size=2),
        resampling("adaptive_avg_pool1d", random((1, 1, 20_011)), output_size=1),
        transposed(resize(random((1, 2, 2)), size=1500, mode="linear")),
        # Long windows that overlap.
        resampling("avg_pool1d", random((1, 2, 1500)), kernel_size=301, stride=1, padding=150),
        # Signals whose pattern never repeats.
        resize(random((1, 1, 3001)), size=4855, mode="linear"),
        resize(random((1, 1, 18_449), "bfloat16"), size=6666, mode="nearest"),
    ]


def _both_ways(
    label: str, name: str, shape: Shape, limit: float | None, **options: Any
) -> list[Case]:
    """`limit` bounds the forward time over the roofline in float32, and half of it in bfloat16."""
    cases = []
    for dtype, slack in (("float32", 1), ("bfloat16", 2)):
        case = resampling(name, zeros(shape, dtype), **options).but(name=label)
        cases += [case.but(max_over_roofline=limit and limit * slack), backward(case)]
    return cases


def _resizing(
    mode: str, shape: Shape, size: Shape, limit: float | None = None, **options: bool
) -> list[Case]:
    label = f"{mode} {spell_shape(shape)} to {spell_shape(size)}"
    label += " aligned" * ("align_corners" in options) + " antialiased" * ("antialias" in options)
    return _both_ways(label, "interpolate", shape, limit, size=size, mode=mode, **options)


def _pooling(name: str, shape: Shape, window: str, limit: float, **options: int) -> list[Case]:
    return _both_ways(f"{name} {spell_shape(shape)} {window}", name, shape, limit, **options)


def to_time() -> list[Case]:
    sliding = {"kernel_size": 3, "stride": 1, "padding": 1}
    return [
        *_resizing("bilinear", (1, 128, 192, 192), (384, 384), 1.9, align_corners=True),
        *_resizing("bilinear", (1, 150, 128, 128), (512, 512), 1.2),
        *_resizing("bilinear", (1, 32, 296, 392), (518, 686), 2.45, align_corners=True),
        *_resizing("bilinear", (2, 24, 280, 360), (490, 630), 2.1, align_corners=True),
        *_resizing("nearest", (2, 256, 100, 168), (200, 336), 1.1),
        *_pooling("avg_pool2d", (16, 288, 35, 35), "3x3 stride 1", 1.75, **sliding),
        *_pooling("adaptive_avg_pool2d", (32, 2048, 7, 7), "to 1", 1.3, output_size=1),
        # A vision transformer's position grid, and a batch of photographs on their way into it.
        *_resizing("bicubic", (1, 768, 37, 37), (64, 64)),
        *_resizing("bilinear", (32, 3, 480, 640), (224, 224), antialias=True),
        # Segment Anything's masks: few planes, and rows that never repeat a pattern.
        *_resizing("bilinear", (1, 3, 683, 1024), (1200, 1800)),
    ]
