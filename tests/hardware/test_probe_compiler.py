"""Probes of the compiler: its Python, its views and its memory."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_samples._kernels.versions import is_trn2
from nki_samples._operators.costs import SBUF_BYTES
from nki_samples._runtime.nki import Tensor, nisa, nki, nl
from tests.hardware.probing import load, tile
from tests.support import random_array

pytestmark = pytest.mark.frameworks("numpy")


@dataclass
class Term(nl.NKIObject):
    value: float
    weight: float = 0.5

    def weighed(self) -> float:
        return self.value * self.weight


@nki.jit
def python_subset(x: Tensor, pairs: tuple, absent: int) -> Tensor:
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    terms: list[Term] = []
    for pair in pairs:
        value, more = pair
        term = Term(value)
        term.value = term.value + more[0]
        terms.append(term)
    assert isinstance(absent, int) and not isinstance(x, int)
    total = 0.0
    for term in terms[1:]:
        total = total + term.weighed()
    data = load(x)
    nisa.tensor_scalar(dst=data, data=data, op0=nl.add, operand0=total)
    nisa.dma_copy(dst=result, src=data)
    return result


def test_python_subset(probe):
    pairs = ((7, (0,)), *[(1, (0.5,))] * 999)
    assert_array_equal(probe("python_subset", np.zeros((2, 2), np.float32), pairs, 0), 749.25)


@dataclass
class Piece(nl.NKIObject):
    view: Tensor
    columns: slice
    factors: list[float]


@dataclass
class Job(nl.NKIObject):
    piece: Piece
    form: str


@nki.jit
def nested_arguments(x: Tensor, plan: tuple) -> Tensor:
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    jobs = []
    for entry in plan[0][0][0][0]:
        form, span, factors, _ = entry
        columns = slice(span[0], span[1])
        jobs.append(Job(Piece(x[:, columns], columns, list(factors)), form))
    for job in jobs:
        data, op = load(job.piece.view), nl.add if job.form == "add" else nl.multiply
        nisa.tensor_scalar(dst=data, data=data, op0=op, operand0=job.piece.factors[1])
        nisa.dma_copy(dst=result[:, job.piece.columns], src=data)
    return result


def test_nested_arguments(probe):
    """Seven tuples deep, as the plans are."""
    entries = ("add", (0, 1), (9.0, 1.5), ()), ("multiply", (1, 3), (9.0, 5.0, 9.0), ())
    result = probe("nested_arguments", np.ones((1, 3), np.float32), ((((entries,),),),))
    assert_array_equal(result, [[2.5, 5, 5]])


@nki.jit
def usable_sbuf(x):
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    shape = (x.shape[0], SBUF_BYTES["trn2" if is_trn2() else "trn1"] // 8)
    first, second = tile(shape, nl.float32), tile(shape, nl.float32)
    nisa.memset(dst=first, value=1.0)
    nisa.memset(dst=second, value=2.0)
    nisa.tensor_tensor(dst=first, data1=first, data2=second, op=nl.add)
    nisa.dma_copy(dst=result, src=first[:, shape[1] - x.shape[1] : shape[1]])
    return result


def test_usable_sbuf(probe):
    assert_array_equal(probe("usable_sbuf", np.zeros((16, 4), np.float32)), 3)


@nki.jit
def zero_strides(x, weights):
    result = nl.ndarray(x.shape, dtype=x.dtype, buffer=nl.shared_hbm)
    data, table = load(x), tile((6, 4), nl.float32)
    nisa.dma_copy(dst=table, src=weights.ap(pattern=[[0, 6], [1, 4]]))
    twice, held = tile((6, 8), nl.float32), nl.ndarray((6, 8), dtype=nl.float32, buffer=nl.psum)
    nisa.tensor_copy(
        dst=twice.reshape((6, 2, 4)),
        src=table.ap(pattern=[[4, 6], [0, 2], [1, 4]]),
        engine=nisa.engine.vector,
    )
    nisa.activation(
        dst=held.reshape((6, 2, 4)),
        op=nl.copy,
        data=twice.ap(pattern=[[8, 6], [0, 2], [1, 4]], offset=4),
    )
    rows = data.ap(pattern=[[20, 6], [4, 5], [2, 2], [1, 2]])
    repeated = held.ap(pattern=[[8, 6], [0, 5], [2, 2], [1, 2]], offset=4)
    nisa.tensor_tensor(dst=rows, data1=rows, data2=repeated, op=nl.multiply)
    nisa.dma_copy(dst=result, src=data)
    return result


def test_zero_strides(probe):
    x, weights = random_array((6, 20)), random_array((1, 4), seed=1)
    assert_array_equal(probe("zero_strides", x, weights), x * np.tile(weights, 5))
