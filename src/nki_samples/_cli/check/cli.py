"""`nki-samples check`: every kernel against its NumPy reference, or through AWS's compiler."""

import argparse
import os
import platform
import sys
from contextlib import suppress
from importlib import metadata
from typing import Any

import ml_dtypes
import numpy as np

import nki_samples
from nki_samples._cli.case import Case
from nki_samples._cli.cases import by_product
from nki_samples._cli.check import compiling
from nki_samples._host.chip import OVERRIDE
from nki_samples._host.spelling import in_columns, spell_options, spell_shape
from nki_samples._operators.base import as_tuple
from nki_samples._reference import TOLERANCES, relative_error
from nki_samples._runtime import compiler
from nki_samples._runtime.backend import backend, chip, core_count, sdk_version


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nki-samples check", description="Run every kernel against its NumPy reference."
    )
    parser.add_argument(
        "only", nargs="?", metavar="NAME", help="one kernel, function or product, as in: gather"
    )
    parser.add_argument(
        "--compile-only",
        action="store_true",
        help=f"run nothing, but compile every kernel for the chip that {OVERRIDE} names; "
        "needs AWS's packages and no device",
    )
    args = parser.parse_args(argv)
    return check(args.only, args.compile_only)


def check(only: str | None = None, compile_only: bool = False) -> int:
    """Print the table, of all cases or of one kernel or product, and return the exit status."""
    try:
        if compile_only:
            compiler.prepare()
        setting, cases = _setting(compile_only), all_cases(only)
    except (ImportError, RuntimeError, ValueError) as refusal:
        print(f"nki-samples: {refusal}", file=sys.stderr)
        return 2
    print(setting, end="\n\n")
    header, *labels = _labels(cases)
    print(header, "result" if compile_only else f"{'error':>7} {'limit':>7}  result", sep="  ")
    passed = 0
    for case, label in zip(cases, labels, strict=True):
        if compile_only:
            verdict = compiling.verdict(case)
        else:
            error, limit, verdict = compare(case)
            label += f"  {error:7.1e} {limit:7.1e}"
        print(label, verdict, sep="  ", flush=True)
        passed += verdict == "ok"
    if compile_only:
        print(f"\n{passed} of {len(cases)} compile for {chip()}. None was run.")
    else:
        print(f"\n{passed} of {len(cases)} match the NumPy references on the {backend()}.")
    return 0 if passed == len(cases) else 1


def all_cases(only: str | None = None) -> list[Case]:
    products = by_product("to_check")
    chosen = []
    for product, cases in products.items():
        chosen += [case for case in cases if only in (None, product, case.name)]
    if not chosen:
        raise ValueError(
            f"name must be a row's kernel or one of {', '.join(products)}, got {only!r}"
        )
    return chosen


def compare(case: Case) -> tuple[float, float, str]:
    """Run a case on NumPy arrays, and judge it."""
    assert case.reference
    expected = case.reference(*case.inputs())
    try:
        actual = case.call(*case.inputs())
    except Exception as refusal:  # one kernel that fails to compile should not hide the others
        return np.nan, np.nan, f"FAILED: {type(refusal).__name__}: {refusal}"
    return judge(case, actual, expected)


def judge(case: Case, actual: Any, expected: Any) -> tuple[float, float, str]:
    """The error, its limit and the verdict, of the worst of a case's results."""
    results, wanted = as_tuple(actual), as_tuple(expected)
    if results[0].dtype != case.dtype:
        return np.nan, np.nan, f"MISMATCH: the result is {results[0].dtype}"
    errors = [_error(*pair) for pair in zip(results, wanted, strict=True)]
    error, limit = max(errors, key=lambda pair: (pair[0] > pair[1], pair[0]))
    return error, limit, "ok" if error <= limit else "MISMATCH"


def _error(actual: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """The relative error and its limit. A picture may be one level of its 255 off."""
    if actual.dtype == np.uint8 and expected.dtype.kind == "f":
        return relative_error(actual, expected.clip(0, 255), 255), 1 / 255
    return relative_error(actual, expected), TOLERANCES.get(actual.dtype.name, 0.0)


def _labels(cases: list[Case]) -> list[str]:
    """The header and the start of each row, in columns."""
    rows = [("kernel", "shape", "dtype", "options")]
    for case in cases:
        shape = spell_shape(case.inputs()[0].shape)
        rows.append((case.name, shape, case.dtype, spell_options(case.options)))
    return in_columns(rows)


def _setting(compile_only: bool) -> str:
    versions = {module.__name__: module.__version__ for module in (nki_samples, np, ml_dtypes)}
    if backend() != "emulator":
        versions["nki"] = str(sdk_version())
    where = f"Back end: {backend()}"
    if compile_only:
        for name in ("neuronx-cc", "torch-neuronx"):
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        where = f"Compiling only. Front end: {os.environ.get('NKI_COMPILER_FRONTEND', 'default')}"
    versions["Python"] = platform.python_version()
    listed = ", ".join(f"{name} {number}" for name, number in versions.items())
    return f"{where}. Chip: {chip()}. Cores: {core_count()}.\n{listed}"
