"""Arguments, results, recording and `install()`."""

import importlib
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_samples.emulator import install
from nki_samples.emulator._errors import NkiValidationError
from nki_samples.emulator._trace import recording
from tests.emulator.kit import blank, hbm, nisa, nki, nl, run, stored, tile

pytestmark = pytest.mark.usefixtures("trn2")
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@nki.jit
def scale(x, factor=2):
    """Scales in place, then checks its argument."""
    half = x.shape[1] // nl.num_programs(0)
    mine = x[:, nl.ds(half * nl.program_id(0), half)]
    values = nl.ndarray(mine.shape, x.dtype)
    nisa.dma_copy(values, mine)
    nisa.tensor_scalar(values, values, nl.multiply, factor)
    nisa.dma_copy(mine, values)
    assert factor != 0, f"factor must not be 0, got {factor}"
    return x


@nki.jit
def scaled_twice(x):
    out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
    nisa.dma_copy(out, x)
    return scale(scale(out)), x


@pytest.mark.parametrize("layout", ["contiguous", "transposed", "stepped", "big-endian"])
@pytest.mark.parametrize("cores", [1, 2])
def test_writes_reach_the_callers_array(layout, cores):
    x = {
        "contiguous": X.copy(),
        "transposed": np.asfortranarray(X),
        "stepped": X.repeat(2, 1)[:, ::2],
        "big-endian": X.astype(">f4"),
    }[layout]
    assert scale[cores](x, factor=np.int64(3)) is x
    assert_array_equal(x, 3 * X)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_tensors(dtype):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, dtype=getattr(torch, dtype)).T
    result, same = scaled_twice(x)
    assert same is x and result.dtype == x.dtype and torch.equal(result, 4 * x)
    scale(x)
    assert torch.equal(2 * x, result)
    with pytest.raises(ValueError, match="must be writable.* got a broadcast array"):
        scale(x[:1].expand(4, 4))


def test_a_read_only_argument_can_be_read_but_not_updated():
    x = X.copy()
    x.flags.writeable = False
    assert_array_equal(scaled_twice(x)[0], 4 * X)
    with pytest.raises(ValueError, match="argument x must be writable.* got a read-only array"):
        scale(x)


def test_a_refused_launch_writes_nothing():
    x = X.copy()
    with pytest.raises(AssertionError, match="^factor must not be 0, got 0"):
        scale(x, 0)
    with pytest.raises(NkiValidationError, match="129"):
        run(lambda x: scale(x) and tile(128 + nl.program_id(0), 1) and x, x, cores=2)
    assert_array_equal(x, X)


def test_a_kernel_sees_a_foreign_dtype_but_cannot_use_it():
    seen = []
    with pytest.raises(NkiValidationError, match="dma_copy: dtype must be .* got 'float64'"):
        run(lambda x: seen.append(x.dtype) or nisa.dma_copy(blank(4, 6), x), X.astype(float))
    assert seen == ["float64"]


def test_a_refused_argument_points_at_the_launch():
    with pytest.raises(NkiValidationError, match=r"test_launch.py:\d+: launch: x must not be"):
        scale(X.astype("float8_e4m3fn"))


def test_a_tuple_is_a_constant_and_nothing_is_no_result():
    assert run(lambda shape: stored(tile(*shape)), (2, 3)).shape == (2, 3)

    def returns_nothing(x):
        scale(x)

    with pytest.raises(NkiValidationError, match="must return tensors in shared_hbm, got None"):
        nki.simulate(returns_nothing)(X.copy())


def test_the_grid_and_the_chip(chip):
    seen = []

    def body():
        seen.append((nl.program_id(0), nl.num_programs(0), nisa.get_nc_version().name))

    if chip == "trn1":
        with pytest.raises(NkiValidationError, match=r"kernel\[2\] needs trn2"):
            run(body, cores=2)
        run(body)
        assert seen == [(0, 1, "gen2")]
    else:
        run(body, cores=2)
        version = {"trn2": "gen3", "trn3": "gen4"}[chip]
        assert seen == [(0, 2, version), (1, 2, version)]
    with pytest.raises(NkiValidationError, match="inside a kernel"):
        nl.program_id(0)


def test_threads_do_not_disturb_each_other():
    def work(factor):
        if factor % 3 == 0:
            with recording() as launches:
                scale(X.copy(), factor)
            return len(launches) == 1
        return (scale[1 + factor % 2](X.copy(), factor) == factor * X).all()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(work, range(1, 100)))
    finally:
        sys.setswitchinterval(interval)


def test_recording_touches_no_data():
    def body(x):
        nisa.dma_copy(blank(128, 4096, dtype=x.dtype), x[:128])
        return hbm(2, 3, dtype=x.dtype)

    huge = np.broadcast_to(np.float16(1), (2**18, 4096))
    tracemalloc.start()
    with recording() as launches:
        result = run(body, huge, cores=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**19
    assert (result.shape, result.dtype) == ((2, 3), np.float16)
    (first,), (second,) = launches[0].cores
    assert (first.name, first.engine, first.file) == ("dma_copy", "dma", __file__)
    assert first.reads[0].allocation is second.reads[0].allocation


def test_a_tiles_data_is_freed_after_its_last_use():
    def body():
        for _ in range(32):
            tile(128, 2048)

    tracemalloc.start()
    run(body)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 2**20


def test_install(installed, monkeypatch):
    install()
    package = importlib.import_module("nki")
    assert (package.jit, package.simulate) == (nki.jit, nki.simulate)
    assert importlib.import_module("nki.isa") is package.isa is nisa
    assert importlib.import_module("nki.language") is nl
    assert importlib.import_module("nki.typing").tensor is nl.NkiTensor
    assert importlib.import_module("nki.isa.constants").oob_mode is nisa.oob_mode
    assert importlib.import_module("nki.dtype").bfloat16 == package.dtype.bfloat16 == nl.bfloat16
    with pytest.raises(NotImplementedError, match="nki.collectives.all_reduce"):
        importlib.import_module("nki.collectives").all_reduce()
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="does not shadow"):
        patch.setitem(sys.modules, "nki", ModuleType("nki"))
        install()
