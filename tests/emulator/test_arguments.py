"""The kinds of array that a kernel takes, and launches that are stopped or sent elsewhere."""

import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nki_samples
from nki_samples import emulator
from nki_samples.emulator import _values
from nki_samples.emulator._errors import DeviceError, NkiValidationError
from tests.emulator.kit import blank, column, loaded, nisa, nki, nl, rows_of, run, stored

pytestmark = pytest.mark.usefixtures("trn2")
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@nki.jit
def double_rows(x, factor=2):
    """Updates `x` a row at a time, and returns it with its former self."""
    assert factor != 0, f"factor must not be 0, got {factor}"
    before = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    for row in range(nl.program_id(0), x.shape[0], nl.num_programs(0)):
        values = nl.ndarray((1, x.shape[1]), x.dtype)
        nisa.dma_copy(values, x[row])
        nisa.dma_copy(before[row], values)
        nisa.tensor_scalar(values, values, nl.multiply, factor)
        nisa.dma_copy(x[row], values)
    return x, before


def test_launches_from_several_threads_take_turns():
    x = np.ones((4, 50_000), np.float32)  # long enough for NumPy to let other threads run
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(double_rows, [x] * 16))
    assert (x == 2**16).all()


def undecorated(x):
    return double_rows(x)


@pytest.mark.parametrize("transform", ["eager", "jit", "vmap"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays(transform, dtype):
    jax = pytest.importorskip("jax")
    x = jax.numpy.asarray(X.reshape(2, 2, 6) if transform == "vmap" else X, dtype)
    wrap = getattr(jax, transform, lambda function: function)
    updated, before = wrap(lambda x: double_rows[2](x=x, factor=3))(x)
    assert isinstance(updated, jax.Array) and updated.dtype == before.dtype == x.dtype
    assert_array_equal(np.float32([x, before, updated]).reshape(3, 4, 6), [X, X, 3 * X])
    with pytest.raises(AssertionError, match="^factor must not be 0"):
        wrap(lambda x: double_rows(x, 0))(x)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float8_e4m3", "float8_e5m2", "float8_e4m3fn"])
def test_bytes_are_moved_unchanged(dtype, monkeypatch):
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn3")
    raw = np.arange(256, dtype=np.uint8).reshape(4, 64) & (1 if dtype == "bool" else 255)
    result = run(lambda x: stored(loaded(x, nl.psum)), raw.view(dtype))
    assert result.dtype.name == dtype
    assert_array_equal(result.view(np.uint8), raw)


def test_float8_e4m3fn_needs_trn3():
    with pytest.raises(NkiValidationError, match="pass its bits as uint8"):
        run(lambda x: x, X.astype(ml_dtypes.float8_e4m3fn))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("uint8", [0, 0, 2, 2, 17, 19, 255]),
        ("int8", [-128, 0, 2, 2, 17, 19, 127]),
        ("float8_e4m3", [-np.inf, 0.5, 1.5, 2.5, 16, 20, np.inf]),
        ("float8_e5m2", [-320, 0.5, 1.5, 2.5, 16, 20, np.inf]),
    ],
)
def test_casts_round_to_even_and_integers_saturate(dtype, expected):
    def body(x):
        narrow = blank(1, 7, dtype=dtype)
        nisa.tensor_copy(narrow, loaded(x))
        return stored(narrow)

    result = run(body, np.float32([[-300, 0.5, 1.5, 2.5, 17, 19, 1e6]]))
    assert_array_equal(result[0].astype(np.float32), expected)


def test_a_mask_is_never_lost():
    assert_array_equal(double_rows(np.ma.array(X.copy()))[0], 2 * X)
    with pytest.raises(TypeError, match="x must have no masked elements"):
        double_rows(np.ma.masked_equal(X, 3))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_unusual_torch_tensors():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X)
    negated = torch.complex(x, x).conj().imag
    assert torch.equal(run(lambda x: stored(loaded(x)), negated), -x)
    with pytest.raises(ValueError, match="x must be writable.* got a negated view"):
        double_rows(negated)
    with pytest.raises(TypeError, match="x must be a dense tensor, got a nested one"):
        double_rows(torch.nested.nested_tensor([x[0], x[1, :3]]))
    with pytest.raises(TypeError, match="x must be a dense tensor, got a torch.sparse_coo one"):
        double_rows(x.to_sparse())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("transfers", [3, 12])
def test_ctrl_c_leaves_the_arguments_as_they_were(order, transfers, monkeypatch):
    countdown = iter(range(transfers - 1))

    def interrupting(*arguments, mark=_values.mark_written):
        if next(countdown, None) is None:
            raise KeyboardInterrupt
        mark(*arguments)

    monkeypatch.setattr(_values, "mark_written", interrupting)
    x = X.copy(order)
    with pytest.raises(KeyboardInterrupt):
        double_rows(x)
    assert_array_equal(x, X)


def test_so_does_an_error_on_the_way():
    def body(x, indices):
        for lane in range(3):
            nisa.dma_copy(rows_of(x, indices[lane : lane + 1]), loaded(x[lane : lane + 1]))
        return x

    x = X.copy()
    with pytest.raises(DeviceError, match="out of bounds"):
        run(body, x, column(3, 3, 4))
    assert_array_equal(x, X)


def test_kernels_can_be_pickled():
    assert pickle.loads(pickle.dumps(double_rows)) is double_rows
    for kernel in (double_rows[2], nki.simulate(undecorated)):
        copy = pickle.loads(pickle.dumps(kernel))
        assert repr(emulator.profile(copy)(X)) == repr(emulator.profile(kernel)(X))


@pytest.mark.emulator
def test_a_kernel_runs_in_a_worker_process():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = pool.submit(nki_samples.gather[2], X, np.int32([3, 0])).result()
    assert_array_equal(result, X[[3, 0]])
