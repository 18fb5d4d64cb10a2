"""`NKI_COMPILER_FRONTEND` decides what becomes of Python that only the tracer takes."""

import warnings

import numpy as np
import pytest

from nki_samples.emulator._errors import NkiValidationError
from nki_samples.emulator._subset import FRONTEND
from tests.emulator.kit import nisa, nki, nl

X = np.ones((2, 2), np.float32)


def launch_twice(monkeypatch, frontend):
    """The warnings of two launches of a kernel that has a closure and a list as its argument."""
    monkeypatch.setenv(FRONTEND, frontend)
    buffer = nl.shared_hbm

    @nki.jit
    def copy_all(arrays):
        copies = [nl.ndarray(x.shape, x.dtype, buffer) for x in arrays]
        for copy, x in zip(copies, arrays, strict=True):
            nisa.dma_copy(copy, x)
        return copies

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for kernel in (copy_all, copy_all[1]):
            assert [copy[0, 0] for copy in kernel([X, 2 * X])] == [1, 2]
    return caught


def test_by_default_one_warning_names_every_construct(monkeypatch):
    (warning,) = launch_twice(monkeypatch, "")
    assert warning.filename == __file__
    for construct in ("list comprehension", "closure", "tuple as the target", "got a list"):
        assert construct in str(warning.message)


def test_the_tracer_says_nothing(monkeypatch):
    assert not launch_twice(monkeypatch, "tracer")


def test_the_parser_refuses(monkeypatch):
    with pytest.raises(NkiValidationError, match="list comprehension"):
        launch_twice(monkeypatch, "custom")


def test_an_unknown_front_end(monkeypatch):
    with pytest.raises(ValueError, match="must be custom or tracer, got 'parser'"):
        launch_twice(monkeypatch, "parser")


def leading(sizes, count):
    return sizes[:count]


@nki.jit
def cut(x, start, stop):
    sizes = [1, 99][start:] + list(leading(x.shape, stop))
    return x[: sizes[1]]  # a tensor's slice is clipped


@pytest.mark.parametrize(("start", "stop"), [(0, 3), (-3, 2)])
def test_a_list_or_tuple_sliced_past_its_end(monkeypatch, start, stop):
    monkeypatch.setenv(FRONTEND, "tracer")
    cut(X, start, stop)
    monkeypatch.setenv(FRONTEND, "custom")
    cut(X, 0, 2)
    with pytest.raises(NkiValidationError, match=r"test_frontend.py:\d+: .* a slice past the end"):
        cut(X, start, stop)
    assert leading((1, 2), 3) == (1, 2)


def test_the_warning_of_such_a_slice_points_at_the_launch(monkeypatch):
    monkeypatch.setenv(FRONTEND, "")
    with pytest.warns(UserWarning, match="a slice past the end") as caught:
        cut(X, 0, 3)
    assert caught[0].filename == __file__
