"""Operators. Each is passed to an instruction as `op`, or called on tiles to give a new one."""

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from nki_samples.emulator import _isa
from nki_samples.emulator._errors import refuse
from nki_samples.emulator._isa import _check as check
from nki_samples.emulator._language._allocate import copied, ndarray
from nki_samples.emulator._memory import ON_CHIP, PSUM, QUADRANT
from nki_samples.emulator._numbers import INTEGERS, MAXIMUM, MINIMUM, Kind, MathOperator
from nki_samples.emulator._patterns import checked_shape
from nki_samples.emulator._tensor import Tensor


class Unary(MathOperator):
    def __call__(self, x: Tensor, dtype: str | None = None) -> Tensor:
        check.tensor("x", x, ON_CHIP)
        result = ndarray(x.shape, dtype or x.dtype)
        # A "function" is no `op`: AWS builds it from several instructions, and we from one.
        _isa.activation(result, Unary(self.name, "activation", self.ufunc), x)
        return result


class Binary(MathOperator):
    def __call__(self, x: Tensor | float, y: Tensor | float, dtype: str | None = None) -> Tensor:
        tiles = [operand for operand in (x, y) if isinstance(operand, Tensor)]
        if len(tiles) < (2 if self.name == "power" else 1):
            refuse(f"{self} needs a tile in place of a number, got {x!r} and {y!r}")
        widest = max(tiles, key=lambda tile: (tile.dtype not in INTEGERS, tile.itemsize))
        shape = max(tiles, key=lambda tile: tile.size).shape
        result = ndarray(shape, dtype or widest.dtype)
        if len(tiles) == 1:
            reverse = tiles[0] is y
            _isa.tensor_scalar(result, tiles[0], self, x if reverse else y, reverse)
            return result
        # AWS's release notes rule out broadcasting, but its examples repeat a column.
        first, second = (spread(tile, shape) if tile.free_size == 1 else tile for tile in tiles)
        if first.buffer in PSUM and second.buffer in PSUM:
            second = copied(second)
        _isa.tensor_tensor(result, first, second, self)
        return result


