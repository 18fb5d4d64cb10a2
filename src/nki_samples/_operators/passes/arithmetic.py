"""What an operator tells the planner: its passes, and what its kernel can do with them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nki_samples._operators.launches import KernelCall, Timed
from nki_samples._operators.passes.band import Band, Segments
from nki_samples._operators.passes.outline import Outline
from nki_samples._operators.passes.ways import Form
from nki_samples._operators.shapes import Shape
from nki_samples._operators.tiles import Tiling

Dtypes = tuple[str, ...]  # of the data, and of any arrays that go with it


class Pass(NamedTuple):
    band: Band
    axis: int
    shape: Shape  # of its sources
    source_dtypes: Dtypes
    result_dtypes: Dtypes

    @property
    def result_shape(self) -> Shape:
        return _with_length(self.shape, self.axis, self.band.output_length)


class Planned(NamedTuple):
    """One launch of some passes."""

    passes: Sequence[Pass]
    shape: Shape  # in which the kernel takes its arrays
    tiling: Tiling
    tables: list[Any]  # of weights, or 0 where there is none
    constants: tuple[Any, ...]  # the result's shape and dtype, and the plan for `own_work`

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.tiling.indices, *self.tables, *self.constants


class Arithmetic(ABC):
    #: What goes with the data from one pass to the next.
    carried: Dtypes = ()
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
    def forms(self, outline: Outline, own: Pass, passes: Sequence[Pass]) -> list[Form]:
        """Those that suit its `own` pass, or a step of it, among the `passes` of a launch."""

    @abstractmethod
    def totals(self, segments: Segments) -> Band:
        """What makes the outputs of a band from those of its segments."""

    @abstractmethod
    def factors(self, whole: Pass) -> Iterable[Sequence[Pass | Timed]]:
        """Ways to make a pass in several launches, besides segments."""

    @abstractmethod
    def call(self, planned: Planned) -> KernelCall:
        """The kernel and all its arguments."""

    def steps(self, band: Band) -> list[Band]:
        """Bands that do the same more quickly, one after another on a tile."""
        return [band]

    def chain(
        self, bands: Iterable[tuple[int, Band]], shape: Shape, sources: Dtypes, results: Dtypes
    ) -> list[Pass]:
        """Each band along its axis, on the results of the one before."""
        passes = []
        for axis, band in bands:
            made = ("float32" if self.adds(band) else sources[0], *self.carried)
            shape = _with_length(shape, axis, band.source_length)
            passes.append(Pass(band, axis, shape, sources, made))
            shape, sources = passes[-1].result_shape, made
        return [*passes[:-1], passes[-1]._replace(result_dtypes=results)]

    def in_place_of(self, whole: Pass, factors: Iterable[Band]) -> list[Pass]:
        bands = [(whole.axis, band) for band in factors]
        return self.chain(bands, whole.shape, whole.source_dtypes, whole.result_dtypes)


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])
