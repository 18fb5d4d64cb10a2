"""Runs NKI kernels on NumPy, refusing what the compiler or a device is known to refuse."""

from nki_samples.emulator._errors import HazardWarning
from nki_samples.emulator._profile import profile
from nki_samples.emulator._sdk import install

__all__ = ["HazardWarning", "install", "profile"]
