"""Notes our own calls in a JAX program, and those that `with_kernels` would take."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, primitives

from nki_samples._drop_in.estimate.notes import Notes
from nki_samples._drop_in.jax.rewrite import RULES, replacement
from nki_samples._frameworks import jax_binding

# Those that may hold a program even where `jit` is off.
_NESTING = ("jit", "pjit", "scan", "while", "cond")
_noted_in: ContextVar[Notes | None] = ContextVar("noted_in", default=None)


def has_shapes(arguments: Any) -> bool:
    return any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(arguments))


def note_traced(notes: Notes, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
    """With no values to decide them, each branch and each `while_loop`'s body counts once."""
    leaves, tree = jax.tree.flatten((args, kwargs))

    def call(*tracers: Any) -> None:
        given = iter(tracers)
        filled = [next(given) if has_shapes(leaf) else leaf for leaf in leaves]
        args, kwargs = jax.tree.unflatten(tree, filled)
        function(*args, **kwargs)

    _note_within(notes, jax.make_jaxpr(call)(*filter(has_shapes, leaves)), backward=False)


def as_jit_passes(function: object, arguments: Any) -> Any:
    """While `jit` is off, nothing else turns a jitted function's NumPy arrays into JAX's."""
    if not isinstance(function, jax.stages.Wrapped):
        return arguments
    return jax.tree.map(lambda x: jax.device_put(x) if isinstance(x, np.ndarray) else x, arguments)


@contextmanager
def noting(notes: Notes) -> Iterator[None]:
    """JAX runs one primitive at a time, so loops and branches count as often as they really run."""
    known = (*vars(jax.lax).values(), *vars(primitives).values(), *vars(jax_binding).values())
    with ExitStack() as stack:
        for primitive in {each for each in known if isinstance(each, Primitive)}:
            if primitive.name in (*RULES, *_NESTING, "nki_samples"):
                stack.callback(primitive.def_impl, primitive.impl)
                primitive.def_impl(partial(_run, primitive, primitive.impl))
        stack.callback(_noted_in.reset, _noted_in.set(notes))
        stack.enter_context(jax.disable_jit())
        yield


def _run(primitive: Primitive, theirs: Callable[..., Any], *arrays: Any, **params: Any) -> Any:
    if (notes := _noted_in.get()) is None:
        return theirs(*arrays, **params)
    backward = _is_backward(source_info_util.current_name_stack())
    token = _noted_in.set(None)
    try:
        _note(notes, primitive, list(map(jax.typeof, arrays)), params, backward)
        with notes.apart():
            return theirs(*arrays, **params)
    finally:
        _noted_in.reset(token)


def _note(notes: Notes, primitive: Primitive, avals: Any, params: Any, backward: bool) -> None:
    if primitive.name == "nki_samples":
        bound = params["bound"]
        notes.observe(bound.operator, [*bound.named(avals).values()], backward)
    elif primitive.name == "nki_samples_derivative":
        tangent = jax.make_jaxpr(partial(primitive.impl, **params))(*avals)
        _note_within(notes, tangent, backward=False)
    elif primitive.name in RULES:
        with notes.as_one(backward):
            _note_within(notes, replacement(notes, primitive.name, avals, params), backward)
    else:
        with notes.apart() as inner:
            _note_within(notes, tuple(params.values()), backward)
        trips = params["length"] if primitive.name == "scan" else 1
        notes.notes += [note._replace(repeats=note.repeats * trips) for note in inner if trips]


def _note_within(notes: Notes, value: Any, backward: bool) -> None:
    """`value` is a program, or any other parameter of a primitive."""
    if isinstance(value, (Jaxpr, ClosedJaxpr)):
        for equation in value.eqns:
            avals = [operand.aval for operand in equation.invars]
            transposed = _is_backward(equation.source_info.name_stack, backward)
            _note(notes, equation.primitive, avals, equation.params, transposed)
    elif type(value) is tuple:
        for part in value:
            _note_within(notes, part, backward)


def _is_backward(name_stack: Any, outer: bool = False) -> bool:
    """A checkpoint repeats its forward pass within the backward one."""
    names = [entry.name for entry in name_stack.stack]
    return (outer or "transpose" in names) and "rematted_computation" not in names
