"""What is settled only as a launch runs: offsets, device loops, and tiles with an address."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nki_samples import emulator
from nki_samples.emulator._errors import DeviceError, NkiValidationError
from tests.emulator.kit import blank, column, loaded, nisa, nl, psum, run, stored, tile

pytestmark = pytest.mark.usefixtures("trn2")
X = np.arange(32, dtype=np.float32).reshape(8, 4)


def in_register(tensor):
    register = nisa.register_alloc()
    nisa.register_load(register, tensor)
    return register


def two_rows(x, index, mode=nisa.oob_mode.error, hold=loaded):
    dst = tile(2, 4, value=-1)
    nisa.dma_copy(dst, x.ap([[4, 2], [1, 4]], scalar_offset=hold(index)), oob_mode=mode)
    return stored(dst)


@pytest.mark.parametrize("hold", [loaded, in_register])
def test_a_scalar_offset_steps_by_rows(hold):
    assert_array_equal(run(two_rows, X, column(6), nisa.oob_mode.error, hold), X[6:])


@pytest.mark.parametrize("index", [7, -1])
def test_an_offset_out_of_bounds_stops_the_device_unless_skipped(index):
    with pytest.raises(DeviceError, match=f"OOB.* got {index}"):
        run(two_rows, X, column(index))
    assert (run(two_rows, X, column(index), nisa.oob_mode.skip) == -1).all()


def test_an_offset_must_be_written():
    with pytest.raises(DeviceError, match="holds unwritten memory"):
        run(lambda x: two_rows(x, 0, hold=lambda _: nisa.register_alloc()), X)


def test_an_engine_takes_an_offset_from_trn2_on(monkeypatch):
    def body(x, index):
        return stored(nl.copy(loaded(x).reshape((8, 2, 2)).select(1, loaded(index))))

    assert_array_equal(run(body, X, column(1)), X[:, 2:])
    with pytest.raises(DeviceError, match="OOB"):
        run(body, X, column(2))
    monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "trn1")
    with pytest.raises(NkiValidationError, match="no scalar_offset on trn1"):
        run(body, X, column(1))


def test_an_offset_also_moves_an_operand_that_is_taken_apart():
    def second_half(halves):
        return halves.select(1, tile(1, 1, dtype=nl.int32, value=1))

    def search(x):
        found = blank(1, 5, dtype=nl.int32)
        nisa.nonzero_with_count(found, second_half(loaded(x)))
        return stored(found)

    def gather(x):
        halves, indices = tile(128, 2, 8), tile(128, 2, dtype=nl.int32, value=1)
        nisa.dma_copy(second_half(halves), x.ap([[4, 256], [1, 4]], vector_offset=indices))
        return stored(halves)

    assert run(search, np.int32([[[1, 0, 0, 0], [0, 0, 1, 1]]])).tolist() == [[2, 3, -1, -1, 2]]
    assert (run(gather, X) == [np.zeros(8), np.tile(X[1], 2)]).all()


def by_range(count, body):
    for row in nl.dynamic_range(count):
        body(row)


def counted_down(register, body):
    left = blank(1, 1, dtype=nl.int32)
    nisa.register_store(left, register)
    nisa.register_load(register, nl.subtract(left, 1))
    body(register)
    return register


def by_while(count, body):
    while count:
        counted_down(count, body)


LOOPS = {
    "dynamic_range": by_range,
    "fori_loop": lambda count, body: nl.fori_loop(0, count, body),
    "while": by_while,
    "while_loop": lambda count, body: nl.while_loop(count, lambda left: counted_down(left, body)),
}


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_is_traced_once_and_runs_as_often_as_a_register_says(loop, count):
    traced = []

    def body(x, count):
        total = tile(4, 1)

        def add_row(row):
            traced.append(row)
            nisa.tensor_tensor(total, total, nl.load(x[row]), nl.add)

        LOOPS[loop](in_register(count), add_row)
        return stored(total)

    assert_array_equal(run(body, X, column(count))[:, 0], X[:count].sum(0))
    assert len(traced) == 1


def test_loops_nest_and_psum_in_a_body_starts_afresh():
    def body():
        total, ones = tile(), tile(value=1)
        for _ in nl.dynamic_range(1, 6, 2):
            sums = psum()
            for _ in nl.dynamic_range(2):
                nisa.nc_matmul(sums, ones, ones)
            nisa.tensor_tensor(total, total, sums, nl.add)
        return stored(total)

    assert (run(body) == 3 * 2 * 4).all()


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("takes no arithmetic", lambda: by_range(2, lambda row: 4 * row)),
        ("Python integer", lambda: range(nisa.register_alloc(2))),
        ("can decide only a `while`", lambda: tile() if nisa.register_alloc(2) else None),
        ("step must be an integer", lambda: nl.fori_loop(0, 4, print, nisa.register_alloc(2))),
    ],
)
def test_a_register_is_no_python_number(message, body):
    with pytest.raises(NkiValidationError, match=message):
        run(body)


def test_profile_repeats_a_loop_whose_bounds_are_constants():
    def launch(x, count):
        run(lambda x: by_range(count(), lambda row: nl.load(x[row])) or x, x)

    assert emulator.profile(launch)(X, lambda: 5).hbm_bytes == 5 * X[0].nbytes
    with pytest.raises(NotImplementedError, match="a loop that a register bounds"):
        emulator.profile(launch)(X, lambda: nisa.register_alloc(5))


def placed(shape, address, dtype=nl.float32, buffer=nl.sbuf):
    return nl.ndarray(shape, dtype, buffer, address=address)


def test_tiles_share_the_bytes_where_their_addresses_overlap():
    def body(x):
        whole, corner = placed((8, 4), (32, 64)), placed((2, 4), (32, 72), nl.float16)
        nisa.dma_copy(whole, x)
        nisa.memset(corner, 0)
        nisa.memset(placed((8, 4), (32, 80)), 9)
        return stored(whole), stored(placed((1, 2), (39, 76)))

    expected = X.copy()
    expected[:2, 2:] = 0
    whole, straddling = run(body, X)
    assert_array_equal(whole, expected)
    assert straddling.tolist() == [[31, 9]]
    with pytest.raises(DeviceError, match="unwritten memory .* 4 of the 16"):
        run(lambda: nisa.memset(placed((4, 4), (0, 0)), 0) or stored(placed((4, 4), (0, 4))))


def test_a_new_tile_in_a_used_bank_starts_its_own_sum():
    def body():
        for _ in range(2):
            sums = placed((4, 4), (0, 2048), buffer=nl.psum)
            nisa.nc_matmul(sums, tile(value=1), tile(value=1))
        return stored(sums)

    assert (run(body) == 4).all()


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("within the 128 partitions", lambda: placed((64, 4), (96, 0))),
        ("of 16384 bytes of psum", lambda: placed((4, 4), (0, 16380), buffer=nl.psum)),
        ("start partition", lambda: nisa.memset(placed((4, 4), (5, 0)), 0)),
        (
            "one psum bank",
            lambda: nisa.nc_matmul(placed((4, 4), (0, 2040), buffer=nl.psum), tile(), tile()),
        ),
    ],
)
def test_an_address_keeps_to_the_rules_of_its_buffer(message, body):
    with pytest.raises(NkiValidationError, match=message):
        run(body)
