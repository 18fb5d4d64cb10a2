"""`atomic_rmw` and `atomic_rmw_indirect_indices`, on each of their paths."""

from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest

from nki_samples import SENTINEL, atomic_rmw, atomic_rmw_indirect_indices
from nki_samples._kernels.scatter import tables, walk
from nki_samples._kernels.scatter.sort import KEY_LIMIT
from nki_samples._kernels.strips import store_strips
from nki_samples._runtime.launch import launch, launch_in_place
from nki_samples.emulator._errors import DeviceError
from nki_samples.emulator._trace import recording
from tests.functional.indexing.support import (
    DTYPES_AND_OPS,
    OPS,
    assert_scattered,
    bits,
    random_update,
)
from tests.support import FLOATS, random_array

# A table that is too long for sums in HBM to pay, at the numbers of lanes used with it.
LONG = 100_000
# The rows, lanes and operator that lead each way.
FLOAT_SUMS = {
    "one tile": (40, 100, "add"),
    "few": (LONG, 600, "add"),
    "sums": (40, 600, "add"),
    "sorted": (300_000, 2048, "add"),
}
PATHS = FLOAT_SUMS | {op: (40, 600, op) for op in OPS[1:]}


def each(paths):
    return pytest.mark.parametrize(("rows", "lanes", "op"), paths.values(), ids=paths)


def update(table, indices, values, op="add", unique=False):
    result = table.copy()
    launch_in_place(atomic_rmw, result, indices, values, op, unique)
    return result


def check(table, indices, values, op="add", unique=False):
    result = update(table, indices, values, op, unique)
    assert_scattered(result, table, indices, values, op)
    return result


def instructions(*arguments):
    with recording(values=True) as launches:
        check(*arguments)
    return [step for core in launches[0].cores for step in core]


def zipf(rows, lanes):
    """A few rows take most lanes. They lie all over the table, among strays and sentinels."""
    rng = np.random.default_rng(lanes)
    named = np.append(rng.integers(-2, rows + 2, lanes), [rows - 1, 0, SENTINEL])[::-1]
    return named[rng.zipf(1.3, lanes) % len(named)].astype(np.int32)


def check_zipf(shape, lanes, dtype="float32", op="add"):
    table, _, values = random_update(shape, lanes, dtype)
    check(table, zipf(shape[0], lanes), values, op)


@pytest.mark.emulator
def test_the_sizes_lead_where_they_claim():
    for path, (rows, lanes, _) in FLOAT_SUMS.items():
        names = {step.name for step in instructions(*random_update((rows, 3), lanes))}
        assert ("dma_compute" in names) == (path == "sums")
        assert ("nc_stream_shuffle" in names) == (path == "sorted")


@pytest.mark.parametrize(("dtype", "op"), DTYPES_AND_OPS)
def test_every_dtype_and_operator(target, dtype, op):
    check_zipf((LONG, 2), 300, dtype, op)


@each(PATHS)
@pytest.mark.parametrize("spread", ["one row", "two rows", "zipf", "sentinels"])
def test_any_spread_of_lanes(target, rows, lanes, op, spread):
    table, _, values = random_update((rows, 2), lanes, "bfloat16")
    indices = {
        "one row": np.full(lanes, rows - 1),
        "two rows": np.arange(lanes) % 2,
        "zipf": zipf(rows, lanes),
        "sentinels": np.full(lanes, SENTINEL),
    }
    check(table, indices[spread].astype(np.int32), values, op)


@pytest.mark.parametrize("op", OPS[:3])
@pytest.mark.parametrize("lanes", [1, 17, 128, 129, 257, 769, 1536, 1537])
def test_lanes_at_the_edges_of_tiles_strips_and_batches(target, lanes, op):
    check_zipf((LONG, 4), lanes, op=op)


@pytest.mark.parametrize(
    ("dtype", "op"), [("int32", "add"), ("bfloat16", "add"), ("float32", "max")]
)
def test_rows_that_span_several_sets_of_strips(target, monkeypatch, dtype, op):
    monkeypatch.setattr(walk, "MOST_STEPS", 3)
    table, _, values = random_update((LONG, 6), 1700, dtype)
    check(table, zipf(LONG, 1700), -abs(values), op)


