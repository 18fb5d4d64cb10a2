"""What a run of a program notes: its calls, each with the operators that it takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nki_samples._drop_in.calls import Calls
from nki_samples._host.arrays import dtype_name
from nki_samples._operators.base import Operator, Spec


class Step(NamedTuple):
    """One call of an operator. Two that print alike take the same time."""

    operator: Operator
    named: dict[str, Any]  # Each array is a `Spec`.


class Note(NamedTuple):
    steps: list[Step]
    backward: bool
    module: str
    name: str = ""  # the framework's, for a call that was taken from it
    repeats: int = 1


class Notes(Calls):
    takes_host_arrays = True

    def __init__(self) -> None:
        super().__init__("the framework")
        self.notes: list[Note] = []
        self.modules = [""]  # those that are running, the innermost last

    def observe(self, operator: Operator, arguments: Sequence[Any], backward: bool) -> None:
        named = operator.named(arguments)
        for name, value in named.items():
            if name in operator.arrays:
                named[name] = Spec(tuple(value.shape), dtype_name(value))
            elif isinstance(value, (list, tuple)):
                named[name] = tuple(value)
        if not operator.reads_elements:
            self.notes.append(Note([Step(operator, named)], backward, self.modules[-1]))

    @contextmanager
    def apart(self) -> Iterator[list[Note]]:
        """What is noted in the block goes into a list of its own."""
        outer, self.notes = self.notes, []
        try:
            yield self.notes
        finally:
            self.notes = outer

    @contextmanager
    def as_one(self, backward: bool, name: str = "") -> Iterator[None]:
        """What is noted in the block becomes one note, unless the block raises."""
        with self.apart() as parts:
            yield
        if steps := [step for part in parts for step in part.steps]:
            self.notes.append(Note(steps, backward, self.modules[-1], name))

    def taking(self, name: str) -> Any:
        return self.as_one(name.endswith(" backward"), name.removesuffix(" backward"))
