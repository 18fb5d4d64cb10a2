"""Look up the rows of an embedding table, or reduce bags of them."""

import math
from typing import Any

from nki_samples._frameworks import apply
from nki_samples._host.arrays import arange, astype, dtype_name, full, is_jax, namespace
from nki_samples._operators.indexing.indices import narrowed, strays
from nki_samples._operators.indexing.layout import along
from nki_samples._operators.indexing.rows import EMBEDDING
from nki_samples._operators.sample.bag_operator import EMBEDDING_BAG
from nki_samples._operators.sample.bounds import bag_sizes, holders, running_totals
from nki_samples._operators.shapes import Shape, check_size
from nki_samples.functional import _arguments, _rows
from nki_samples.functional._arguments import FLOATS, Array, check_array, flag, is_array, shown
from nki_samples.functional._elements import check_table, check_values
from nki_samples.functional._indices import as_indices, check_rows
from nki_samples.functional._range import checked, checked_rows, spoiled, stray_fill


def embedding(
    input: Any,
    weight: Array,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Array:
    """`torch.nn.functional.embedding`, with a gradient that is summed in float32 and rounded once.

    An index out of range raises `IndexError`. Where nothing can raise, as under `jax.jit`, it
    gives a row of NaN. `max_norm` and `sparse` are refused.
    """
    padding_row, by_frequency = _check_options(
        input, weight, padding_idx, max_norm, scale_grad_by_freq, sparse
    )
    indices = as_indices("input", input, weight)
    layout = along(weight.shape, 0, indices.shape)
    check_size("the result", layout.values_shape, weight.dtype.itemsize)
    check_rows("input", indices.shape, layout)
    rows = checked_rows("input", [indices], weight, layout, "nan")
    fill_value = stray_fill(indices, weight)
    if dtype_name(weight) not in FLOATS:
        return _rows.read(weight, layout, rows, fill_value)
    matrix = apply(EMBEDDING, layout.table(weight), rows, padding_row, by_frequency, fill_value)
    return layout.restore(matrix, layout.lanes, layout.values_shape)


def embedding_bag(
    input: Any,
    weight: Array,
    offsets: Any = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Array:
    """`torch.nn.functional.embedding_bag`, summed in float32 and rounded once.

    A bag is a row of a 2-D `input`, or the part of a 1-D one from an offset to the next. `mode` is
    `"sum"`, `"mean"` or `"max"`, which keeps any NaN. An empty bag gives zeros.

    An index out of range raises `IndexError`, as do offsets that start past 0 or fall. Where
    nothing can raise, as under `jax.jit`, that bag is NaN, or for bad offsets all of them.
    `max_norm` and `sparse` are refused.
    """
    padding_row, by_frequency = _check_options(
        input, weight, padding_idx, max_norm, scale_grad_by_freq, sparse
    )
    check_array("weight", weight)
    _check_mode(mode, by_frequency, per_sample_weights)
    has_end = flag("include_last_offset", include_last_offset)
    indices = as_indices("input", input, weight)
    shape, lanes = tuple(indices.shape), math.prod(indices.shape)
    if per_sample_weights is not None:
        check_values("per_sample_weights", per_sample_weights, "weight", weight, shape)
    offsets, bags = _check_bags(shape, offsets, has_end, weight)

    rows, xp = _flat_int32("input", indices, weight.shape[0], weight), namespace(weight)
    if offsets is None:
        bounds = arange(rows, bags + 1) * shape[1]
    else:
        ends = _flat_int32("offsets", offsets, lanes + 1, weight)
        if not has_end:
            ends = xp.concat([ends, full(ends, (1,), lanes if bags else 0)])
        first = checked("offsets[0]", ends[:1], 1, weight)
        steps = checked("each step of offsets", ends[1:] - ends[:-1], lanes + 1, weight)
        bounds = (first.clip(0) + running_totals(steps.clip(0, lanes))).clip(0, lanes)

    # A lane's weight is zero if it is inactive, and NaN if it is a stray that raised no error.
    stray, in_bag = strays(rows, weight.shape[0], False), arange(rows, lanes) < bounds[-1]
    active = in_bag & ~stray & (rows != padding_row)
    weights = astype(active, "float32")
    if per_sample_weights is not None:
        weights = xp.where(active, astype(per_sample_weights, "float32").reshape(lanes), 0)
    if mode == "mean":
        sizes = xp.concat([bag_sizes(active, bounds), full(bounds, (1,), 0)]).clip(1)
        weights = weights / astype(sizes, "float32")[holders(bounds, lanes)]
    weights = xp.where(in_bag & stray, math.nan, weights).reshape(shape)
    rows = xp.where(active, rows, -1).reshape(shape)

    op, dtype = "max" if mode == "max" else "add", dtype_name(weight)
    result = apply(EMBEDDING_BAG, weight, rows, weights, bounds, op, by_frequency, dtype)
    if offsets is None:
        return result
    return spoiled(result, [ends, first, steps], [lanes + 1, 1, lanes + 1], "nan")


def _check_options(
    input: Any, weight: Any, padding_idx: Any, max_norm: Any, scale_grad_by_freq: Any, sparse: Any
) -> tuple[int, bool]:
    """Check what both functions take. Gives the padding row or -1, and whether to scale."""
    if is_array(input) and is_array(weight):
        if dtype_name(input) in FLOATS and dtype_name(weight) in ("int32", "int64"):
            raise TypeError(
                "arguments must be in the order (input, weight), got the table before the indices"
            )
    check_table("weight", weight, moves_bits=True)
    if weight.ndim != 2:
        raise ValueError(f"weight must have 2 axes, got shape {tuple(weight.shape)}")
    check_size("weight", weight.shape, weight.dtype.itemsize)
    if max_norm is not None:
        raise ValueError(
            f"max_norm must be None, got {shown(max_norm)}; renormalise the rows before the call"
        )
    if flag("sparse", sparse):
        raise ValueError("sparse must be False, got True; the gradient is always dense")
    by_frequency = flag("scale_grad_by_freq", scale_grad_by_freq)
    padding_row, count = -1, weight.shape[0]
    if padding_idx is not None:
        padding_row = _arguments.integer("padding_idx", padding_idx, -count, count - 1) % count
    return padding_row, by_frequency


def _check_mode(mode: Any, by_frequency: bool, per_sample_weights: Any) -> None:
    _arguments.check_choice("mode", mode, ("sum", "mean", "max"))
    if per_sample_weights is not None and mode != "sum":
        raise ValueError(f"mode must be 'sum' with per_sample_weights, got {mode!r}")
    if by_frequency and mode == "max":
        raise ValueError("scale_grad_by_freq must be False in mode 'max', got True")


def _check_bags(shape: Shape, offsets: Any, has_end: bool, weight: Any) -> tuple[Any, int]:
    """Any offsets as an array, and the number of bags in an input of `shape`."""
    if len(shape) != (2 if offsets is None else 1):
        raise ValueError(
            "input must have 1 axis with offsets, or 2 without, "
            f"got shape {shape} {'without' if offsets is None else 'with'} offsets"
        )
    check_size("input", shape, 4)
    if offsets is not None:
        offsets = as_indices("offsets", offsets, weight)
        if offsets.ndim != 1 or (has_end and offsets.shape[0] == 0):
            rule = "1 axis" if offsets.ndim != 1 else "an element with include_last_offset"
            raise ValueError(f"offsets must have {rule}, got shape {tuple(offsets.shape)}")
    bags = shape[0] if offsets is None else offsets.shape[0] - has_end
    check_size("the result", (bags, weight.shape[1]), weight.dtype.itemsize)
    return offsets, bags


def _flat_int32(name: str, indices: Any, length: int, weight: Any) -> Any:
    """`indices` in the table's framework. One outside [0, length) raises, or stays outside."""
    rows = narrowed(checked(name, indices, length, weight), length).flatten()
    return namespace(weight).asarray(rows) if is_jax(weight) else rows
