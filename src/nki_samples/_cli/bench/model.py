"""Modelled figures for a case, from the emulator's profiler."""

import os
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from unittest.mock import patch

import nki_samples
from nki_samples._cli.case import Case
from nki_samples._runtime.backend import Target

if TYPE_CHECKING:  # A device never loads the emulator.
    from nki_samples.emulator._profile.report import Report


@dataclass(frozen=True)
class Timing:
    """How long a case takes on a target. Only a modelled one has a report."""

    case: Case
    target: Target
    time_ns: float
    baseline_ns: float | None = None
    torch_ns: float | None = None
    # A host queues calls while the chip runs earlier ones, so a measured time is the slower one's.
    host_ns: float = 0
    chip_ns: float = 0
    report: "Report | None" = None

    @property
    def over_roofline(self) -> float:
        return self.time_ns / self.target.roofline_ns(self.case.bytes)


def model(case: Case, target: Target, with_baseline: bool = True) -> Timing:
    call = partial(case.call, *case.inputs())  # `profile` would copy its own arguments
    with patch.dict(os.environ, target.variables()):
        report = nki_samples.emulator.profile(call, values=False)()
    if not report.launches:
        raise ValueError(f"a call must launch a kernel to be timed, got {case.name}")
    baseline_ns = model(case.baseline, target).time_ns if with_baseline and case.baseline else None
    return Timing(case, target, report.time_ns, baseline_ns, report=report)
