"""What an operator tells the planner: its passes, and what its kernel can do with them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nki_samples._operators.launches import KernelCall, Timed
from nki_samples._operators.passes.band import Band, Segments
from nki_samples._operators.passes.outline import Outline
from nki_samples._operators.passes.ways import Form
from nki_samples._operators.tiles import Shape

if TYPE_CHECKING:
    from nki_samples._operators.passes.launch import PassLaunch

# An axis goes before a later one if it shrinks this much more.
_MUCH = 2.5


class Pass(NamedTuple):
    """`band` along one axis of some arrays of one `shape`: the data, and any that go with them."""

    band: Band
    axis: int
    shape: Shape
    source_dtypes: tuple[str, ...]
    result_dtypes: tuple[str, ...]

    @property
    def result_shape(self) -> Shape:
        return with_length(self.shape, self.axis, self.band.output_length)


class Arithmetic(ABC):
    #: The dtypes of the arrays that go with the data from one pass to the next.
    carried: tuple[str, ...] = ()
    #: Whether each region of a launch may make the passes in its own order.
    commutes = False
    #: A window of more taps must be cut into segments.
    longest_window: int

    @abstractmethod
    def adds(self, band: Band) -> bool:
        """Whether its results must stay in float32 until the end."""

    @abstractmethod
    def least_cycles(self, band: Band) -> float:
        """For one output, however it is made."""

    @abstractmethod
    def outline(self, band: Band) -> Outline | None:
        """None if the band has no exact one."""

    @abstractmethod
    def forms(self, outline: Outline, passes: Sequence[Pass], number: int) -> list[Form]:
        """Those that suit one of the `passes` of a launch, or a step of it."""

    @abstractmethod
    def totals(self, segments: Segments) -> Band:
        """What makes the outputs of a band from those of its segments."""

    @abstractmethod
    def call(self, launch: PassLaunch) -> KernelCall:
        """The kernel, with the launch's arguments and its own."""

    def steps(self, band: Band) -> list[Band]:
        """Bands that do the same more quickly, one after another on a tile."""
        return [band]

    def factors(self, whole: Pass) -> Iterable[Sequence[Pass | Timed]]:
        """Ways to make a pass in several launches, besides segments."""
        return ()

    def chain(self, whole: Pass, bands: Sequence[tuple[int, Band]]) -> list[Pass]:
        """Passes of `bands` along their axes, with the arrays that `whole` takes and gives."""
        passes, shape, dtypes = [], whole.shape, whole.source_dtypes
        for axis, band in bands:
            made = ("float32" if self.adds(band) else dtypes[0], *self.carried)
            passes.append(
                Pass(band, axis, with_length(shape, axis, band.source_length), dtypes, made)
            )
            shape, dtypes = passes[-1].result_shape, made
        return [*passes[:-1], passes[-1]._replace(result_dtypes=whole.result_dtypes)]


def in_order(bands: dict[int, Band]) -> Iterator[tuple[int, Band]]:
    """The last axis goes first, unless another shrinks much more."""
    shrinks = {axis: band.source_length / band.output_length for axis, band in bands.items()}
    while shrinks:
        axis = max(at for at, own in shrinks.items() if own * _MUCH > max(shrinks.values()))
        del shrinks[axis]
        yield axis, bands[axis]


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
