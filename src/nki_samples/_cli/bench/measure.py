"""Measured figures for a case, on a device, through PyTorch."""

import statistics
import sys
import time
from functools import partial

from nki_samples._cli.bench.model import Timing
from nki_samples._cli.case import Call, Case
from nki_samples._host.arrays import to_tensor
from nki_samples._runtime.backend import Target
from nki_samples._runtime.torch_device import Device

ROUNDS = 5
CALLS = 20
_HOST_BOUND = 0.8  # From this share of a call's time on, the chip may be waiting for the host.


def measure(case: Case, target: Target, device: Device, with_baseline: bool = True) -> Timing:
    def on_device(case: Case) -> Call:
        return partial(case.call, *(to_tensor(array).to(device.name) for array in case.inputs()))

    def time_rival(label: str, rival: Case | None) -> float | None:
        try:
            return _time_ns(on_device(rival), device) if rival and with_baseline else None
        except RuntimeError as error:  # torch-neuronx does not compile every operator
            print(f"{case.name}: {label} failed: {error}", file=sys.stderr)
            return None

    ours = on_device(case)
    time_ns = _time_ns(ours, device)
    host_ns, waited_ns = _lone_call_ns(ours, device)
    chip_ns = time_ns if host_ns < _HOST_BOUND * time_ns else min(waited_ns, time_ns)
    baseline_ns = time_rival("the baseline", case.baseline)
    torch_ns = time_rival("torch", case.but(call=case.torch_call) if case.torch_call else None)
    return Timing(case, target, time_ns, baseline_ns, torch_ns, host_ns, chip_ns)


def _time_ns(call: Call, device: Device) -> float:
    """The median time of a call among many in flight. The first round compiles, and is dropped."""
    rounds = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter_ns()
        for _ in range(CALLS):
            result = call()  # XLA computes only what is still referenced
            device.submit()
            del result
        device.wait()
        rounds.append((time.perf_counter_ns() - start) / CALLS)
    return statistics.median(rounds[1:])


def _lone_call_ns(call: Call, device: Device) -> tuple[float, float]:
    """How long the host takes to queue a call for an idle chip, and how long it then waits."""
    queueing, waiting = [], []
    for _ in range(CALLS):
        start = time.perf_counter_ns()
        result = call()
        device.submit()
        queued = time.perf_counter_ns()
        device.wait()
        done = time.perf_counter_ns()
        device.wait()  # what a wait costs by itself
        waiting.append(max(0, (done - queued) - (time.perf_counter_ns() - done)))
        queueing.append(queued - start)
        del result
    return statistics.median(queueing), statistics.median(waiting)
