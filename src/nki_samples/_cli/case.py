"""One call that `check` compares with its reference or `bench` times, and the ways to make one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

import nki_samples
from nki_samples._cli import rivals
from nki_samples._cli.rehearsal import Rehearsal
from nki_samples._operators.base import as_tuple
from nki_samples._runtime.backend import Target
from nki_samples._runtime.launch import launch

Shape = tuple[int, ...]
Call = Callable[..., Any]

TRN1, TRN2, TRN2_BOTH_CORES = Target("trn1", 1), Target("trn2", 1), Target("trn2", 2)
TARGETS = (TRN1, TRN2, TRN2_BOTH_CORES, Target("trn3", 2))
ALL_TARGETS = tuple(sorted([*TARGETS, Target("trn3", 1)]))


@dataclass(frozen=True)
class Case:
    """Every callable takes the arrays that `inputs` makes anew, or on a device the same as tensors.

    `call` and `reference` give an array or a tuple of arrays, the first of `dtype`.
    """

    name: str
    dtype: str
    inputs: Callable[[], tuple[np.ndarray, ...]]
    call: Call
    reference: Call | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for `check` to print

    bytes: int = 0  # The least that must cross the DMA engines: the roofline's numerator.
    baseline: "Case | None" = None  # The usual method.
    torch_call: Call | None = None  # PyTorch's own operator, which a device times too.
    max_over_roofline: float | None = None  # On one core.
    max_over_baseline: float | None = None  # On one core or two.
    targets: tuple[Target, ...] = TARGETS  # Where it is modelled unless the user names a target.
    group: str = ""  # The rows of one group, dtype and target get a geometric mean.

    def but(self, **fields: Any) -> "Case":
        return replace(self, **fields)


def random(shape: Shape, dtype: str = "float32", seed: int = 0) -> np.ndarray:
    """Standard normal values, or integers over the dtype's whole range."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape, np.float32).astype(dtype)


def random_rows(rows: int, shape: Shape) -> np.ndarray:
    return np.random.default_rng(0).integers(rows, size=shape, dtype=np.int32)


def zeros(shape: Shape, dtype: str = "float32") -> np.ndarray:
    """An array that takes no memory until a case makes its inputs."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def of_call(name: str, call: Call, *arrays: np.ndarray) -> Case:
    """Any call into `functional`, whose dtype and bytes a rehearsal finds."""
    inputs = partial(_copies, arrays)
    rehearsal = Rehearsal(call, *inputs())
    return Case(name, rehearsal.dtype, inputs, call, bytes=rehearsal.forward_bytes)


def function(name: str, reference: Call | None, /, *arrays: np.ndarray, **keywords: Any) -> Case:
    """A call of `functional.<name>`, whose inputs are all its arrays, by position or by keyword.

    The reference gets only PyTorch's arguments and layout.
    """
    by_keyword = {key: value for key, value in keywords.items() if isinstance(value, np.ndarray)}
    options = {key: value for key, value in keywords.items() if key not in by_keyword}

    def call(callee: Call, *inputs: Any) -> Any:
        named = dict(zip(by_keyword, inputs[len(arrays) :], strict=True))
        return callee(*inputs[: len(arrays)], **named, **options)

    ours, theirs = getattr(nki_samples.functional, name), rivals.in_torch(name)
    return of_call(name, partial(call, ours), *arrays, *by_keyword.values()).but(
        reference=reference and partial(call, partial(rivals.with_torch_arguments, reference)),
        options=options,
        torch_call=theirs and partial(call, theirs),
    )


def kernel(name: str, like: Case, **options: Any) -> Case:
    """The work of `like`, from a launch of `nki_samples.<name>`. Options are in its own order."""

    def call(*inputs: Any) -> Any:
        return launch(getattr(nki_samples, name), *inputs, *options.values())

    return like.but(name=name, call=call, options=options)


def backward(case: Case) -> Case:
    """The gradients of a call into `functional`, for timing: their values mean nothing."""
    rehearsal = Rehearsal(case.call, *case.inputs())
    return Case(
        f"{case.name}, backward",
        case.dtype,
        lambda: Rehearsal(case.call, *case.inputs()).backward_inputs,
        rehearsal.backward(),
        bytes=rehearsal.backward_bytes,
        torch_call=case.torch_call and rivals.torch_backward(case.torch_call, case.inputs),
        targets=case.targets,
    )


def gradient(case: Case, reference: Call) -> Case:
    """The gradients of a call that is one operator, for checking.

    `reference` takes the result's gradient, and the call's inputs.
    """
    timed = backward(case)

    def inputs() -> tuple[np.ndarray, ...]:
        assert case.reference
        grad, *others = timed.inputs()
        results = as_tuple(case.reference(*case.inputs()))
        for placeholder, result in zip(others[-len(results) :], results, strict=True):
            placeholder[...] = result
        return random(grad.shape, grad.dtype.name, seed=2), *others

    return timed.but(
        name=f"{case.name} gradient",
        inputs=inputs,
        reference=lambda grad, *_: reference(grad, *case.inputs()),
        options=case.options,
    )


def _copies(arrays: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """New zeros are not even touched until they are used."""
    return tuple(a.copy() if a.flags.writeable else np.zeros(a.shape, a.dtype) for a in arrays)
