"""The table that `bench` prints, modelled and measured."""

import json
import re
import sys
from math import prod
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from nki_samples._cli.bench import cli, measure
from nki_samples._cli.case import Case, zeros
from nki_samples._cli.cases import named
from nki_samples._runtime.backend import BACKEND

pytestmark = pytest.mark.emulator

TINY = named.doubling(zeros((1, 2, 4, 4)))


@pytest.fixture
def bench(monkeypatch, capsys):
    """Runs the command, and gives its title and each row's cells by column."""
    monkeypatch.setenv(BACKEND, "emulator")  # so that the command's own setting is undone

    def bench(*argv):
        assert cli.main(list(argv)) == 0
        title, table, _ = capsys.readouterr().out.split("\n\n")
        header, *rows = (re.split(r"  +", line) for line in table.splitlines())
        return title, [dict(zip(header, row, strict=True)) for row in rows]

    return bench


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(cli, "backend", lambda: "device")
    monkeypatch.setattr(cli, "all_cases", lambda: {"named": [TINY]})


def test_modelled_table(bench):
    title, rows = bench("512x112x112", "float32")
    assert "Modelled" in title
    assert [row["target"] for row in rows] == ["trn1x1", "trn2x1", "trn2x2", "trn3x2"]
    for row, peak in zip(rows, (272, 368, 736, 1056), strict=True):
        rate = 512 * 112 * 112 * 5 / float(row["time us"]) / 1000
        assert float(row["GB/s"]) == pytest.approx(rate, abs=1)
        assert float(row["/roofline"]) == pytest.approx(peak / rate, abs=0.01)
        assert float(row["speed-up"].removesuffix("x")) > 0.9
        assert float(row["wall us"]) > float(row["time us"])
        assert re.fullmatch(r"dma (9.|100)%", row["limited by, busy"])


@pytest.mark.usefixtures("bench")
def test_json_says_that_it_is_modelled_and_gives_the_means(capsys):
    assert cli.main(["U-Net,", "forward", "default", "float32", "trn3", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["figures"] == "modelled"
    assert {row["target"] for row in document["rows"]} == {"trn3x1", "trn3x2"}
    assert all(row["wall_us"] > row["time_us"] and row["launches"] for row in document["rows"])
    for mean in document["means"]:
        ratios = [r["over_roofline"] for r in document["rows"] if r["target"] == mean["target"]]
        assert mean["geometric_mean"] == pytest.approx(prod(ratios) ** (1 / len(ratios)))
        assert (mean["worst"], mean["calls"]) == (max(ratios), len(ratios))
    assert len(document["means"]) == 2


def test_no_baseline(bench):
    _, (row,) = bench("512x112x112", "bfloat16", "trn1", "--no-baseline")
    assert row["speed-up"] == "-"


def test_words_that_match_nothing_are_refused(bench, capsys):
    with pytest.raises(SystemExit):
        bench("lanczos")
    assert "got lanczos" in capsys.readouterr().err


def test_measured_table(bench, device, monkeypatch):
    """The CPU stands in for the device, so only the table's form is checked."""
    cpu = measure.Device(torch.device("cpu"), lambda: None, lambda: None)
    monkeypatch.setattr(cli, "neuron_device", lambda: cpu)
    monkeypatch.setattr(measure, "CALLS", 1)
    title, (row,) = bench()
    assert "Measured" in title
    assert row["speed-up"].endswith("x") and row["vs torch"].endswith("x")
    assert {"time us", "host us", "chip us"} < row.keys()


def test_a_device_without_torch_neuronx_is_refused(bench, device, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch_neuronx", None)
    with pytest.raises(SystemExit):
        bench()
    assert "needs torch-neuronx" in capsys.readouterr().err


def test_measuring_waits_for_the_device_and_leaves_out_compilation(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, queued=10**9)  # the first wait includes compiling

    def call():
        clock.queued += 500

    def wait():
        clock.now, clock.queued = clock.now + clock.queued, 0

    def unsupported():
        raise RuntimeError("does not compile")

    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter_ns=lambda: clock.now))
    monkeypatch.setattr(measure, "ROUNDS", 1)
    case = Case("fake", "float32", tuple, call, bytes=1, torch_call=unsupported)
    timing = measure.measure(case, None, measure.Device("cpu", lambda: None, wait))
    assert (timing.time_ns, timing.torch_ns) == (500, None)
    assert "does not compile" in capsys.readouterr().err


@pytest.mark.parametrize(("host_ns", "chip_ns"), [(100, 5000), (5000, 100)])
def test_measuring_tells_the_hosts_time_from_the_chips(monkeypatch, host_ns, chip_ns):
    clock = SimpleNamespace(now=0, busy_until=0)

    def call():
        clock.now += host_ns
        clock.busy_until = max(clock.busy_until, clock.now) + chip_ns

    def wait():
        clock.now = max(clock.now, clock.busy_until) + 40

    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter_ns=lambda: clock.now))
    case = Case("fake", "float32", tuple, call, bytes=1)
    timing = measure.measure(case, None, measure.Device("cpu", lambda: None, wait))
    found = timing.time_ns, timing.host_ns, timing.chip_ns
    assert found == pytest.approx((5000, host_ns, chip_ns), rel=0.01)


def test_it_models_where_the_sdk_has_no_device(machine):
    machine.install_nki()
    done = machine.python("-m", "nki_samples", "bench", "--call", "gather", "9x4", "3")
    assert done.returncode == 0 and done.stdout.startswith("Modelled"), done.stderr


def test_the_names_of_released_cases_still_select_them():
    released = Path(__file__).with_name("released_cases.txt").read_text().splitlines()
    assert set(released) <= {case.name for cases in cli.all_cases().values() for case in cases}
