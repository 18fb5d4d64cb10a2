"""The modelled times of steps. Kernels that are bound to AWS's nki need another process for it."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Iterable
from functools import partial

import numpy as np

from nki_samples._drop_in.estimate.notes import Step
from nki_samples._runtime.backend import BACKEND, backend, target


def times_ns(steps: Iterable[Step]) -> dict[str, float]:
    """The time of each distinct step, by its `repr`."""
    distinct = {repr(step): step for step in steps}
    if backend() != "emulator":
        environment = os.environ | target().variables() | {BACKEND: "emulator"}
        command, given = [sys.executable, "-m", __name__], pickle.dumps([*distinct.values()])
        return json.loads(subprocess.check_output(command, input=given, env=environment))
    from nki_samples.emulator import profile

    times = {}
    for number, (key, (operator, named)) in enumerate(distinct.items(), 1):
        _show(f"Modelling call {number} of {len(distinct)}")
        # Zeros take no memory until they are touched, and without values nothing touches them.
        zeros = {name: np.zeros(*named[name]) for name in operator.arrays}
        call = partial(operator.run, *(named | zeros).values())
        times[key] = profile(call, values=False)().time_ns
    _show("")
    return times


def _show(progress: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{progress:<40}\r", end="", file=sys.stderr, flush=True)


if __name__ == "__main__":
    print(json.dumps(times_ns(pickle.load(sys.stdin.buffer))))
