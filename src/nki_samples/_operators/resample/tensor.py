"""Lists the ways in which the Tensor engine could make a call, and takes the quickest."""

import math
from collections.abc import Iterator
from itertools import product

import ml_dtypes
import numpy as np

from nki_samples._kernels.chip import PARTITIONS
from nki_samples._kernels.resample.tensor import chunk_count
from nki_samples._operators import costs
from nki_samples._operators.launches import IMPOSSIBLE, Timed
from nki_samples._operators.passes.band import Band, lengths
from nki_samples._operators.resample import modes
from nki_samples._operators.resample.tensor_blocks import DType, Recipe
from nki_samples._operators.resample.tensor_panels import Cut, Stretch
from nki_samples._operators.resample.tensor_plan import Matrix, Plan
from nki_samples._operators.resample.tensor_taps import Taps, taps_of

Bands = tuple[Band, ...]

# The sizes to try: of a panel of rows on its taller side, of a panel of columns, and of a load.
_HEIGHTS = (128, 256, 384, 512, 768, 1024, 1536, 2048)
_WIDTHS = (128, 256, 512, 1024, 2048)
_LOAD_SIZES = (4096, 8192, 16_384)
_MOST_OUTPUTS = 1024  # of a panel of rows
_FULL_WIDTH = 1024  # A panel of columns with fewer outputs, in all its groups, is narrow.
# By the weights' dtype. Narrow blocks multiply fewer zeros, but take more copies out of PSUM.
_NARROWEST = {"float32": 48, "bfloat16": 96, "float16": 192}
# A core that moves this many elements may need wide blocks, which take fewer instructions.
_LARGE_JOB, _WIDE = 1 << 25, 384
# Planes that are taller than a panel still fill more partitions if a few are cut as one.
_FEW_PLANES = 4
# The most groups of channels to try. More could put the partitions of a DMA 32 MiB apart.
_GROUPS = (4, 8, 16, 32)
# These bound the host's work. Beyond them, the weights would hardly ever fit SBUF.
_LONGEST, _MOST_TAPS = 1 << 17, 1 << 21


def choose(planes: int, bands: Bands, dtype: str, cores: int) -> Timed:
    """The quickest launch, if there is any."""
    if planes * max(lengths(bands)) >= 2**31:  # The compiler's offsets have 32 bits.
        return IMPOSSIBLE
    # Partial sums are rounded to bfloat16, which would show in a lone total whose terms cancel.
    if dtype == "bfloat16" and planes * lengths(bands)[1] < 16:
        return IMPOSSIBLE
    bands = tuple(modes.identity(b.source_length) if b.is_identity else b for b in bands)
    best = IMPOSSIBLE
    for split in range(len(bands)):  # The axes before it join the planes, as the matrix's rows.
        rows, columns = bands[:split], bands[split:]
        height, new_height = (planes * length for length in lengths(rows))
        matrix = Matrix(height, new_height, *lengths(columns), costs.ITEMSIZES[dtype], cores)
        # No plan is quicker than loading each row in one run.
        loading_ns = height / PARTITIONS * costs.run_ns(matrix.width * matrix.itemsize) / cores
        if costs.LAUNCH_NS + loading_ns < best.ns:
            plans = sorted(_plans(matrix, rows, columns, dtype), key=Plan.time_ns)
            plan = next(filter(Plan.fits, plans), None)
            if plan and plan.time_ns() < best.ns:
                best = Timed(plan.time_ns(), [plan.call()])
    return best


def _plans(matrix: Matrix, rows: Bands, columns: Bands, dtype: str) -> Iterator[Plan]:
    while rows and rows[0].is_identity:  # Such an axis only makes more planes.
        rows = rows[1:]
    groupings = _groupings(columns) if _is_short(rows) else {}
    if not groupings:
        return
    plane = taps_of(rows)
    for weights in map(np.dtype, _weight_types(dtype, [plane, *groupings.values()])):
        # Rows that are only copied leave no remainder.
        terms = 2 if weights == "bfloat16" and not all(band.copies for band in rows) else 1
        row_cuts = []
        for recipe in _recipes(matrix, plane, weights, terms=1):
            row_cuts += [cut for cut in _row_cuts(matrix, plane, recipe) if not cut.too_large]
        for groups, taps in groupings.items():
            for recipe in _recipes(matrix, taps, weights, terms):
                cuts = [cut for cut in _column_cuts(taps, groups, recipe) if not cut.too_large]
                for row_cut, column_cut, load_size in product(row_cuts, cuts, _LOAD_SIZES):
                    yield Plan(matrix, row_cut, column_cut, groups, load_size)


def _is_short(bands: Bands) -> bool:
    if max(lengths(bands)) > _LONGEST:
        return False
    return lengths(bands)[1] * math.prod(band.widest for band in bands) <= _MOST_TAPS


