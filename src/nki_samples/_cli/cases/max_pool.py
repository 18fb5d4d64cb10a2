"""Max pooling: forward, with indices, and backward."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from nki_samples._cli.case import Case, Shape, backward, function, gradient, random, zeros
from nki_samples._host.spelling import spell_shape
from nki_samples._reference import max_pool as reference

_RESNET: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}
_SPPF: dict[str, Any] = {"kernel_size": 5, "stride": 1, "padding": 2}


def _forward(name: str, shape: Shape, dtype: str, **options: Any) -> Case:
    """On many ties, and some NaNs and infinities, unless the call assumes that there are none."""
    x = random(shape)
    if "assume_finite" not in options:
        x = x.round()
        x.flat[::23], x.flat[5::31], x.flat[:9] = np.nan, np.inf, -np.inf
    return function(name, getattr(reference, name[:-2]), x.astype(dtype), **options)


def _gradient(name: str, shape: Shape, dtype: str, **options: Any) -> Case:
    def expected(grad: np.ndarray, x: np.ndarray) -> np.ndarray:
        _, indices = getattr(reference, name[:-2])(x, return_indices=True, **options)
        return reference.max_pool_gradient(grad, indices, shape[2:])

    return gradient(_forward(name, shape, dtype, return_indices=True, **options), expected)


def _large_plane() -> Case:
    """A few windows, whose indices float32 would round."""
    x = np.resize(random((1001,), "bfloat16"), (1, 1, 2**24 + 2**18))
    options: dict[str, Any] = {"kernel_size": 3, "stride": 2**17 + 1, "return_indices": True}
    return function("max_pool1d", reference.max_pool, x, **options)


def to_check() -> list[Case]:
    last, indices = {"channels_last": True}, {"return_indices": True}
    far = {"kernel_size": 2, "stride": 1, "dilation": 4096}
    return [
        _forward("max_pool2d", (2, 65, 12, 13), "bfloat16", **_RESNET),
        _forward("max_pool2d", (2, 9, 8, 5), "float32", kernel_size=2),
        _forward("max_pool2d", (2, 19, 21, 64), "float16", **_SPPF, **last),
        _forward("max_pool3d", (1, 3, 4, 5, 6), "float32", kernel_size=3, stride=1, padding=1),
        _forward("max_pool2d", (2, 65, 12, 13), "float32", assume_finite=True, **_RESNET),
        _forward("max_pool2d", (2, 9, 8, 6), "bfloat16", assume_finite=True, kernel_size=2),
        _forward("max_pool2d", (2, 129, 7, 6), "float32", **_RESNET, **indices),
        _forward("max_pool2d", (8, 32, 6, 131), "bfloat16", **_RESNET, **indices, **last),
        _forward("adaptive_max_pool1d", (1, 3, 700), "bfloat16", output_size=3, **indices),
        _forward("max_pool1d", (1, 4200, 16), "float32", **far, **last),
        _forward("max_pool1d", (1, 4200, 16), "float32", **far, **indices, **last),
        _large_plane(),
        _gradient("max_pool2d", (4, 256, 7, 6), "bfloat16", **_RESNET),
        _gradient("max_pool2d", (1, 9, 8, 3), "float32", **_SPPF),
        _gradient("max_pool3d", (1, 3, 5, 6, 7), "float32", kernel_size=2),
        _gradient("adaptive_max_pool2d", (1, 3, 100, 2), "float32", output_size=(3, 40)),
    ]


_MODELS: dict[str, tuple[Shape, dict[str, Any]]] = {
    "ResNet": ((8, 64, 112, 112), _RESNET),
    "VGG": ((8, 64, 224, 224), {"kernel_size": 2}),
    "YOLO SPPF": ((4, 512, 20, 20), _SPPF),
}
# Over the roofline, on one core of trn1 or trn2.
_WAYS = "", ", assume_finite", ", with indices", ", backward"
_LIMITS = {
    ("ResNet", "float32"): (2.4, 1.55, 4.8, 3.6),
    ("ResNet", "bfloat16"): (3.5, 1.6, 6.9, 6.2),
    ("VGG", "float32"): (1.3, 1.1, 2.4, 2.1),
    ("VGG", "bfloat16"): (1.9, 1.1, 3.7, 3.5),
    ("YOLO SPPF", "float32"): (8, 4.4, 10, 12.5),
    ("YOLO SPPF", "bfloat16"): (12, 5.4, 12.5, 18.5),
}


def _each_way(model: str, dtype: str, channels_last: bool = False) -> Iterator[Case]:
    shape, options = _MODELS[model]
    limits: tuple[float | None, ...] = _LIMITS[model, dtype]
    if channels_last:
        shape, limits = (shape[0], *shape[2:], shape[1]), (None,) * len(_WAYS)
        options = options | {"channels_last": True}
    name = f"max_pool2d, {model}: {spell_shape(shape)}" + ", channels last" * channels_last
    call = partial(function, "max_pool2d", None, zeros(shape, dtype), **options)
    cases = call(), call(assume_finite=True), call(return_indices=True), backward(call())
    for case, way, limit in zip(cases, _WAYS, limits, strict=True):
        yield case.but(name=name + way, max_over_roofline=limit)


def to_time() -> list[Case]:
    return [
        *(case for model, dtype in _LIMITS for case in _each_way(model, dtype)),
        *(case for model in _MODELS for case in _each_way(model, "bfloat16", channels_last=True)),
    ]
