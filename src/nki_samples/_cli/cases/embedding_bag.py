"""`embedding_bag` and its gradients."""

from typing import Any

import numpy as np

from nki_samples._cli.case import Case, Shape, backward, function, gradient, random, zeros
from nki_samples._host.spelling import spell_shape
from nki_samples._reference import bags


def _bags(weight: np.ndarray, shape: Shape, mode: str, ragged: bool = False) -> Case:
    """`shape` is the bags and their mean length. Sums have a weight for each lane."""
    rng = np.random.default_rng(0)
    arrays = {"weight": weight, "input": rng.integers(len(weight), size=shape, dtype=np.int32)}
    if ragged:
        arrays["input"] = arrays["input"].ravel()
        starts = rng.integers(arrays["input"].size, size=shape[0] - 1)
        arrays["offsets"] = np.sort([0, *starts]).astype(np.int32)
    if mode == "sum":
        arrays["per_sample_weights"] = random(arrays["input"].shape, weight.dtype.name, seed=1)
    return function("embedding_bag", bags.embedding_bag, **arrays, mode=mode)


def to_check() -> list[Case]:
    def of_sums(grad: np.ndarray, weight: np.ndarray, input: np.ndarray, shares: np.ndarray) -> Any:
        return bags.embedding_bag_gradients(grad, input, weight, per_sample_weights=shares)

    return [
        _bags(random((50, 5), "bfloat16"), (20, 7), "mean", ragged=True),
        _bags(random((50, 64), "float16"), (130, 3), "sum"),
        _bags(random((50, 6)), (9, 11), "max", ragged=True),
        gradient(_bags(random((30, 50)), (10, 4), "sum"), of_sums),
    ]


def _timed(table: Shape, shape: Shape, mode: str, ragged: bool = False) -> Case:
    name = f"embedding_bag {mode} {spell_shape(table)}, {spell_shape(shape)}"
    return _bags(zeros(table), shape, mode, ragged).but(name=name + " ragged" * ragged)


def to_time() -> list[Case]:
    """A recommender's features, and the words of texts."""
    sums = _timed((100_000, 64), (2048, 20), "sum")
    maxima = _timed((100_000, 64), (2048, 20), "max")
    return [sums, maxima, _timed((30_000, 128), (512, 80), "mean", ragged=True), backward(sums)]