@pytest.mark.emulator
@pytest.mark.parametrize("newest", [True, False], ids=["NKI 0.7", "older"])
def test_sorted_rows_are_read_in_batches_where_that_compiles(target, monkeypatch, newest):
    monkeypatch.setattr("nki_samples._kernels.rows.HAS_NKI_0_7", newest)
    steps = instructions(*random_update((LONG, 2), 4300), "min")
    most = max(len(step.indices) for step in steps if step.indices is not None)
    assert (most > 128) == (newest and target.chip != "trn1")


@pytest.mark.parametrize("beyond", [0, 1])
def test_rows_at_the_edge_of_a_packed_key(target, beyond):
    check_zipf(((KEY_LIMIT >> 12) + beyond, 1), 2100, "float16", "max")


@pytest.mark.parametrize("shape", [(1, 1), (5001, 1), (333, 3), (40, 512), (40, 513)], ids=str)
def test_sums_of_odd_shapes(target, shape):
    check_zipf(shape, 513, "float16")


@each(PATHS)
def test_rows_that_share_words(target, rows, lanes, op):
    """Two cores must not write parts of one word, of which the emulator warns."""
    table, _, values = random_update((rows,), lanes, "float16")
    check(table, np.arange(lanes, dtype=np.int32) % rows, values, op)


@pytest.mark.parametrize(
    ("shape", "lanes", "dtype", "op"),
    [
        ((1,), 1, "float32", "add"),
        ((7, 2, 3), 17, "float16", "min"),
        ((2500, 64), 2100, "float32", "add"),  # the benchmark's graph: several batches and blocks
        ((900, 768), 300, "float32", "add"),  # the benchmark's embedding table
        ((6, 2100), 140, "int32", "add"),  # several ranges of columns
        ((6, 1100), 9, "float32", "max"),
        ((6, 1100), 1100, "bfloat16", "add"),
        ((4, 2301), 5, "float32", "add"),
        ((4, 4301), 140, "bfloat16", "set"),
    ],
)
def test_shapes(target, shape, lanes, dtype, op):
    check(*random_update(shape, lanes, dtype), op)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [2, 10_000_000], ids=["sums", "sorted"])
def test_half_a_million_equal_values(target, rows):
    lanes = 500_000
    row = np.float32([0.1, 1 / 3, 0.7, 1.1, 0.013, 1.0000305, 1.9999, 1e-3])
    table = update(
        np.zeros((rows, 8), np.float32), np.ones(lanes, np.int32), np.tile(row, (lanes, 1))
    )
    np.testing.assert_allclose(table[1], lanes * row.astype(float), rtol=2e-5)


@pytest.mark.emulator
@each(PATHS)
def test_sentinels_never_reach_the_dma(target, rows, lanes, op):
    """Skip mode would hide a sentinel, so this looks at the rows that each DMA is given."""
    table, indices, values = random_update((rows, 4), lanes)
    indices[:4] = SENTINEL, -(2**31), rows, -2
    addressed = [i for i in instructions(table, indices, values, op) if i.indices is not None]
    assert addressed
    for instruction in addressed:
        (view, *_) = (t for t in instruction.writes + instruction.reads if t.rows)
        lowest = 0 if instruction.name == "dma_compute" else -1
        assert lowest <= instruction.indices.min() and instruction.indices.max() < view.rows
        assert len(instruction.indices) % 16 == 0


@pytest.mark.emulator
@each(FLOAT_SUMS)
def test_the_mask_in_the_named_file_is_what_stops_a_sentinel(monkeypatch, rows, lanes, op):
    monkeypatch.setenv("NKI_COMPILER_FRONTEND", "tracer")
    monkeypatch.setattr("nki_samples._kernels.atomic_rmw.mask_inactive", lambda *_: None)
    table, indices, values = random_update((rows, 4), lanes)
    with recording(values=True) as launches, suppress(DeviceError):
        update(table, indices, values)
    steps = [step for core in launches[0].cores for step in core if step.indices is not None]
    assert max(step.indices.max() for step in steps if step.writes[0].rows) > rows + 200


