"""The cases of `nki-samples check`, which launch every kernel, from each framework."""

import pytest

from nki_samples._cli.check.cli import all_cases, judge
from nki_samples._host.spelling import spell_options
from tests.hardware.callers import call_case

CASES = all_cases()


@pytest.mark.slow  # The default run has `check` itself, on three chips.
@pytest.mark.frameworks("numpy", "torch")
@pytest.mark.parametrize(
    "position",
    range(len(CASES)),
    ids=[f"{case.name}-{case.dtype}-{spell_options(case.options)}" for case in CASES],
)
def test_case(run, position):
    case = CASES[position]
    expected = case.reference(*case.inputs())
    error, limit, verdict = judge(case, run(call_case, position), expected)
    assert verdict == "ok", f"{error} against a limit of {limit}"
