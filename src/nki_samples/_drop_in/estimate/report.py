"""What `estimate` returns, and its table."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nki_samples._host.spelling import in_columns, spell_options, spell_shape

_LEGEND = """\
us: the kernels' own time, for the whole count. /roofline: that over the time of only moving the
data. finite saves: the us that assume_finite=True would take off."""


@dataclass
class Row:
    """One distinct call. The times are modelled, and are those of all its `count`."""

    operator: str
    backward: bool
    shape: tuple[int, ...]
    dtype: str
    arguments: dict[str, Any]
    count: int = 0
    time_ns: float = 0.0
    roofline_ns: float = 0.0
    finite_ns: float = 0.0
    modules: list[str] = field(default_factory=list)  # in PyTorch, those that make the call
    bench: str = ""  # the words after `bench --call` that time it


@dataclass(repr=False)
class Estimate:
    """`rows` has the slowest first, and `left` counts by operator and reason. Print it."""

    rows: list[Row]
    left: Counter[tuple[str, str]]
    chip: str
    cores: int

    @property
    def time_ns(self) -> float:
        return sum(row.time_ns for row in self.rows)

    def __repr__(self) -> str:
        calls = _counted(sum(row.count for row in self.rows), "call")
        where = f"{self.chip} with {_counted(self.cores, 'core')}"
        parts = [f"{self.time_ns / 1000:,.1f} us in {calls}, modelled for {where}."]
        if self.rows:
            titles = "call", "count", "us", "share", "/roofline", "finite saves"
            header = (*titles, "shape", "dtype", "module", "arguments")
            lines = in_columns([header, *map(self._cells, self.rows)], right=range(1, 6))
            parts += ["\n".join(map(str.rstrip, lines)), _LEGEND]
        if self.left:
            lines = [f"{name}: {count} left: {why}" for (name, why), count in self.left.items()]
            parts.append("\n".join(sorted(lines)))
        if worst := next((row.bench for row in self.rows if row.bench), None):
            parts.append(f"nki-samples bench {self.chip}x{self.cores} --call {worst}")
        return "\n\n".join(parts)

    def _cells(self, row: Row) -> tuple[str, ...]:
        saved = (row.time_ns - row.finite_ns) / 1000
        first, *others = row.modules or ["-"]
        return (
            f"{row.operator} backward" if row.backward else row.operator,
            str(row.count),
            f"{row.time_ns / 1000:,.1f}",
            f"{row.time_ns / self.time_ns:.0%}",
            f"{row.time_ns / row.roofline_ns:.2f}",
            f"{saved:,.1f}" if abs(saved) >= 0.05 else "-",
            spell_shape(row.shape),
            row.dtype,
            f"{first} and {len(others)} more" if others else first,
            spell_options(row.arguments),
        )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
