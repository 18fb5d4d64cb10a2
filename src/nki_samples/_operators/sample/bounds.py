"""Index arithmetic on `bounds`: the first lane of each bag, and the end of the last."""

from typing import Any

from nki_samples._host.arrays import arange, astype, full, namespace


def running_totals(counts: Any) -> Any:
    """Zero, and then the sum up to each of these integers or flags, in int32."""
    totals = astype(counts.cumsum(0), "int32")
    return namespace(totals).concat([full(totals, (1,), 0), totals])


def bag_sizes(active: Any, bounds: Any) -> Any:
    """How many of each bag's lanes are active."""
    before = running_totals(active.flatten())[bounds]
    return before[1:] - before[:-1]


def holders(bounds: Any, count: int) -> Any:
    """The bag of each of `count` lanes. Past the last bound, that is the number of bags."""
    lanes = bounds[0] + arange(bounds, count)
    return astype(namespace(bounds).searchsorted(bounds, lanes, side="right"), "int32") - 1
