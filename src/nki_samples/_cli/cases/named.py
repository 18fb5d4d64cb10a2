"""The three spatial kernels that can be launched by name."""

from functools import partial

import numpy as np

from nki_samples._cli.baselines import spatial as baselines
from nki_samples._cli.case import Case, kernel, random, zeros
from nki_samples._cli.cases.resampling import resampling
from nki_samples._host.spelling import spell_shape
from nki_samples._runtime.launch import launch

# Over the roofline, in float32 and in 16 bits, with 128 planes or more and with fewer.
_CEILINGS = {
    ("bilinear", True): (1.15, 2.15),
    ("bilinear", False): (1.38, 2.2),
    ("trilinear", True): (1.25, 2.45),
    ("trilinear", False): (1.38, 2.72),
}


def doubling(x: np.ndarray) -> Case:
    mode = "bilinear" if x.ndim == 4 else "trilinear"
    many_planes = x.shape[0] * x.shape[1] >= 128
    like = resampling("interpolate", x, scale_factor=2, mode=mode)
    return kernel(f"interpolate_{mode}_2x_fwd", like).but(
        baseline=like.but(call=partial(launch, baselines.interpolate_2x)),
        max_over_roofline=_CEILINGS[mode, many_planes][x.itemsize == 2],
    )


def pooling(x: np.ndarray, size: int) -> Case:
    like = resampling("avg_pool2d", x, kernel_size=size)
    return kernel("tensor_avgpool_kernel", like, pool_size=size).but(
        baseline=like.but(call=lambda x: launch(baselines.average_pool, x, size)),
        max_over_roofline=1.2,
    )


def to_check() -> list[Case]:
    # Planes that share the partitions with rows or with faces, and pools that are summed in pieces.
    cases = [doubling(random((1, 32, 21, 130))), doubling(random((1, 4, 17, 16, 17)))]
    cases.append(pooling(random((2, 130, 270), "bfloat16"), 130))
    for dtype in ("float32", "bfloat16", "float16"):
        cases += [
            doubling(random((2, 65, 23, 18), dtype)),
            doubling(random((1, 3, 9, 10, 11), dtype)),
            pooling(random((130, 25, 31), dtype), 3),
        ]
    return cases


_DOUBLED = [
    *((2, 64, 128, 128), (1, 256, 96, 96), (1, 3, 1024, 1024), (1, 19, 256, 512)),
    *((1, 32, 56, 56, 36), (1, 16, 112, 112, 72), (2, 128, 32, 32, 32)),
]
_POOLED = [((512, 112, 112), 2), ((3, 2160, 3840), 2), ((1024, 96, 96), 3)]


def to_time() -> list[Case]:
    """Shapes that real models use."""
    cases = []
    for dtype, small_limit in (("float32", 1.43), ("bfloat16", 2.57)):
        for shape in _DOUBLED:
            name = f"{'bi' if len(shape) == 4 else 'tri'}linear 2x {spell_shape(shape)}"
            cases.append(doubling(zeros(shape, dtype)).but(name=name))
        # Two planes too many for the partitions, and so small that the first and last DMAs show.
        small = doubling(zeros((1, 130, 64, 64), dtype))
        cases.append(small.but(name="bilinear 2x 1x130x64x64", max_over_roofline=small_limit))
        for shape, size in _POOLED:
            name = f"avgpool {spell_shape(shape)} by {size}"
            cases.append(pooling(zeros(shape, dtype), size).but(name=name))
    return cases