@pytest.mark.emulator
@each(PATHS)
def test_the_named_file_writes_the_lanes(rows, lanes, op):
    steps = instructions(*random_update((rows, 4), lanes), op)
    scatters = [step for step in steps if step.indices is not None and step.writes[0].rows]
    own = [step for step in scatters if step.file.endswith("atomic_rmw.py")]
    assert sum(len(step.indices) for step in own) >= lanes


@each(PATHS)
def test_inactive_lanes_touch_nothing(rows, lanes, op):
    table = np.ones((rows, 2), np.float32)
    table[1] = -0.0, np.inf
    bits(table)[2, 0] = 0x7F800001  # any arithmetic would change this NaN
    indices, values = np.full(lanes, SENTINEL, np.int32), np.full((lanes, 2), np.nan, np.float32)
    indices[[3, 5, 6]], values[3] = (0, -1, rows), 1.5
    assert np.isfinite(check(table, indices, values, op)[0]).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["add", "max", "min"])
@pytest.mark.parametrize(("rows", "lanes"), [(4, 4), (600, 600)])
def test_every_pair_of_special_values(reading, dtype, op, rows, lanes):
    """Two lanes and the table meet in one row; the lanes around them must not notice."""
    limits = ml_dtypes.finfo(dtype)
    specials = np.array([np.inf, -np.inf, np.inf, -np.inf, np.nan, 1, 0, limits.max], dtype)
    bits(specials)[2:4] += 1  # the NaNs nearest to infinity
    specials[-1] = -specials[-1] if op == "add" else specials[-1]
    triples = np.stack(np.meshgrid(specials, specials[:-1], specials[:-1])).reshape(3, -1)
    table, values = (np.ones((count, triples.shape[1]), dtype) for count in (rows, lanes))
    values[0], values[2], table[1] = triples
    indices = np.append([1, 0, 1, 0], np.arange(4, lanes)).astype(np.int32)
    assert (check(table, indices, values, op)[0] == (3 if op == "add" else 1)).all()


@pytest.mark.parametrize("op", ["max", "min"])
def test_nan_wins(reading, op):
    table, _, values = random_update((40, 30), 600)
    values.flat[::211] = table.flat[::97] = np.nan
    assert np.isnan(check(table, zipf(40, 600), values, op)).any()


@each(FLOAT_SUMS | {"max": PATHS["max"]})
def test_non_finite_values_stay_in_their_row_and_column(target, rows, lanes, op):
    table, _, values = random_update((rows, 6), lanes)
    indices = np.arange(lanes, dtype=np.int32) % 5
    indices[:5] = 0, 1, 2, 2, SENTINEL
    values[:5, 1] = np.nan, np.inf, np.inf, -np.inf, np.nan
    assert (~np.isfinite(check(table, indices, values, op))).sum() == 3


@pytest.mark.parametrize(("rows", "lanes"), [(100, 100), (600, 600), (LONG, 600), (LONG, 1600)])
def test_a_lone_float32_lane_adds_exactly(rows, lanes):
    table, _, values = random_update((rows, 8), lanes)
    values *= np.logspace(-20, 20, 8, dtype=np.float32)
    result = update(table, np.arange(lanes, dtype=np.int32), values)
    np.testing.assert_array_equal(result[:lanes], table[:lanes] + values)


@each(FLOAT_SUMS)
def test_a_16_bit_row_is_rounded_once(target, rows, lanes, op):
    """Small integers add exactly in float32, so any earlier rounding shows."""
    rng = np.random.default_rng(0)
    table, values = (rng.integers(0, 256, (n, 9)).astype("bfloat16") for n in (rows, lanes))
    indices, expected = rng.zipf(1.5, lanes).astype(np.int32) % rows, table.astype(np.float32)
    np.add.at(expected, indices, values)
    np.testing.assert_array_equal(update(table, indices, values), expected.astype("bfloat16"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "start", "values", "expected"),
    [("bfloat16", 256, [2**-14] * 4, 260), ("float16", 0, [5, -5], 0)],
)
def test_more_lanes_than_fit_one_tile_of_keys_round_once(dtype, start, values, expected):
    column = np.repeat(values, 16384).astype(dtype)[:, None]
    table, indices = np.full((8, 520), start, dtype), np.full(len(column), 3, np.int32)
    result = update(table, indices, np.tile(column, 520))
    assert (result[3] == expected).all() and (np.delete(result, 3, axis=0) == start).all()


