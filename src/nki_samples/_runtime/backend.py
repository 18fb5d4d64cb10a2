"""Where kernels run: the back end, the chip and the number of cores."""

import importlib
import os
import re
import sys
from functools import cache
from importlib import metadata
from typing import NamedTuple

from nki_samples._host.chip import DMA_PEAK_BYTES_PER_NS, OVERRIDE, has_device
from nki_samples._host.chip import chip_name as chip

BACKEND = "NKI_SAMPLES_BACKEND"
CORE_COUNT = "NEURON_LOGICAL_NC_CONFIG"

_PLACEHOLDER = (0, 0, 1)  # PyPI's `nki`, which raises on import
_OLDEST = (0, 3, 0)
_EMULATED = (0, 7, 0)
_REMEDY = (
    "Install AWS's with `pip install --upgrade 'nki>=0.3' --extra-index-url "
    f"https://pip.repos.neuron.amazonaws.com`, or set {BACKEND}=emulator."
)

_fixed: str | None = None


class Target(NamedTuple):
    """A chip, and its physical cores in one launch, which must match the runtime's setting."""

    chip: str
    cores: int

    def __str__(self) -> str:
        return f"{self.chip}x{self.cores}"

    def variables(self) -> dict[str, str]:
        """The environment that names it, to this package and to AWS's."""
        return {OVERRIDE: self.chip, CORE_COUNT: str(self.cores)}

    def roofline_ns(self, byte_count: int) -> float:
        """The time to move that much at the peak DMA rate of all its cores."""
        return byte_count / (DMA_PEAK_BYTES_PER_NS[self.chip] * self.cores)


def backend() -> str:
    """Where kernels run: `"device"`, `"simulator"` or `"emulator"`.

    `NKI_SAMPLES_BACKEND` chooses; unset, it is the first of the three that is present. The answer
    is fixed once a kernel is loaded.
    """
    return _fixed or _choose()


def fix_backend() -> str:
    """Keep the current back end for good: kernels are about to be bound to it."""
    global _fixed
    _fixed = backend()
    return _fixed


def target() -> Target:
    """The chip and the core count, as they are set now."""
    return _target(chip(), os.environ.get(CORE_COUNT))


@cache
def _target(name: str, setting: str | None) -> Target:
    allowed = ("1",) if name == "trn1" else ("1", "2")
    if setting and setting not in allowed:
        raise ValueError(f"{CORE_COUNT} must be {' or '.join(allowed)} on {name}, got {setting!r}")
    return Target(name, int(setting or allowed[-1]))


def core_count() -> int:
    return target().cores


@cache
def nki_release() -> tuple[int, ...]:
    """The release of NKI that the kernels are bound to, such as (0, 7, 0)."""
    return _EMULATED if fix_backend() == "emulator" else _release(metadata.version("nki"))


@cache
def needs_brackets() -> bool:
    """Whether a launch names its cores, as `kernel[2](...)`. NKI 0.7 reads the environment."""
    return fix_backend() == "emulator" or nki_release() < (0, 7, 0)


def sdk_version() -> str | None:
    """The version of AWS's `nki`, from its metadata alone; None when it is not installed."""
    try:
        version = metadata.version("nki")
    except metadata.PackageNotFoundError:
        return None
    return version if _release(version) > _PLACEHOLDER else None


def _release(version: str) -> tuple[int, ...]:
    """`0.7.0b1+g18aa` as (0, 7, 0)."""
    numbers = re.split(r"[^\d.]", version)[0].strip(".").split(".")
    return (*map(int, numbers), 0, 0)[:3]


def _choose() -> str:
    wanted = os.environ.get(BACKEND, "")
    if wanted not in ("", "device", "simulator", "emulator"):
        raise ValueError(f"{BACKEND} must be device, simulator or emulator, got {wanted!r}")
    if wanted == "emulator":
        return wanted
    if _emulator_poses_as_nki():
        if wanted:
            raise RuntimeError(
                f"{BACKEND}={wanted} needs AWS's nki, which emulator.install() has replaced. "
                f"Drop that call, or set {BACKEND}=emulator."
            )
        return "emulator"
    version = sdk_version()
    if version is None:
        if wanted:
            raise ImportError(
                f"{BACKEND}={wanted} needs the Neuron SDK's nki package, which is not installed "
                f"(PyPI's is a placeholder). {_REMEDY}"
            )
        return "emulator"
    _import_sdk(version)
    if wanted == "device" and not has_device():
        raise RuntimeError(
            f"{BACKEND}=device needs a Neuron device, and there is no /dev/neuron*. Use a "
            f"Trainium instance with the Neuron driver, or set {BACKEND}=simulator."
        )
    # NKI_SIMULATOR=1 makes AWS's nki simulate every launch, device or not.
    on_device = has_device() and os.environ.get("NKI_SIMULATOR") != "1"
    return wanted or ("device" if on_device else "simulator")


def _emulator_poses_as_nki() -> bool:
    jit = getattr(sys.modules.get("nki"), "jit", None)
    return getattr(jit, "__module__", "").startswith("nki_samples.")


def _import_sdk(version: str) -> None:
    if _release(version) < _OLDEST:
        raise ImportError(f"nki must be version 0.3 or newer, got {version}. {_REMEDY}")
    try:
        for name in ("nki", "nki.isa", "nki.language"):
            importlib.import_module(name)
    except Exception as error:
        raise ImportError(
            f"nki {version} is installed but fails to import ({error!r}). {_REMEDY}"
        ) from error
