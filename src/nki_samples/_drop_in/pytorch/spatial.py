"""ATen's resizing, pooling and sampling, forward and backward, as calls of our operators."""

import re
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.operator_schemas import get_signature_for_torch_op

from nki_samples._drop_in.pytorch.tensors import check_not_uint8, laid_out, order_like
from nki_samples._frameworks import apply
from nki_samples._operators.max_pool.operator import (
    MAX_POOL,
    MAX_POOL_GRADIENT,
    MAX_POOL_WITH_INDICES,
)
from nki_samples._operators.resample.operation import Operation
from nki_samples._operators.resample.operator import RESAMPLE
from nki_samples._operators.sample import operator as sample
from nki_samples._operators.sample.sampling import MODES, PADDING_MODES
from nki_samples.functional._max_pool import adaptive_max_pooling, max_pooling
from nki_samples.functional._pool import adaptive_pooling, pooling
from nki_samples.functional._resize import interpolation
from nki_samples.functional._sample import sampling

_NAME = re.compile(
    r"_?(?P<stem>upsample_[a-z_]+?|(?:adaptive_)?(?:avg|max)_pool|grid_sampler)_?"
    r"(?:(?P<dims>[123])d)?(?P<variant>_aa|_with_indices)?(?P<backward>_backward)?"
)


class Spatial(NamedTuple):
    """The parts of an ATen operator's name."""

    stem: str
    dims: int  # 0 where the input's rank says
    variant: str | None
    backward: bool

    @property
    def is_adaptive(self) -> bool:
        return self.stem.startswith("adaptive")

    @property
    def name(self) -> str:
        """As `torch.nn.functional` has it."""
        if self.stem.endswith("pool"):
            forward = f"{self.stem}{self.dims}d"
        else:
            forward = "grid_sample" if self.stem == "grid_sampler" else "interpolate"
        return f"{forward} backward" if self.backward else forward


def find(aten_name: str) -> Spatial | None:
    if parts := _NAME.fullmatch(aten_name):
        stem, dims, variant, backward = parts.groups()
        return Spatial(stem, int(dims or 0), variant, bool(backward))
    return None


def run(operator: Spatial, func: Any, args: Any, assume_finite: bool) -> Any:
    """Check a call of the ATen operator `func` as `functional` would, and make it."""
    defaults = _defaults(func)
    named = defaults | dict(zip(defaults, args, strict=False))
    # A backward operator takes this beside the arguments of the forward one.
    grad = named.pop("grad_output", None)
    if operator.stem == "grid_sampler":
        return _grid_sample(grad, **named)
    if operator.stem.startswith("upsample"):
        return _upsample(operator, grad, assume_finite, named)
    if operator.is_adaptive and grad is not None:
        named["output_size"] = grad.shape[-operator.dims :]
    pool = _max_pool if operator.stem.endswith("max_pool") else _average_pool
    return pool(operator, grad, assume_finite, **named)


@cache
def _defaults(func: Any) -> dict[str, Any]:
    signatures: Any = get_signature_for_torch_op(func)
    return {name: parameter.default for name, parameter in signatures[0].parameters.items()}


def _grid_sample(grad: Tensor | None, input: Tensor, grid: Tensor, **named: Any) -> Any:
    if grid.dtype != input.dtype:  # which only `functional` takes
        raise TypeError(f"grid must be {input.dtype}, as input is, got {grid.dtype}")
    mode = dict(enumerate(MODES)).get(named["interpolation_mode"])
    padding = dict(enumerate(PADDING_MODES)).get(named["padding_mode"])
    fields = sampling(input, grid, mode, padding, named["align_corners"])
    if grad is None:
        return apply(sample.GRID_SAMPLE, input, grid, *fields)
    needs = list(compress(("input", "grid"), named["output_mask"]))
    grads = sample.gradients(apply, grad, input, grid, fields, needs)
    # PyTorch's `vmap` counts on a gradient for the grid, wanted or not.
    return grads.get("input"), grads["grid"] if "grid" in grads else torch.zeros_like(grid)


def _max_pool(
    operator: Spatial, grad: Tensor | None, assume_finite: bool, input: Tensor, **named: Any
) -> Any:
    indices = named.pop("indices", None)
    describe = adaptive_max_pooling if operator.is_adaptive else max_pooling
    fields = describe(input, operator.dims, **named)
    order = order_like(input) if input.ndim == operator.dims + 2 else None
    if operator.dims == 3 and operator.is_adaptive:
        order = None
    elif operator.dims == 3 and not input.is_contiguous() and input.ndim == 4:
        # One volume on its own keeps its channels last too.
        order = [1, 2, 3, 0] if input.movedim(0, -1).is_contiguous() else None

    if grad is not None:
        return laid_out(apply(MAX_POOL_GRADIENT, grad, indices.int(), *fields), order)
    if not (operator.is_adaptive or operator.variant):
        return laid_out(apply(MAX_POOL, input, *fields, assume_finite), order)
    values, indices = apply(MAX_POOL_WITH_INDICES, input, *fields, assume_finite)
    return laid_out(values, order), laid_out(indices.long(), order)


def _average_pool(
    operator: Spatial, grad: Tensor | None, assume_finite: bool, input: Tensor, **named: Any
) -> Tensor:
    describe = adaptive_pooling if operator.is_adaptive else pooling
    operation = describe(input, operator.dims, **named, assume_finite=assume_finite)
    # PyTorch's 3-D average pooling does not keep the input's layout.
    order = None if operator.dims == 3 else order_like(input)
    return laid_out(_resample(operation, input, grad), order)


def _upsample(
    operator: Spatial, grad: Tensor | None, assume_finite: bool, named: dict[str, Any]
) -> Tensor:
    if grad is None:
        input = named["input"]
    else:
        input = torch.empty(named["input_size"], dtype=grad.dtype, device="meta")
    check_not_uint8(input)
    operation = interpolation(
        input,
        size=named["output_size"],
        scale_factor=named.get("scale_factors"),
        mode=operator.stem.removeprefix("upsample_").replace("_", "-"),
        align_corners=named.get("align_corners"),
        recompute_scale_factor=None,
        antialias=operator.variant == "_aa",
        assume_finite=assume_finite,
    )
    # Under autograd, PyTorch has turned scale_factor into a size and one scale an axis.
    if scales := [max(named[name] or 0.0, 0.0) for name in named if name.startswith("scales")]:
        operation = operation._replace(scales=scales)
    return laid_out(_resample(operation, input, grad), order_like(input if grad is None else grad))


def _resample(operation: Operation, input: Tensor, grad: Tensor | None) -> Tensor:
    if grad is None:
        return apply(RESAMPLE, input, *operation)
    return apply(RESAMPLE, grad, *operation.gradient())
