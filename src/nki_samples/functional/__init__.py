"""The kernels as functions of NumPy, torch or JAX arrays, in any layout, with gradients."""

from nki_samples.functional._along import scatter_reduce, take_along_dim
from nki_samples.functional._embedding import embedding, embedding_bag
from nki_samples.functional._indexing import gather, index_add, index_select, scatter, scatter_
from nki_samples.functional._max_pool import (
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from nki_samples.functional._pool import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
)
from nki_samples.functional._resize import interpolate
from nki_samples.functional._sample import grid_sample

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "embedding",
    "embedding_bag",
    "gather",
    "grid_sample",
    "index_add",
    "index_select",
    "interpolate",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "scatter",
    "scatter_",
    "scatter_reduce",
    "take_along_dim",
]
