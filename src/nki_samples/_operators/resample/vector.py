"""Weighted sums on the Vector and Scalar engines, where a NaN stays in its windows."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nki_samples._kernels.pieces import HALF_OF_PSUM, LONGEST_SUM, MAX_OPERAND
from nki_samples._kernels.resample.sliding_sum import RADIX, sliding_sum_kernel
from nki_samples._kernels.resample.tensor_products import SCALAR_TIME
from nki_samples._kernels.resample.vector import vector_resample_kernel
from nki_samples._kernels.resample.weighted_sums import COPY, DOT, PRODUCTS, SUM, TAPS
from nki_samples._operators import costs
from nki_samples._operators.launches import KernelCall, Timed
from nki_samples._operators.passes.arithmetic import Arithmetic, Pass, Planned
from nki_samples._operators.passes.band import Band, Segments, Transposed, lengths
from nki_samples._operators.passes.outline import Outline, exact_outline, outline_of
from nki_samples._operators.passes.splits import plan_launches
from nki_samples._operators.passes.ways import ByTap, ByWindow, Form
from nki_samples._operators.resample import modes
from nki_samples._operators.resample.factors import Totals, around_sliding_sum
from nki_samples._runtime.backend import core_count

# A pool that has a source in this many windows may take sliding sums.
_SOME_OVERLAP = 8


def plan(planes: int, bands: Sequence[Band], dtype: str, rival: Timed) -> list[KernelCall]:
    """The launches that apply `bands`, or those of `rival` if that is quicker."""
    joined = [modes.identity(planes)]
    for band in bands:
        both = _summed(joined[-1], band)
        joined[-1:] = [both] if both else [joined[-1], band]
    if all(band.is_identity for band in joined):
        joined.append(Totals(1, 1))  # A call with nothing to do still has a pass, which copies.
    changed = [(axis, band) for axis, band in enumerate(joined) if not band.is_identity]
    # If the passes take several launches, this order leaves the least between those.
    changed.sort(key=lambda each: (each[1].output_length / each[1].source_length, -each[0]))
    shape, sums = tuple(band.source_length for band in joined), Resampling()
    return plan_launches(sums, sums.chain(changed, shape, (dtype,), (dtype,)), rival)


def _summed(outer: Band, inner: Band) -> Band | None:
    """Two axes as one, if both are summed up, or both are filled from one source."""
    sources, outputs = lengths([outer, inner])
    if outer.is_identity or inner.is_identity:
        return None
    if outputs == 1 and outer.is_flat and inner.is_flat:
        ends = [b.weights(np.array(0), np.array([0, b.source_length - 1])) for b in (outer, inner)]
        if np.all(ends):
            return Totals(sources, 1, float(ends[0][0]) * float(ends[1][0]))
    elif sources == 1 < outputs and (summed := _summed(outer.transposed, inner.transposed)):
        return summed.transposed
    return None


class Resampling(Arithmetic):
    commutes = True
    longest_window = 8192

    def adds(self, band: Band) -> bool:
        return not band.copies

    def least_cycles(self, band: Band) -> float:
        return 0 if band.is_flat else band.widest - 1

    def outline(self, band: Band) -> Outline | None:
        return outline_of(band, weighed=True) if band.copies else exact_outline(band)

    def forms(self, outline: Outline, own: Pass, passes: Sequence[Pass]) -> list[Form]:
        widest, tabled = outline.widest, not outline.weighed
        dot_limits = _limits(HALF_OF_PSUM // min(widest, LONGEST_SUM))  # PSUM holds their weights.
        if outline.masked:
            casts = any(each.source_dtypes != each.result_dtypes for each in passes)
            if outline.band.copies and not casts:  # A predicated copy cannot cast.
                return [Form(COPY, ByTap(4, 3), _limits(), tabled)]
            return [Form(DOT, ByWindow(4, strided=2), dot_limits, tabled)]
        if outline.band.copies:
            is_narrow = costs.ITEMSIZES[passes[0].source_dtypes[0]] == 2
            return [Form(COPY, ByTap(0.5 if is_narrow else 1, 0), _limits())]

        forms = []
        if widest <= LONGEST_SUM:
            # The Scalar engine takes the first tap. From a table it takes one weight at a time.
            mostly_one_tap = np.median(outline.pattern[1]) <= 1
            cost = ByTap(SCALAR_TIME if mostly_one_tap else 0, 1)
            forms.append(Form(TAPS, cost, _limits(steps=1 if tabled else HALF_OF_PSUM), tabled))
        if widest <= LONGEST_SUM and tabled:
            forms.append(Form(PRODUCTS, ByTap(1, 2), _limits(steps=HALF_OF_PSUM // widest), tabled))
        # Only pooling may add before it scales: resizing must not overflow on the way.
        if widest > 1 and outline.band.is_flat and not tabled:
            cycles = 0.5 if own.source_dtypes == own.result_dtypes == ("bfloat16",) else 1
            forms.append(Form(SUM, ByWindow(cycles, cycles), _limits(MAX_OPERAND // widest)))
        elif widest > 1:
            forms.append(Form(DOT, ByWindow(2, strided=1), dot_limits, tabled=True))
        return forms

    def totals(self, segments: Segments) -> Band:
        return Totals(segments.output_length, segments.band.output_length)

    def call(self, planned: Planned) -> KernelCall:
        return KernelCall(vector_resample_kernel, planned.shape, planned.arguments)

    def factors(self, whole: Pass) -> Iterator[Sequence[Pass | Timed]]:
        """Sliding sums, between a pass that pads and one that crops and scales."""
        band, axis = whole.band, whole.axis
        pool = band.band if isinstance(band, Transposed) else band
        if not isinstance(pool, modes.AveragePool) or band.overlap <= _SOME_OVERLAP:
            return
        before, after = self.in_place_of(whole, around_sliding_sum(pool, pool is not band))
        elements, digits = math.prod(after.shape), list(map(int, np.base_repr(pool.kernel, RADIX)))
        crossings = digits[0] + 1 + sum(RADIX + digit + 1 for digit in digits[1:])
        ns = crossings * 4 * elements / costs.ROOFLINE_BYTES_PER_NS / core_count()
        pitch = math.prod(whole.shape[axis + 1 :])
        sums = KernelCall(sliding_sum_kernel, (1, elements), (pool.kernel, pitch))
        yield (
            before._replace(result_dtypes=("float32",)),
            Timed(ns + len(digits) * costs.RAMP_NS + costs.LAUNCH_NS, [sums]),
            after._replace(source_dtypes=("float32",)),
        )


def _limits(most: int = HALF_OF_PSUM, steps: int = HALF_OF_PSUM) -> tuple[int, int, int]:
    """Of a piece. A multiply-add takes no more than two dimensions."""
    return min(most, HALF_OF_PSUM), steps, 2
