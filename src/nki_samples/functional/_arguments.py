"""Arrays, numbers and flags as callers pass them."""

import math
import reprlib
import textwrap
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nki_samples._host.arrays import dtype_name, is_jax, is_tensor

if TYPE_CHECKING:
    import jax
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor", "jax.Array")

FLOATS = ("float32", "bfloat16", "float16")


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value) or is_jax(value)


def check_dense(name: str, value: Any, advice: str | None = None) -> None:
    """Refuse all but a dense array, and name the conversion to make.

    `advice` takes the conversion's place, where following that would give a wrong answer.
    """
    if not is_array(value):
        raise TypeError(
            f"{name} must be a NumPy array or a torch tensor, got {type(value).__name__}; "
            "a JAX array will do too"
        )
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        problem = "have no masked element, got a masked array"
        conversion = f"; choose what stands in their place with {name}.filled(value)"
    elif is_tensor(value) and value.is_nested:
        problem = "be a dense tensor, got a nested one"
        conversion = f"; pass each tensor of {name}.unbind() in turn"
    elif is_tensor(value) and str(value.layout) != "torch.strided":
        problem = f"be a dense tensor, got {value.layout}"
        conversion = f"; convert it with {name}.to_dense()"
    else:
        return
    raise TypeError(f"{name} must {problem}{conversion if advice is None else advice}")


def check_array(
    name: str, value: Any, dtypes: Sequence[str] = FLOATS, advice: str | None = None
) -> None:
    """`check_dense`, for an array that must have one of `dtypes` too."""
    check_dense(name, value, advice)
    found = dtype_name(value)
    if found in dtypes:
        return
    if advice is None:
        # int32 keeps integers exact, and JAX has no int64.
        narrow = found == "int64" or (is_jax(value) and dtypes[0] == "int64")
        advice = cast_advice(name, value, "int32" if narrow and "int32" in dtypes else dtypes[0])
    raise TypeError(f"{name} must be {', '.join(dtypes[:-1])} or {dtypes[-1]}, got {found}{advice}")


def cast_advice(name: str, array: Any, dtype: str) -> str:
    """The end of a message that names the cast, or nothing where it would lose half a number."""
    if dtype_name(array).startswith("complex"):
        return ""
    if is_tensor(array):
        return f"; cast it with {name}.to(torch.{dtype})"
    return f"; cast it with {name}.astype({f'np.{dtype}' if hasattr(np, dtype) else repr(dtype)})"


def shown(value: Any) -> str:
    """An argument as a message shows it: the start of a long one, never all of it."""
    if is_array(value) and not getattr(value, "is_nested", False) and math.prod(value.shape) > 6:
        return f"an array of shape {tuple(value.shape)}"
    return textwrap.shorten(reprlib.repr(value), 80, placeholder=" ...")


def plain(value: Any) -> Any:
    """Python numbers for NumPy's and torch's, and a list for any sequence of them.

    An array of one element is a number at any rank, as PyTorch has it.
    """
    if value is None or type(value) in (bool, int, float):
        return value
    # Tuples of types, since torch.compile cannot trace their unions.
    if isinstance(value, np.generic) or is_array(value):
        return value.item() if math.prod(value.shape) == 1 else value.tolist()
    return [plain(item) for item in value] if isinstance(value, (list, tuple)) else value


def integer(name: str, value: Any, smallest: int, largest: int | None = None) -> int:
    value = plain(value)
    if isinstance(value, bool) or not (isinstance(value, int) or type(value).__name__ == "SymInt"):
        raise TypeError(f"{name} must be an integer, got {shown(value)}")
    if value < smallest:
        raise ValueError(f"{name} must be >= {smallest}, got {value}")
    if largest is not None and value > largest:
        raise ValueError(f"{name} must be <= {largest}, got {value}")
    return value


def flag(name: str, value: Any) -> bool:
    value = plain(value)
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, got {shown(value)}")
    return value


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {shown(value)}")
