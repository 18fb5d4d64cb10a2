"""The targets that one suite runs on, and the markers that need AWS's SDK or a device."""

import logging
import os

import pytest
from hypothesis import HealthCheck, settings

from nki_samples._cli.case import TARGETS
from nki_samples._runtime import backend as _backend
from nki_samples.emulator._numbers import READING, READINGS
from tests.machine import Machine

pytest.register_assert_rewrite("tests.support")

# A compilation that AWS's nki kept from before an edit must not pass for the current kernel.
os.environ.setdefault("NKI_ENABLE_TRACE_CACHE", "0")
# Our kernels must suit the parser of NKI 0.3 to 0.6. With AWS's SDK, its own default is tested.
if _backend.backend() == "emulator":
    os.environ.setdefault("NKI_COMPILER_FRONTEND", "custom")
# The tests run in one process a core, where torch's own threads would only get in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# `target` only sets the environment, so examples can share it.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=TARGETS, ids=str)
def target(request, monkeypatch):
    """Point `launch` and `functional` at each chip and core count in turn."""
    if _backend.backend() == "device":
        actual = _backend.target()
        if request.param != actual:
            pytest.skip(f"this device is {actual.chip} with {actual.cores} core(s) a launch")
    for variable, value in request.param.variables().items():
        monkeypatch.setenv(variable, value)
    return request.param


@pytest.fixture(params=READINGS)
def reading(request, monkeypatch):
    """Have the emulator drop NaN and flush subnormals, as is reported, and then keep both."""
    if _backend.backend() != "emulator" and request.param != READINGS[0]:
        pytest.skip("only the emulator has a second reading")
    monkeypatch.setenv(READING, request.param)
    return request.param


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def taken_over(caplog):
    """Call it for the names of the ATen operators that `use_kernels` has run so far."""
    caplog.set_level(logging.DEBUG, "nki_samples")
    return lambda: [line.split(".")[1] for line in caplog.messages if line.startswith("aten.")]


NEEDS = {
    "hardware": ("device", "needs a Trainium device and AWS's Neuron SDK"),
    "simulator": ("simulator", "needs AWS's nki package, with NKI_SAMPLES_BACKEND=simulator"),
    "emulator": ("emulator", "looks inside the emulator, so needs NKI_SAMPLES_BACKEND=emulator"),
}


def pytest_runtest_setup(item):
    for marker, (backend, reason) in NEEDS.items():
        if item.get_closest_marker(marker) and _backend.backend() != backend:
            pytest.skip(reason)


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::nki_samples.emulator.HazardWarning")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as failed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome = "failed"
    return report