def _groupings(columns: Bands) -> dict[int, Taps]:
    """For some numbers of groups that interleaved channels divide into, the band of one group."""
    ways = {1: columns}
    if len(columns) > 1 and columns[-1].is_identity:
        channels = columns[-1].source_length
        for most in _GROUPS:
            groups = max(count for count in range(1, most + 1) if channels % count == 0)
            ways[groups] = (*columns[:-1], modes.identity(channels // groups))
    return {groups: taps_of(bands) for groups, bands in ways.items() if _is_short(bands)}


def _weight_types(dtype: str, axes: list[Taps]) -> list[type]:
    """A 16-bit product takes a quarter of the time of one in float32.

    float16 weights have the bits that bfloat16 and uint8 need, but little range. Where they fall
    short, each weight and each half-made sum is two bfloat16 terms, which hold 16 bits of it.
    """
    if dtype == "float32":
        return [np.float32]
    if dtype == "float16":  # Two terms are quicker, but take more instructions.
        return [ml_dtypes.bfloat16, np.float32]
    peak = min(np.abs(taps.weights).max() for taps in axes)
    return [np.float16 if peak >= 8 * np.finfo(np.float16).smallest_normal else ml_dtypes.bfloat16]


def _recipes(matrix: Matrix, taps: Taps, weights: DType, terms: int) -> Iterator[Recipe]:
    plain = Recipe(weights, terms, _NARROWEST[weights.name], overlap=0)
    yield plain
    # If chunks hold every window whole, a block needs one product fewer, but an axis more chunks.
    overlap = int((taps.last_sources() - taps.sources).max())
    if weights == np.float32 and 0 < overlap < PARTITIONS // 2:
        yield plain._replace(overlap=overlap)
    moved = matrix.height * matrix.width + matrix.new_height * matrix.new_width
    if moved > _LARGE_JOB * matrix.cores:
        yield plain._replace(narrowest=_WIDE)


def _column_cuts(taps: Taps, groups: int, recipe: Recipe) -> Iterator[Cut]:
    """Into about equal panels. Neighbours share their chunks, so no column is loaded twice."""
    length = taps.output_length
    grain = PARTITIONS if taps.is_identity() else costs.WORD_BYTES  # whole transposes, or words
    # Narrow panels help only an axis that has few, or that many groups share.
    widths = [w for w in _WIDTHS if length <= 32 * w or w * groups >= _FULL_WIDTH]
    for count in sorted({math.ceil(length / width) for width in widths}):
        width = math.ceil(length / count / grain) * grain
        panels = [range(start, min(start + width, length)) for start in range(0, length, width)]
        yield Cut([Stretch(taps, panels, repeats=1)], recipe, shares_chunks=True)


def _row_cuts(matrix: Matrix, plane: Taps, recipe: Recipe) -> Iterator[Cut]:
    """Each repeats a *stack* of planes, and ends with the planes that are left over."""
    planes = matrix.height // plane.source_length
    taller = max(plane.source_length, plane.output_length)
    few = min(planes, _FEW_PLANES) if taller < _HEIGHTS[-1] else 1
    # Two cores can meet only where a word ends, which is every `grain` rows.
    word = costs.WORD_BYTES if matrix.cores > 1 else 1
    grain = word // math.gcd(matrix.new_width * matrix.itemsize, word)
    rows_of_a_core = math.ceil(planes * taller / matrix.cores)
    for height in sorted({min(height, rows_of_a_core) for height in _HEIGHTS}):
        sources = height - (chunk_count(height) - 1) * recipe.overlap
        outputs = min(height, _MOST_OUTPUTS)
        fitting = min(sources // plane.source_length, outputs // plane.output_length)
        fitting = fitting // grain * grain
        for stack in range(max(fitting, 1), max(fitting, few) + 1):
            stretches = []
            for count, repeats in ((stack, planes // stack), (planes % stack, 1)):
                if count:
                    taps = taps_of([modes.identity(count)]).times(plane)
                    panels = _row_panels(taps, sources, outputs, grain)
                    stretches.append(Stretch(taps, panels, repeats))
            yield Cut(stretches, recipe, shares_chunks=False)


def _row_panels(taps: Taps, most_sources: int, most_outputs: int, grain: int) -> Iterator[range]:
    """Each is as large as it may be, and starts at a multiple of `grain`."""
    reached = np.maximum.accumulate(taps.sources)
    outputs = np.append(taps.outputs, taps.output_length)
    start = 0
    while start < taps.output_length:
        source = taps.sources[outputs.searchsorted(start) :].min()
        out_of_reach = int(outputs[reached.searchsorted(source + most_sources)])
        stop = min(out_of_reach, start + most_outputs)
        if stop < taps.output_length:
            stop = max(stop // grain * grain, start + grain)
        yield range(start, min(stop, taps.output_length))
        start = stop