def spread(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A view that repeats each partition of `x` along the free axes of `shape`."""
    x = x.reshape(x.shape + (1,) * (len(shape) - x.ndim))
    for dim in range(1, min(x.ndim, len(shape))):
        if x.shape[dim] != shape[dim]:
            x = x.broadcast(dim, shape[dim])
    return x


def broadcast_to(x: Tensor, shape: Sequence[int], dtype: str | None = None) -> Tensor:
    check.tensor("x", x, ON_CHIP)
    shape = checked_shape(shape)
    if len(shape) != x.ndim or any(n not in (1, m) for n, m in zip(x.shape, shape, strict=True)):
        refuse(f"shape must differ from {x} only on axes of length 1, got {shape}")
    if shape == x.shape and dtype in (None, x.dtype):
        return x
    rows = copied(spread(x, shape), dtype)
    if rows.shape == shape:
        return rows
    result = ndarray(shape, rows.dtype)
    for first in range(0, shape[0], QUADRANT):
        _isa.nc_stream_shuffle(result[first : first + QUADRANT], rows, [0] * QUADRANT)
    return result


def where(condition: Tensor, x: Tensor, y: Tensor, dtype: str | None = None) -> Tensor:
    chosen = copied(x, dtype)
    result = copied(y, chosen.dtype)
    _isa.tensor_copy_predicated(result, chosen, not_equal(condition, 0, "uint8"))
    return result


def divide(x: Tensor | float, y: Tensor | float, dtype: str | None = None) -> NoReturn:
    refuse("no engine divides; multiply by nl.reciprocal(y)")


def invert(x: Tensor, dtype: str | None = None) -> Tensor:
    return bitwise_xor(x, -1, dtype)


def logical_not(x: Tensor, dtype: str | None = None) -> Tensor:
    return logical_xor(x, 1, dtype)


def _unary(name: str, formula: Callable[..., np.ndarray], kind: Kind = "activation") -> Unary:
    def ufunc(x: np.ndarray, out: np.ndarray) -> np.ndarray:
        out[...] = formula(x.astype(np.float64))
        return out

    return Unary(name, kind, formula if isinstance(formula, np.ufunc) else ufunc)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _silu_dx(x: np.ndarray) -> np.ndarray:
    return _sigmoid(x) * (1 + x * _sigmoid(-x))


def _normal_cdf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def _normal_pdf(x: np.ndarray) -> np.ndarray:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _gelu_by_tanh(x: np.ndarray) -> np.ndarray:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


add = Binary("add", "arithmetic", np.add, reduces=True)
subtract = Binary("subtract", "arithmetic", np.subtract, reduces=True)
multiply = Binary("multiply", "arithmetic", np.multiply, reduces=True)
maximum = Binary("maximum", "arithmetic", MAXIMUM, reduces=True)
minimum = Binary("minimum", "arithmetic", MINIMUM, reduces=True)
power = Binary("power", "arithmetic", np.power)
equal = Binary("equal", "arithmetic", np.equal)
not_equal = Binary("not_equal", "arithmetic", np.not_equal)
greater = Binary("greater", "arithmetic", np.greater)
greater_equal = Binary("greater_equal", "arithmetic", np.greater_equal)
less = Binary("less", "arithmetic", np.less)
less_equal = Binary("less_equal", "arithmetic", np.less_equal)
logical_and = Binary("logical_and", "arithmetic", np.logical_and, reduces=True)
logical_or = Binary("logical_or", "arithmetic", np.logical_or, reduces=True)
logical_xor = Binary("logical_xor", "arithmetic", np.logical_xor, reduces=True)
bitwise_and = Binary("bitwise_and", "bitwise", np.bitwise_and, reduces=True)
bitwise_or = Binary("bitwise_or", "bitwise", np.bitwise_or, reduces=True)
bitwise_xor = Binary("bitwise_xor", "bitwise", np.bitwise_xor, reduces=True)
left_shift = Binary("left_shift", "bitwise", np.left_shift)
right_shift = Binary("right_shift", "bitwise", np.right_shift)

abs = _unary("abs", np.abs, "unary")
square = _unary("square", np.square, "unary")
reciprocal = _unary("reciprocal", np.reciprocal, "unary")
rsqrt = _unary("rsqrt", lambda x: 1 / np.sqrt(x), "unary")
relu = Unary("relu", "unary", lambda x, out: MAXIMUM(np.float32(0), x, out=out))
copy = _unary("copy", np.positive)
sign = _unary("sign", np.sign)
sqrt = _unary("sqrt", np.sqrt)
exp = _unary("exp", np.exp)
log = _unary("log", np.log)
sin = _unary("sin", np.sin)
arctan = _unary("arctan", np.arctan)
tanh = _unary("tanh", np.tanh)
sigmoid = _unary("sigmoid", _sigmoid)
softplus = _unary("softplus", lambda x: np.logaddexp(0, x))
mish = _unary("mish", lambda x: x * np.tanh(np.logaddexp(0, x)))
silu = _unary("silu", lambda x: x * _sigmoid(x))
silu_dx = _unary("silu_dx", _silu_dx)
erf = _unary("erf", np.vectorize(math.erf))
erf_dx = _unary("erf_dx", lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x))
gelu = _unary("gelu", lambda x: x * _normal_cdf(x))
gelu_dx = _unary("gelu_dx", lambda x: _normal_cdf(x) + x * _normal_pdf(x))
gelu_apprx_tanh = _unary("gelu_apprx_tanh", _gelu_by_tanh)
gelu_apprx_sigmoid = _unary("gelu_apprx_sigmoid", lambda x: x * _sigmoid(1.702 * x))
gelu_apprx_sigmoid_dx = _unary("gelu_apprx_sigmoid_dx", lambda x: _silu_dx(1.702 * x))

negative = _unary("negative", np.negative, "function")
cos = _unary("cos", np.cos, "function")
tan = _unary("tan", np.tan, "function")
ceil = _unary("ceil", np.ceil, "function")
floor = _unary("floor", np.floor, "function")
trunc = _unary("trunc", np.trunc, "function")
