"""Scatter and gather along any axes, where each index names a whole slice."""

from typing import Any

from nki_samples._frameworks import apply
from nki_samples._host.arrays import dtype_name, is_jax, is_tensor
from nki_samples._kernels.scatter.rules import op_problem
from nki_samples._operators.cache import cached_call
from nki_samples._operators.indexing.elementwise import SCALE
from nki_samples._operators.indexing.layout import Layout, along
from nki_samples._operators.shapes import check_size
from nki_samples.functional import _elements, _indices, _rows
from nki_samples.functional._arguments import FLOATS, Array, flag, integer, is_array, shown
from nki_samples.functional._range import checked_rows, spoiled, stray_fill

_NEW_TABLE = "use scatter instead, which returns a new table"
_OWN_TABLE = (
    "; allocate it as a dense array of a dtype that scatter_ takes, such as float32, "
    "since only a converted copy would be updated"
)


def scatter(
    table: Array,
    indices: Any,
    values: Array | float,
    op: str = "add",
    mode: str = "drop",
    unique_indices: bool = False,
    dim: int = 0,
    batch_dims: int = 0,
) -> Array:
    """A new table, with `values` applied at `indices` along `dim`. Duplicates all count.

    `indices` has any shape, which takes the place of axis `dim` in the shape of `values`. Its first
    `batch_dims` axes match the table's instead, so that each entry of a batch has its own indices.
    A tuple of arrays, which broadcast, names as many axes from `dim` on, as `table[i, j]` does.
    `values` may also be one number.

    `op` is `"add"`, `"set"` (the last lane wins), `"max"` or `"min"`. An index outside the axis,
    negative ones included, is dropped; with `mode="error"` it raises `IndexError` unless it is
    `SENTINEL` or the largest of its dtype. `unique_indices` promises that no other index repeats,
    for speed.
    """
    indices, values, layout = _update(table, indices, values, op, mode, dim, batch_dims, False)
    unique = flag("unique_indices", unique_indices)
    rows = checked_rows("indices", indices, table, layout, mode)
    result = _rows.updated(table, layout, rows, values, op, unique=unique)
    return spoiled(result, indices, layout.lengths, mode)


def scatter_(
    table: Array,
    indices: Any,
    values: Array | float,
    op: str = "add",
    mode: str = "drop",
    unique_indices: bool = False,
    dim: int = 0,
    batch_dims: int = 0,
) -> Array:
    """`scatter` in place, on a contiguous table that needs no gradient. Returns `table`."""
    indices, values, layout = _update(table, indices, values, op, mode, dim, batch_dims, True)
    unique = flag("unique_indices", unique_indices)
    rows = checked_rows("indices", indices, table, layout, mode, in_place=True)
    _rows.update(table, layout, rows, values, op, unique)
    return table


def gather(
    table: Array,
    indices: Any,
    fill_value: float = 0,
    mode: str = "fill",
    dim: int = 0,
    batch_dims: int = 0,
) -> Array:
    """The slices of `table` at `indices` along `dim`, shaped as by `numpy.take`.

    The first `batch_dims` axes of `indices` match the table's, so that each entry of a batch has
    its own indices. A tuple of arrays names as many axes from `dim` on, as `table[i, j]` does.

    An index outside its axis, negative ones included, gives `fill_value`; with `mode="error"` it
    raises `IndexError` unless it is `SENTINEL` or the largest of its dtype.
    """
    if _indices.is_integer(indices) and _looks_like_an_index(fill_value):
        raise TypeError(
            "arguments must be in the order (table, indices, fill_value), got torch's order "
            "(input, dim, index); pass the axis as dim= to read whole slices, or use "
            "take_along_dim, which has an index for each element"
        )
    indices = _indices.lane_indices(indices, table)
    layout, fill_value = _check_gather(table, indices, fill_value, mode, dim, batch_dims)
    rows = checked_rows("indices", indices, table, layout, mode)
    return spoiled(_rows.read(table, layout, rows, fill_value), indices, layout.lengths, mode)


def index_add(input: Array, dim: int, index: Any, source: Array, alpha: float = 1) -> Array:
    """`torch.index_add`: a new array, with `alpha * source` added at `index` along `dim`.

    Floats are summed in float32, and each result is rounded once.
    """
    index = _indices.as_indices("index", index, input)
    layout = _check_slices(input, index, dim, adds=True)
    _elements.check_values("source", source, "input", input, layout.values_shape)
    alpha = _elements.number("alpha", alpha, input, may_overflow=True)
    rows = checked_rows("index", [index], input, layout, "strict")
    if alpha != 1:
        dtype = "float32" if dtype_name(source) in FLOATS else "int32"
        check_size("alpha * source", source.shape, 4)
        source = apply(SCALE, source, float(alpha), dtype)
    result = _rows.updated(input, layout, rows, source, "add")
    return spoiled(result, [index], layout.lengths, "strict")


def index_select(input: Array, dim: int, index: Any) -> Array:
    """`torch.index_select`: the slices of `input` at `index` along `dim`."""
    index = _indices.as_indices("index", index, input)
    layout = _check_slices(input, index, dim, adds=False)
    rows = checked_rows("index", [index], input, layout, "strict")
    return _rows.read(input, layout, rows, stray_fill(index, input))