@pytest.mark.parametrize("op", OPS[1:])
def test_subnormals_survive_selection(reading, op):
    table, indices, values = random_update((4, 130), 300)
    check(table * np.float32(1e-41), indices, values * np.float32(1e-41), op)


@pytest.mark.parametrize(("op", "lanes"), [("add", 7), ("set", 7), ("add", 140), ("add", 1600)])
def test_rows_beyond_float32_are_told_apart(op, lanes):
    rows, indices = 2**24 + 3, np.full(lanes, -1, np.int32)
    indices[:7] = 2**24, 2**24 + 1, 2**24 + 2, 2**24 + 1, rows, rows + 1, 1
    result = np.zeros(rows, np.float16)
    launch_in_place(atomic_rmw, result, indices, np.arange(1, lanes + 1, dtype=np.float16), op)
    assert result[2**24 :].tolist() == [1, 6 if op == "add" else 4, 3]
    assert np.count_nonzero(bits(result)) == 4


@pytest.mark.parametrize("op", ["add", "max"])
def test_uint32_indices_in_a_column(target, op):
    table, _, values = random_update((5, 3), 6)
    indices = np.array([[4], [2**32 - 1], [2**31], [4], [2**31 + 1], [0]], np.uint32)
    check(table, indices, values, op)


@pytest.mark.parametrize(
    ("shape", "dtype", "op"),
    [
        ((LONG, 3), "float32", "add"),
        ((1300, 3), "bfloat16", "add"),  # through sums in HBM
        ((1300, 3), "int32", "add"),
        ((1300, 3), "float16", "max"),
        ((1300, 3), "float32", "set"),
    ],
)
def test_unique_indices(target, shape, dtype, op):
    table, _, values = random_update(shape, 1200, dtype)
    indices = np.random.default_rng(0).permutation(shape[0])[:1200].astype(np.int32)
    indices[::9] = SENTINEL
    check(table, indices, values, op, unique=True)


@pytest.mark.emulator
def test_the_emulator_catches_a_broken_promise():
    table, _, values = random_update((5, 3), 2)
    with pytest.raises(DeviceError, match="must not name a row twice"):
        update(table, np.array([1, 1], np.int32), values, unique=True)


@each(FLOAT_SUMS)
def test_the_same_call_gives_the_same_bits(rows, lanes, op):
    table, _, values = random_update((rows, 4), lanes)
    first, second = (update(table, zipf(rows, lanes), values, op) for _ in range(2))
    np.testing.assert_array_equal(bits(first), bits(second))


@pytest.mark.parametrize(
    ("shape", "lanes", "dtype", "op"),
    [
        ((1,), 3, "int32", "add"),
        ((1031, 2, 3), 50, "bfloat16", "set"),  # a prime number of rows
        ((3, 4100), 4, "float32", "add"),
        ((40, 3), 600, "float32", "add"),
    ],
)
def test_into_a_new_tensor(target, shape, lanes, dtype, op):
    table, indices, values = random_update(shape, lanes, dtype)
    result = launch(atomic_rmw_indirect_indices, table, indices, values, op)
    assert_scattered(result, table, indices, values, op)
    np.testing.assert_array_equal(bits(table), bits(random_array(shape, dtype)))


@pytest.mark.emulator
def test_a_plain_copy_would_be_overtaken(monkeypatch):
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "1")
    monkeypatch.setenv("NKI_COMPILER_FRONTEND", "tracer")
    monkeypatch.setattr(tables, "store_in_order", store_strips)
    with pytest.raises(DeviceError, match="overtake"):
        launch(atomic_rmw_indirect_indices, *random_update((300, 3), 20))
