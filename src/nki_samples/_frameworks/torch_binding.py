"""Importing this makes each operator `torch.ops.nki_samples.<name>`, with its derivatives."""

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from itertools import compress
from typing import Any, get_args, get_origin

import torch
from torch import Tensor
from torch.utils.module_tracker import ModuleTracker

from nki_samples._frameworks import rules, xla
from nki_samples._frameworks.torch_state import has_tangent, is_plain, learns, never_traced
from nki_samples._host.arrays import dtype_name, full
from nki_samples._host.observers import announce
from nki_samples._operators import OPERATORS
from nki_samples._operators.base import Apply, Array, Operator, Spec, as_tuple
from nki_samples._runtime.backend import backend

_tracker = ModuleTracker()  # only for `is_bw`, which tells whether a backward pass is running


def apply(operator: Operator, *arguments: Any) -> Any:
    """Call `operator` on tensors, under autograd, `torch.func` and the compilers."""
    if torch.compiler.is_dynamo_compiling():
        from nki_samples._frameworks.dynamo import once

        once(_allow_in_graph)
    return _call(operator.name, *arguments)


def _allow_in_graph() -> None:
    """Dynamo refuses a Function that has a `jvp`; the compiler's next stage traces through it."""
    torch.compiler.allow_in_graph(_call)


def _call(name: str, *arguments: Any) -> Any:
    """A graph can hold an operator's name, but not the operator."""
    operator, function = _REGISTERED[name]
    tensors = [arguments[position] for position in operator.positions]
    needs_gradient = learns(tensors)
    if not needs_gradient and is_plain(tensors):
        # The dispatcher would only pass the call on, and take longer than all the rest of it.
        if operator.mutates:
            torch.autograd.graph.increment_version(tensors[0])
        return _run(operator, arguments)
    if operator.mutates and any(map(has_tangent, tensors)):
        raise ValueError("table and values must need no derivative, got a tangent; use scatter")
    if name == "scatter_" and tensors[0].is_xla:
        return tensors[0].copy_(_call(xla.SCATTER_RETURNED.name, *arguments))
    # An export cannot tell whether it will be trained, so there a gradient records for itself.
    if needs_gradient and operator.recording and not torch.compiler.is_exporting():
        return _call(operator.recording.name, *arguments)[0]
    return function(*arguments)


@never_traced
def _run(operator: Operator, arguments: Sequence[Any]) -> Any:
    announce(operator, arguments, _tracker.is_bw)
    results = operator.run(*arguments)
    # Autograd would refuse an update in place of a result that it knew to be a view.
    if isinstance(results, tuple):
        return tuple(result.detach() for result in results)
    return None if results is None else results.detach()


def _register(operator: Operator) -> Apply:
    def run(*arguments: Any) -> Any:
        if arguments[operator.positions[0]].is_xla:
            announce(operator, arguments, _tracker.is_bw)
            return xla.functionalized(operator.run, *arguments)
        return _run(operator, arguments)

    def fake(*arguments: Any) -> Any:
        """This also serves meta tensors."""
        announce(operator, arguments, _tracker.is_bw)
        named = operator.named(arguments)
        like, specs = named[operator.arrays[0]], operator.results(*named.values())
        if specs is None:
            return None
        results = tuple(full(like, spec.shape, 0, dtype_name(spec)) for spec in as_tuple(specs))
        return results[0] if isinstance(specs, Spec) else results

    parameters = operator.signature.parameters.values()
    run.__annotations__ = {each.name: _with_tensors(each.annotation) for each in parameters}
    run.__annotations__["return"] = _with_tensors(operator.signature.return_annotation)
    run.__signature__ = operator.signature.replace(  # type: ignore[attr-defined]
        parameters=[each.replace(annotation=run.__annotations__[each.name]) for each in parameters],
        return_annotation=run.__annotations__["return"],
    )
    op = _registrar(operator)(f"nki_samples::{operator.name}", mutates_args=operator.mutates)(run)
    op.register_fake(fake)
    if operator.mutates:
        return op
    # An exported program holds the bare operator, and `torch.func` needs the Function.
    function = _function(operator, op)
    op.register_autograd(function.backward, setup_context=function.setup_context)
    return function.apply


def _with_tensors(annotation: Any) -> Any:
    if get_origin(annotation) is tuple:
        return tuple[(Tensor,) * len(get_args(annotation))]  # type: ignore[misc]
    return Tensor if annotation == Array else annotation


def _registrar(operator: Operator) -> Callable[..., Any]:
    """Native torch-neuronx has `nki_op`, which lets torch.compile fuse kernels into its graph."""
    if not operator.reads_elements and find_spec("torch_neuronx") and backend() == "device":
        return getattr(import_module("torch_neuronx"), "nki_op", torch.library.custom_op)
    return torch.library.custom_op


def _function(operator: Operator, op: Apply) -> Any:
    """`operator`'s rules as an autograd Function."""
    names = tuple(operator.signature.parameters)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(*arguments: Any) -> Any:
            if is_plain([arguments[position] for position in operator.positions]):
                return _run(operator, arguments)
            return op(*arguments)

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            named = operator.named(inputs)
            specs = {name: Spec(named[name].shape, named[name].dtype) for name in operator.arrays}
            ctx.specs = named | specs
            saved = rules.to_save(operator, named, as_tuple(output))
            ctx.save_for_backward(*saved)
            ctx.save_for_forward(*saved)
            ctx.set_materialize_grads(False)

        @staticmethod
        def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
            if grad is None:
                return (None,) * len(names)
            needs = list(compress(names, ctx.needs_input_grad))
            call = rules.saved_call(operator, ctx.specs, ctx.saved_tensors, needs)
            grads = operator.gradient(apply, call, grad) if needs else {}
            return tuple(grads[name] if name in needs else None for name in names)

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
            pairs = zip(names, tangents, strict=False)
            given = {name: tangent for name, tangent in pairs if tangent is not None}
            call = rules.saved_call(operator, ctx.specs, ctx.saved_tensors, list(given))
            tangent = rules.tangent(operator, apply, call, given)
            further = [None] * (len(call.results) - 1)
            return (tangent, *further) if further else tangent

        @staticmethod
        def vmap(_: Any, in_dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, int]:
            axes = [in_dims[position] for position in operator.positions]
            return rules.vmap(operator, apply, operator.named(arguments), axes), 0

    # The name shows in `grad_fn` and in profiles.
    return type(type(operator).__name__, (Function,), {})


_REGISTERED = {each.name: (each, _register(each)) for each in (*OPERATORS, xla.SCATTER_RETURNED)}