def _update(
    table: Any, indices: Any, values: Any, op: str, *options: Any
) -> tuple[Any, Any, Layout]:
    """The checked indices, an array for each axis; the values, as an array; and their layout."""
    if _indices.is_integer(indices) and (is_array(op) or isinstance(op, (int, float))):
        raise TypeError(
            "arguments must be in the order (table, indices, values, op), got torch's order "
            "(input, dim, index, src); pass the axis as dim= to update whole slices, or use "
            "scatter_reduce, which has an index for each element"
        )
    one_value = _elements.is_one_number(values)
    indices = _indices.lane_indices(indices, table, one_value)
    layout = _check_scatter(table, indices, values, op, *options)
    if one_value:
        values = _elements.filled("values", values, table, layout.values_shape)
    return indices, values, layout


def _looks_like_an_index(value: Any) -> bool:
    return value.ndim > 0 if is_array(value) else isinstance(value, list)


@cached_call(arrays=3)
def _check_scatter(
    table: Any,
    indices: tuple[Any, ...],
    values: Any,
    op: Any,
    mode: Any,
    dim: Any,
    batch_dims: Any,
    in_place: bool,
) -> Layout:
    moves_bits = isinstance(op, str) and op == "set"
    _elements.check_table("table", table, moves_bits, _OWN_TABLE if in_place else None)
    layout = _lookup(table, indices, dim, batch_dims, in_place)
    itemsize = table.dtype.itemsize
    if not _elements.is_one_number(values):
        narrower = FLOATS if dtype_name(table) == "float32" else ()
        _elements.check_values("values", values, "table", table, layout.values_shape, narrower)
        itemsize = values.dtype.itemsize
    check_size("values", layout.values_shape, itemsize)
    spelled = op if isinstance(op, str) else shown(op)
    if problem := op_problem(spelled, dtype_name(table) == "int32"):
        raise ValueError(problem)
    _check_mode(mode, "drop")
    if in_place:
        _check_writable(table, values)
    return layout


@cached_call(arrays=2)
def _check_gather(
    table: Any, indices: tuple[Any, ...], fill_value: Any, mode: Any, dim: Any, batch_dims: Any
) -> tuple[Layout, float]:
    """The layout, and the fill value as a Python number."""
    _check_mode(mode, "fill")
    _elements.check_table("table", table, moves_bits=True)
    layout = _lookup(table, indices, dim, batch_dims, False)
    check_size("the result", layout.values_shape, table.dtype.itemsize)
    return layout, _elements.number("fill_value", fill_value, table, may_overflow=True)


@cached_call(arrays=2)
def _check_slices(input: Any, index: Any, dim: Any, adds: bool) -> Layout:
    """PyTorch's rules: the index is a vector or one number, and the input may be one number."""
    _elements.check_table("input", input, moves_bits=not adds)
    check_size("input", input.shape, input.dtype.itemsize)
    if index.ndim > 1:
        raise IndexError(f"index must have at most 1 dimension, got shape {tuple(index.shape)}")
    lanes = tuple(index.shape) or (1,)
    if input.ndim == 0:
        if lanes != (1,):
            raise IndexError(f"index must have one element for a scalar input, got {lanes[0]}")
        return along((1,), _indices.as_axis(dim, 1), ())
    layout = along(input.shape, _indices.as_axis(dim, input.ndim), lanes)
    check_size("source" if adds else "the result", layout.values_shape, input.dtype.itemsize)
    _indices.check_rows("index", lanes, layout)
    return layout


def _lookup(
    table: Any, indices: tuple[Any, ...], dim: Any, batch_dims: Any, in_place: bool
) -> Layout:
    if table.ndim == 0:
        raise ValueError("table must have at least 1 dimension, got shape ()")
    check_size("table", table.shape, table.dtype.itemsize)
    dim, batch_dims = _indices.as_axis(dim, table.ndim), integer("batch_dims", batch_dims, 0)
    if dim + len(indices) > table.ndim:
        raise IndexError(
            f"indices must name at most the {table.ndim - dim} axes from dim on, "
            f"got a tuple of {len(indices)} arrays"
        )
    if batch_dims > dim:
        raise ValueError(f"batch_dims must be at most dim, which is {dim}, got {batch_dims}")
    shape = _indices.broadcast_shape(indices)
    if shape[:batch_dims] != tuple(table.shape[:batch_dims]):
        raise ValueError(
            f"indices must start with the table's shape {tuple(table.shape[:batch_dims])} "
            f"for batch_dims={batch_dims}, got shape {shape}"
        )
    layout = along(table.shape, dim, shape, batch_dims, in_place, len(indices))
    _indices.check_rows("indices", shape, layout)
    return layout


def _check_mode(mode: Any, lenient: str) -> None:
    if not isinstance(mode, str) or mode not in (lenient, "error"):
        raise ValueError(f"mode must be {lenient!r} or 'error', got {shown(mode)}")


def _check_writable(table: Any, values: Any) -> None:
    if is_jax(table):
        raise TypeError(
            "table must be a NumPy array or a torch tensor, got a JAX array, which is immutable; "
            + _NEW_TABLE
        )
    if not (table.is_contiguous() if is_tensor(table) else table.flags.c_contiguous):
        strides = table.stride() if is_tensor(table) else table.strides
        raise ValueError(f"table must be contiguous, got strides {strides}; {_NEW_TABLE}")
    if not is_tensor(table):
        if not table.flags.writeable:
            raise ValueError(f"table must be writable, got a read-only array; {_NEW_TABLE}")
        return
    import torch

    if not torch.compiler.is_compiling() and table.is_neg():
        raise ValueError(f"table must hold its own values, got a negated view; {_NEW_TABLE}")
    for name, tensor in (("table", table), ("values", values)):
        if is_tensor(tensor) and tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} must need no gradient, got requires_grad=True; "
                f"{_NEW_TABLE}, or torch.no_grad()"
            )
