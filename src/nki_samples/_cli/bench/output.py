"""The benchmark's figures, as a table or as JSON."""

import json
from collections import defaultdict
from collections.abc import Iterable
from statistics import geometric_mean
from typing import Any, NamedTuple

from nki_samples import __version__
from nki_samples._cli.bench.model import Timing

Record = dict[str, Any]

_TITLES = {
    "measured": "Measured on this device, by the host: launches included, compilation excluded.",
    "modelled": "Modelled on the emulator from AWS's published costs. Nothing here is measured.",
}
_LEGEND = """\
target: the chip and its cores. /roofline: the time over that of moving input and output at the
peak DMA rate. speed-up: over the baseline, which is upstream's method for 2x interpolation and
pooling, for scatters a gather-add-scatter of 128 lanes that loses duplicates, and for grid_sample
four plain gathers a point, with no arithmetic."""
_TIMES = {
    "measured": """\
time: that of a call among many in flight, from which the other figures follow. host: that of
queueing one. chip: the time itself or, where the host is the limit, the wait for a lone call.""",
    "modelled": """\
time: the kernels' own, from which the other figures follow. wall: the same, with the cost of each
launch and the memory bandwidth that two cores share.""",
}


class Column(NamedTuple):
    title: str
    layout: str
    cell: str  # a format, of a record's fields
    only: str = ""  # in the table of "modelled" figures, or of "measured" ones


_DTYPE, _TARGET = Column("dtype", "<8", "{dtype}"), Column("target", "<6", "{target}")
_COLUMNS = [
    _DTYPE,
    _TARGET,
    Column("time us", ">9", "{time_us:,.1f}"),
    Column("wall us", ">9", "{wall_us:,.1f}", only="modelled"),
    Column("host us", ">9", "{host_us:,.1f}", only="measured"),
    Column("chip us", ">9", "{chip_us:,.1f}", only="measured"),
    Column("GB/s", ">4", "{gb_per_s:.0f}"),
    Column("/roofline", ">9", "{over_roofline:.2f}"),
    Column("speed-up", ">8", "{over_baseline}"),
    Column("vs torch", ">8", "{over_torch}", only="measured"),
    Column("instr.", ">6", "{instructions:,}", only="modelled"),
    Column("limited by, busy", "<", "{limited_by} {busy:.0%}", only="modelled"),
]
_MEAN_COLUMNS = [
    Column("/roofline of", "<24", "{group}"),
    _DTYPE,
    _TARGET,
    Column("calls", ">5", "{calls}"),
    Column("geometric mean", ">14", "{geometric_mean:.2f}"),
    Column("worst", ">6", "{worst:.2f}"),
    Column("worst call", "<", "{worst_case}"),
]


def print_table(timings: Iterable[Timing], figures: str, names: list[str]) -> None:
    """A line at a time, since a whole run takes minutes."""
    print(_TITLES[figures], end="\n\n")
    columns = [Column("case", f"<{max(map(len, names))}", "{case}")]
    columns += [column for column in _COLUMNS if column.only in ("", figures)]
    rows = _print_rows(columns, (_record(timing) | _speed_ups(timing) for timing in timings))
    if summary := _means(rows):
        _print_rows(_MEAN_COLUMNS, summary)
    print(_LEGEND, _TIMES[figures], sep="\n")


def print_json(timings: Iterable[Timing], figures: str) -> None:
    rows = list(map(_record, timings))
    document = {"version": __version__, "figures": figures, "rows": rows, "means": _means(rows)}
    print(json.dumps(document, indent=2))


def _record(timing: Timing) -> Record:
    """One row's figures, without the report's timeline, which is large."""
    case, report = timing.case, timing.report
    row = {
        "case": case.name,
        "group": case.group,
        "dtype": case.dtype,
        "target": str(timing.target),
        "time_us": timing.time_ns / 1000,
        "bytes": case.bytes,
        "gb_per_s": case.bytes / timing.time_ns,
        "over_roofline": timing.over_roofline,
        "baseline_us": timing.baseline_ns and timing.baseline_ns / 1000,
    }
    if report is None:
        return row | {
            "host_us": timing.host_ns / 1000,
            "chip_us": timing.chip_ns / 1000,
            "torch_us": timing.torch_ns and timing.torch_ns / 1000,
        }
    return row | {
        "wall_us": report.wall_ns / 1000,
        "launches": report.launches,
        "instructions": report.instructions,
        "limited_by": report.limiter,
        "busy": (report.busy_ns | report.shared_ns)[report.limiter] / report.time_ns,
    }


def _speed_ups(timing: Timing) -> Record:
    rivals = {"over_baseline": timing.baseline_ns, "over_torch": timing.torch_ns}
    return {key: f"{ns / timing.time_ns:.2f}x" if ns else "-" for key, ns in rivals.items()}


def _means(rows: Iterable[Record]) -> list[Record]:
    """The time over the roofline of each group, for each dtype and target."""
    groups = defaultdict(list)
    for row in rows:
        if row["group"]:
            groups[row["target"], row["group"], row["dtype"]].append(row)
    summary = []
    for (target, group, dtype), members in groups.items():
        worst = max(members, key=lambda row: row["over_roofline"])
        summary.append(
            {
                "group": group,
                "dtype": dtype,
                "target": target,
                "calls": len(members),
                "geometric_mean": geometric_mean(row["over_roofline"] for row in members),
                "worst": worst["over_roofline"],
                "worst_case": worst["case"].removesuffix(f", {group}"),
            }
        )
    return summary


def _print_rows(columns: list[Column], rows: Iterable[Record]) -> list[Record]:
    print("  ".join(format(column.title, column.layout) for column in columns))
    printed = []
    for row in rows:
        cells = [format(column.cell.format_map(row), column.layout) for column in columns]
        print("  ".join(cells), flush=True)
        printed.append(row)
    print()
    return printed
