"""`bench --call`: the cases of one call that the user spells out."""

import ast
import inspect
import re
from contextlib import suppress
from typing import Any

import numpy as np

from nki_samples import functional
from nki_samples._cli.case import Case, Shape, backward, function, random_rows, zeros
from nki_samples._host.spelling import spell_shape

# The parameters of `functional` that are arrays.
_ARRAYS = ("input", "grid", "table", "weight", "index", "indices", "source", "src", "values")
# For each operator that takes indices: its table, and its indices.
_INDEXED = {
    **dict.fromkeys(("scatter", "scatter_", "gather"), ("table", "indices")),
    **dict.fromkeys(("index_add", "index_select", "scatter_reduce"), ("input", "index")),
    **dict.fromkeys(("embedding", "embedding_bag"), ("weight", "input")),
    "take_along_dim": ("input", "indices"),
}


def own_cases(operator: str, *words: str) -> list[Case]:
    """`words` are each array's shape, as `1x3x224x224`, and other arguments, as `size=7,9`."""
    if operator not in functional.__all__:
        raise ValueError(
            f"operator must be one of {', '.join(functional.__all__)}, got {operator!r}"
        )
    parameters = inspect.signature(getattr(functional, operator)).parameters
    arrays = [name for name in parameters if name in _ARRAYS]
    shapes = [_shape(word) for word in words if "=" not in word]
    if len(shapes) != len(arrays):
        raise ValueError(
            f"shapes must be one for each array ({', '.join(arrays)}), as in 1x3x224x224, "
            f"got {len(shapes)}"
        )
    options = dict(_option(word) for word in words if "=" in word)
    known = [*(name for name in parameters if name not in arrays), "dtype"]
    for name in options:
        if name not in known:
            raise ValueError(f"arguments must be among {', '.join(known)}, got {name!r}")
    dtypes = [_dtype(options.pop("dtype"))] if "dtype" in options else ["float32", "bfloat16"]
    name = " ".join([operator, *map(spell_shape, shapes), *(w for w in words if "=" in w)])
    shaped = dict(zip(arrays, shapes, strict=True))
    cases = []
    for dtype in dtypes:
        inputs = _arrays(operator, shaped, dtype, options.get("dim", 0))
        case = function(operator, None, inputs.pop(arrays[0]), **inputs, **options).but(name=name)
        if operator in _INDEXED:  # PyTorch wants other indices.
            case = case.but(torch_call=None)
        gradient = backward(case)
        cases += [case, gradient] if gradient.bytes else [case]
    return cases


def _arrays(operator: str, shapes: dict[str, Shape], dtype: str, dim: Any) -> dict[str, np.ndarray]:
    """Zeros, but for indices and coordinates, which are random as speed depends on them."""
    arrays = {name: zeros(shape, dtype) for name, shape in shapes.items()}
    if "grid" in shapes:
        arrays["grid"] = np.random.default_rng(0).uniform(-1, 1, shapes["grid"]).astype(dtype)
    if operator in _INDEXED:
        table, indices = _INDEXED[operator]
        rows = 1
        with suppress(IndexError, TypeError):  # a bad `dim` is for the function to refuse
            rows = shapes[table][dim]
        arrays[indices] = random_rows(rows, shapes[indices])
    return arrays


def _shape(word: str) -> Shape:
    if not re.fullmatch(r"[1-9]\d*([x×,][1-9]\d*)*", word):
        raise ValueError(
            "each word must be a shape of lengths >= 1, as in 1x3x224x224, or NAME=VALUE, as in "
            f"mode=bilinear, got {word!r}"
        )
    return tuple(map(int, re.findall(r"\d+", word)))


def _option(word: str) -> tuple[str, Any]:
    name, _, text = word.partition("=")
    if re.fullmatch(r"\d+([x×]\d+)+", text):
        return name, tuple(map(int, re.findall(r"\d+", text)))
    try:
        return name, ast.literal_eval(text.capitalize())  # so that `true` is `True`
    except (SyntaxError, ValueError):
        return name, text


def _dtype(name: Any) -> str:
    try:
        return np.dtype(str(name)).name
    except TypeError:
        raise ValueError(f"dtype must name one, as bfloat16 and uint8 do, got {name!r}") from None
