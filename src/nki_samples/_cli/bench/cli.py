"""`python -m nki_samples bench`."""

import argparse
import os
from collections.abc import Callable
from functools import partial

from nki_samples._cli.bench import output
from nki_samples._cli.bench.measure import measure
from nki_samples._cli.bench.model import Timing, model
from nki_samples._cli.bench.own_call import own_cases
from nki_samples._cli.case import ALL_TARGETS, Case
from nki_samples._cli.cases import by_product
from nki_samples._runtime.backend import BACKEND, Target, backend, target
from nki_samples._runtime.torch_device import neuron_device

_EXAMPLES = """\
examples:
  nki-samples bench models                 the calls of 28 real models, and their means
  nki-samples bench models backward bfloat16 assume_finite trn3x2
  nki-samples bench avgpool trn2x1 --json
  nki-samples bench --call interpolate 1x3x224x224 size=512,384 mode=bicubic
  nki-samples bench trn2x2 --call scatter 30522x768 4096 4096x768 op=max dtype=float16"""


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    try:
        _bench(args)
    except (ImportError, IndexError, MemoryError, RuntimeError, TypeError, ValueError) as error:
        parser.error(str(error))
    return 0


def _bench(args: argparse.Namespace) -> None:
    if backend() == "device":
        figures, time, device = "measured", _measurer(), target()
    else:
        os.environ[BACKEND] = "emulator"  # AWS's simulator has no clock
        figures, time, device = "modelled", model, None
    rows = _rows({"": own_cases(*args.call)} if args.call else all_cases(), args.words, device)
    timings = (time(case, on, with_baseline=not args.no_baseline) for case, on in rows)
    if args.json:
        output.print_json(timings, figures)
    else:
        output.print_table(timings, figures, [case.name for case, _ in rows])


def all_cases() -> dict[str, list[Case]]:
    return by_product("to_time")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nki-samples bench",
        description="Print the benchmark table: measured on a device, otherwise modelled.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "words",
        nargs="*",
        metavar="WORD",
        help="keep the rows whose product, case, dtype or target holds every word",
    )
    parser.add_argument(
        "--call",
        nargs="+",
        metavar=("OPERATOR SHAPE", "NAME=VALUE"),
        help="time one call of nki_samples.functional and its gradient: give a shape for each "
        "array, then other arguments and perhaps dtype=; put any WORD before this",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of the table")
    parser.add_argument("--no-baseline", action="store_true", help="time our kernels alone")
    return parser


def _measurer() -> Callable[..., Timing]:
    try:
        return partial(measure, device=neuron_device())
    except ImportError as error:
        raise ImportError(
            f"measuring needs torch-neuronx ({error}); install nki-samples[neuron-native] or "
            f"nki-samples[neuron], or set {BACKEND}=emulator for modelled figures"
        ) from error


def _rows(
    products: dict[str, list[Case]], words: list[str], device: Target | None
) -> list[tuple[Case, Target]]:
    names_a_chip = any(word.startswith("trn") for word in words)
    rows = []
    for product, cases in products.items():
        for case in cases:
            modelled = ALL_TARGETS if names_a_chip else case.targets
            for on in [device] if device else modelled:
                if all(word in f"{product} {case.name} {case.dtype} {on}" for word in words):
                    rows.append((case, on))
    if not rows:
        raise ValueError(f"words must all occur in one row, got {' '.join(words)}")
    return rows
