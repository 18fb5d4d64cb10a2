"""`embedding_bag` and its gradients in float64, one bag at a time.

Arguments are those of `torch.nn.functional`, and are taken to be valid.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nki_samples._reference import Floats, float64


def embedding_bag(
    input: ArrayLike, weight: ArrayLike, offsets: ArrayLike | None = None, **options: Any
) -> Floats:
    table = float64(weight)
    bags = _bags(input, table, offsets, **options)
    sums = [(shares * np.where(shares == 0, 0, table[rows])).sum(0) for _, rows, shares in bags]
    return np.reshape(sums, (len(sums), table.shape[1]))


def embedding_bag_gradients(
    grad: ArrayLike,
    input: ArrayLike,
    weight: ArrayLike,
    offsets: ArrayLike | None = None,
    scale_grad_by_freq: bool = False,
    **options: Any,
) -> tuple[Floats, Floats]:
    """Those of `weight` and of `per_sample_weights`, from that of the result."""
    table = float64(weight)
    of_table, of_lanes = np.zeros_like(table), np.zeros(np.size(input))
    counts = np.zeros(len(table))
    bags = _bags(input, table, offsets, **options)
    for own, (lanes, rows, shares) in zip(float64(grad), bags, strict=True):
        np.add.at(of_table, rows, shares * own)
        np.add.at(counts, rows, scale_grad_by_freq)
        of_lanes[lanes] = table[rows] @ own
    return of_table / counts.clip(1)[:, None], of_lanes.reshape(np.shape(input))


def _bags(
    input: ArrayLike,
    table: Floats,
    offsets: ArrayLike | None,
    mode: str = "mean",
    per_sample_weights: ArrayLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Iterator[tuple[Any, Any, Floats]]:
    """For each bag: its lanes, their rows, and the share of each element of those in the result."""
    indices = np.ravel(input)
    if offsets is None:
        bounds = np.arange(np.shape(input)[0] + 1) * np.shape(input)[1]
    else:
        bounds = np.asarray(offsets) if include_last_offset else np.append(offsets, len(indices))
    for start, stop in pairwise(bounds):
        lanes = np.arange(start, stop, dtype=int)
        if padding_idx is not None:
            lanes = lanes[indices[lanes] != padding_idx % len(table)]
        rows, shares = indices[lanes], np.ones((len(lanes), 1))
        if per_sample_weights is not None:
            shares = float64(np.ravel(per_sample_weights)[lanes, None])
        elif mode == "mean":
            shares = shares / max(len(lanes), 1)
        elif mode == "max" and len(lanes):  # the first of the greatest, or the first NaN
            shares = 1.0 * (np.arange(len(lanes))[:, None] == table[rows].argmax(axis=0))
        yield lanes, rows, shares
