"""What an operator tells the frameworks: how it runs, its results, derivatives and batching."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cache, reduce
from importlib import import_module
from operator import add
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

from nki_samples._host.arrays import astype, dtype_name, namespace
from nki_samples._operators.shapes import size_problem

#: Marks a parameter or result of `Operator.run` as an array of any framework.
Array = Annotated[Any, "array"]

#: `apply(operator, *arguments)` calls an operator in the framework that is asking. Rules call
#: operators only through it, so that they can be differentiated, batched and compiled in turn.
Apply = Callable[..., Any]


class Spec(NamedTuple):
    """An array without its elements."""

    shape: tuple[int, ...]
    dtype: Any  # a name, or any framework's dtype


class Call(SimpleNamespace):
    """What a rule knows of a call. Each argument is an attribute, such as `call.rows`.

    For a derivative, an array that `Operator.saves` did not name may be just its `Spec`.
    """

    def __init__(
        self, arguments: dict[str, Any], results: Sequence[Array] = (), needs: Collection[str] = ()
    ) -> None:
        super().__init__(**arguments)
        self.arguments = arguments
        self.results = results  # a sequence even of one, with None for each that is not saved
        self.needs = needs  # the arrays with respect to which the derivative is taken

    def replaced(self, **changes: Any) -> list[Any]:
        """The arguments in order, with some changed."""
        return list((self.arguments | changes).values())

    def record(self, kind: Any) -> Any:
        """The NamedTuple of that kind whose fields are among the arguments."""
        return kind(*[self.arguments[field] for field in kind._fields])


class Operator:
    """One operation. A subclass gives `name`, `run` and `results`, and the rules that it has.

    `run` launches the kernels. Its annotations are the operator's signature: each parameter is an
    `Array` or a constant (int, float, bool, str, `int | None`, `Sequence[int]`, `Sequence[float]`),
    and it returns new contiguous arrays, as `Array` or `tuple[Array, Array]`. It gets no int64,
    which a device narrows unchecked. On a device it may get JAX's tracers, so it neither reads
    elements nor assigns to them. Programs saved by `torch.export` hold the signature: add
    parameters last, with defaults.

    `results` takes the same arguments, of whose arrays it may use only `shape` and `dtype`, and
    returns a `Spec` for each result. Sizes may be symbolic there and in every rule.
    """

    name: str
    run: Callable[..., Any]
    results: Callable[..., Any]

    #: The arrays that `run` updates. Such an operator returns None, and has no rules.
    mutates: tuple[str, ...] = ()
    #: Whether `run` reads elements on the host, so that no compiler may look inside it.
    reads_elements = False
    #: An operator with the same parameters and first result, and further results that its
    #: derivatives need, such as the positions of maxima. It stands in when a derivative is wanted.
    recording: "Operator | None" = None
    #: The arrays whose elements the derivatives need. "results" stands for the result or, of
    #: several, for all but the first, which a model may then update in place.
    saved: tuple[str, ...] = ()
    #: An array that `batch` does not repeat for calls that share it.
    shared = ""

    def __init__(self) -> None:
        self.signature = inspect.signature(self.run)
        parameters = self.signature.parameters
        self.arrays = tuple(name for name in parameters if parameters[name].annotation == Array)
        self.positions = tuple(map(list(parameters).index, self.arrays))
        self._defaults = {name: parameter.default for name, parameter in parameters.items()}

    def __repr__(self) -> str:
        return self.name

    def named(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """Every argument by name, defaults included."""
        return self._defaults | dict(zip(self._defaults, arguments, strict=False))

    def saves(self, *arguments: Any) -> Collection[str]:
        """`saved`, for one call."""
        return self.saved

    def gradient(self, apply: Apply, call: Call, grad: Array) -> dict[str, Array]:
        """The gradient of each array in `call.needs`, by name, from that of the first result.

        Any further results are integers.
        """
        raise TypeError(f"{self.name} must not be differentiated, as it has no derivative")

    def tangent(self, apply: Apply, call: Call, tangents: dict[str, Array]) -> Array:
        """The forward derivative of the first result, from a tangent for every float array.

        This default is for an operator that is linear in each.
        """
        changes = [{name: tangents[name]} for name in call.needs]
        return reduce(add, [apply(self, *call.replaced(**change)) for change in changes])

    def batch(self, apply: Apply, size: int, call: Call) -> Any:
        """The results of `vmap` from one call, in any shape. None where no one call will do."""
        return None

    def vmap(self, apply: Apply, size: int, *arguments: Any) -> Any:
        """`size` calls: at once where `batch` and the size limit allow, else one after another.

        Each array has a new first axis: of `size`, or of 1 where all calls share the array. Each
        result has one of `size`.
        """
        call = Call(self.named(arguments))
        arrays = {name: call.arguments[name] for name in self.arrays}
        each = {name: Spec(array.shape[1:], array.dtype) for name, array in arrays.items()}
        specs = as_tuple(self.results(*call.replaced(**each)))
        repeated = [each[name] for name in each if name != self.shared or arrays[name].shape[0] > 1]
        fits = not any(size_problem("", (size, *spec.shape), 4) for spec in (*repeated, *specs))
        joined = self.batch(apply, size, call) if size != 0 and fits else None
        if joined is not None:
            pairs = zip(as_tuple(joined), specs, strict=True)
            results = [result.reshape(size, *spec.shape) for result, spec in pairs]
        elif size == 0:
            results = [_no_results(arrays.values(), spec) for spec in specs]
        else:
            turns = []
            for turn in range(size):
                own = {name: array[turn % array.shape[0]] for name, array in arrays.items()}
                turns.append(as_tuple(apply(self, *call.replaced(**own))))
            results = [namespace(parts[0]).stack(parts) for parts in zip(*turns, strict=True)]
        return results[0] if len(results) == 1 else tuple(results)


class Stackable(Operator):
    """Its arrays may have further leading axes, which its results then have too."""

    def batch(self, apply: Apply, size: int, call: Call) -> Any:
        stacked = {name: _for_each_call(call.arguments[name], size) for name in self.arrays}
        return apply(self, *call.replaced(**stacked))


@cache
def launchers(module: str) -> Any:
    """A module of this package, imported only for a launch: loading a kernel fixes the back end."""
    return import_module(f"{__package__}.{module}")


def as_tuple(results: Any) -> tuple[Any, ...]:
    """An operator's results or their `Spec`s, as a tuple even of one."""
    return results if type(results) is tuple else (results,)


def fold(array: Array, size: int, axis: int = 0) -> Array:
    """An array of `Operator.vmap`, with the calls in order along one of its own axes."""
    shape = list(array.shape[1:])
    shape[axis] *= size
    return namespace(array).moveaxis(_for_each_call(array, size), 0, axis).reshape(shape)


def _for_each_call(array: Array, size: int) -> Array:
    return namespace(array).broadcast_to(array, (size, *array.shape[1:]))


def _no_results(arrays: Collection[Array], spec: Spec) -> Array:
    """Those of no calls at all, made from the arrays so that gradients still pass."""
    parts = [astype(array[:0].reshape(0, *spec.shape), dtype_name(spec)) for array in arrays]
    return namespace(parts[0]).concat(parts)
