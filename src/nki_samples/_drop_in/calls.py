"""The record of the calls that were taken from a framework, and of those that were left to it."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class Calls:
    """`taken` counts calls by operator, and `left` by operator and reason. Print it for a table.

    `warner` is the function in whose name it warns, once of each reason for leaving a call that
    is not `expected`. Without one, it never does.
    """

    #: Whether a call on the host's arrays is taken even where there is a device.
    takes_host_arrays = False

    def __init__(self, framework: str, warner: str = "", expected: Collection[str] = ()) -> None:
        self.taken: Counter[str] = Counter()
        self.left: Counter[tuple[str, str]] = Counter()
        self._framework, self._warner = framework, warner
        self._known = set(expected)

    @contextmanager
    def taking(self, name: str) -> Iterator[None]:
        """Surrounds our own version of a call, which counts as taken unless it raises."""
        yield
        self.take(name)

    def take(self, name: str) -> None:
        self.taken[name] += 1

    def leave(self, name: str, reason: str) -> None:
        self.left[name, reason] += 1
        if self._warner and reason not in self._known:
            self._known.add(reason)
            message = f"{self._warner}() left {name} to {self._framework}: {reason}"
            warnings.warn(message, stacklevel=1)

    def __repr__(self) -> str:
        rows = [(name, f"{count} taken") for name, count in self.taken.items()]
        for (name, reason), count in self.left.items():
            rows.append((name, f"{count} left to {self._framework}: {reason}"))
        rows.sort(key=lambda row: row[0])
        return "\n".join(map(": ".join, rows)) or "No calls taken or left"
