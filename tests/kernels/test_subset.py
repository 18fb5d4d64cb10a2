"""Our kernels keep to the Python that the compiler is known to accept.

That is narrower than what the emulator lets through: only what AWS documents, what its own
kernels use, and what a device was seen to compile.
"""

import ast
import builtins
import importlib
import inspect
import math
import pkgutil
from functools import cache
from types import FunctionType, ModuleType

import pytest

from nki_samples.emulator._reach import reachable
from nki_samples.emulator._subset import rejections

PACKAGES = ["nki_samples._kernels", "nki_samples._cli.baselines"]

SYNTAX = set(
    """
    FunctionDef Return Assign AugAssign AnnAssign For While If Assert Expr Pass Break Continue
    BoolOp BinOp UnaryOp IfExp Compare Call keyword Constant JoinedStr FormattedValue
    Attribute Subscript Slice Name List Tuple Dict Load Store
    And Or Not USub Add Sub Mult Div FloorDiv Mod Pow LShift RShift BitAnd BitOr
    Eq NotEq Lt LtE Gt GtE In NotIn
    """.split()
)
BUILTINS = set(
    "abs dict divmod float int isinstance len list max min print range slice str tuple".split()
)
MATH = {"ceil", "floor", "gcd", "sqrt"}
LIST_METHODS = {"append", "extend", "index", "remove", "reverse", "pop"}
METHODS = {
    *LIST_METHODS,
    *("keys", "items", "setdefault"),
    # The other view methods need NKI 0.5.
    *("reshape", "view", "ap", "get_pattern"),
}
MODULES = ("math", "nki")
INT32 = range(-(2**31), 2**31)


def doubts(source, methods):
    """The line and description of everything in a function that is not known to compile."""
    looped = [node.iter for node in source.nodes() if isinstance(node, ast.For)]
    sliced = {name for node in source.nodes() for name in given_a_slice(node)}
    for node in source.nodes():
        doubt = syntax_doubt(node) or name_doubt(source, node, methods)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "range" and node not in looped:
            doubt = "a range outside a `for`"
        if isinstance(node, ast.Attribute) and node.attr in LIST_METHODS:
            if ast.unparse(node.value) in sliced:
                doubt = "a method of a list's slice"
        if isinstance(node, ast.Slice) and node.step:
            doubt = "a slice with a step, which one front end drops"
        if doubt:
            yield getattr(node, "lineno", source.tree.lineno), doubt


def syntax_doubt(node):
    match node:
        case _ if type(node).__name__ not in SYNTAX:
            return f"{type(node).__name__} syntax"
        case ast.FunctionDef(args=args) if args.vararg or args.kwarg or args.posonlyargs:
            return "star or positional-only parameters"
        case ast.keyword(arg=None):
            return "star arguments"
        case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
            return "`else` on a loop"
        case ast.FormattedValue() if node.format_spec or node.conversion != -1:
            return "a format spec or conversion"
        case ast.Tuple(ctx=ast.Store()) if not all(isinstance(e, ast.Name) for e in node.elts):
            return "unpacking into anything but names"
        case ast.Subscript(ctx=ast.Store(), slice=ast.UnaryOp() | ast.Slice()):
            return "assignment to a negative index or a slice"
        case ast.Attribute(ctx=ast.Store()) if not isinstance(node.value, ast.Name):
            return "assignment to an attribute of anything but a name"
        case ast.Dict() if not all(is_string(key) for key in node.keys):
            return "a dict key that is not a string"
        case ast.Constant(value=int(value)) if value not in INT32:
            return "an integer beyond 32 bits"
        case ast.BinOp(ast.Constant(int()), ast.Pow() | ast.LShift(), ast.Constant(int())):
            if eval(ast.unparse(node)) not in INT32:
                return "a power beyond int32"
        case ast.Call(func=ast.Name("isinstance")) if ast.unparse(node.args[1]) != "int":
            return "isinstance of anything but int"
        case ast.Call(func=ast.Name("min" | "max"), args=[_, _, _, *_]):
            return "min or max of more than two"
        case ast.AnnAssign(annotation=ast.Subscript()):
            return "a local annotation that names other types"
        # The parser evaluates `xs[i]` or `f()` first of all in the next statement that it finishes.
        case ast.If(test=header) | ast.While(test=header) | ast.For(iter=header):
            if has_attribute_of_a_result(header):
                return "`xs[i].attr` or `f().attr` in a header"
        case ast.IfExp() | ast.BoolOp() | ast.Assert():
            if any(map(has_attribute_of_a_result, skippable(node))):
                return "`xs[i].attr` or `f().attr` that Python may skip"


def name_doubt(source, node, methods):
    value = source.resolve(node)
    match node:
        case ast.Name() | ast.Attribute() if type(value) is int and value not in INT32:
            return "an integer beyond 32 bits"
        case ast.Name(name) if isinstance(value, ModuleType):
            if not value.__name__.startswith(MODULES):
                return f"the module {name}"
        case ast.Name(name) if value is None and name in vars(builtins):
            if name not in BUILTINS and name not in source.function.__code__.co_varnames:
                return f"the builtin {name}"
        case ast.Attribute(owner, name) if source.resolve(owner) is math and name not in MATH:
            return f"math.{name}"
        case ast.Call(func=ast.Attribute(owner, name)):
            if not isinstance(source.resolve(owner), ModuleType) and name not in METHODS | methods:
                return f"the method {name}"


def given_a_slice(node):
    match node:
        case ast.Assign(value=ast.Subscript(slice=ast.Slice())):
            return map(ast.unparse, node.targets)
    return ()


def skippable(node):
    """The operands that are evaluated only if the first one says so."""
    operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    return operands[1:]


def has_attribute_of_a_result(expression):
    owners = [node.value for node in ast.walk(expression) if isinstance(node, ast.Attribute)]
    return not all(isinstance(owner, ast.Name | ast.Attribute) for owner in owners)


def is_string(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def definitions(module):
    """The functions, kernels and methods that a module defines."""
    for value in vars(module).values():
        if getattr(value, "__module__", None) == module.__name__:
            if isinstance(value, type):
                yield from filter(is_written_out, vars(value).values())
            elif callable(value):
                yield inspect.unwrap(value)


def is_written_out(member):
    return isinstance(member, FunctionType) and reachable(member)[0].tree is not None


def module_names(package):
    paths = getattr(importlib.import_module(package), "__path__", [])
    return [package, *(module.name for module in pkgutil.walk_packages(paths, f"{package}."))]


def doubts_about(*functions):
    sources = reachable(*functions)
    methods = {s.function.__name__ for s in sources if "." in s.function.__qualname__}
    return [
        f"{source.function.__code__.co_filename}:{line}: {doubt}"
        for source in sources
        for line, doubt in doubts(source, methods)
    ]


@cache
def functions_of(package):
    modules = map(importlib.import_module, module_names(package))
    return [function for module in modules for function in definitions(module)]


@pytest.mark.parametrize("package", PACKAGES)
def test_every_function_is_known_to_compile(package):
    functions = functions_of(package)
    assert functions
    found = rejections(*functions) + doubts_about(*functions)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_global_name_has_one_meaning_in_a_kernel(package):
    """The parser's predecessor knew a constant or a function by its bare name, in any module."""
    for kernel in functions_of(package):
        if not hasattr(kernel.__globals__.get(kernel.__name__), "__wrapped__"):
            continue
        meanings = {}
        for source in reachable(kernel):
            for node in source.nodes():
                value = source.resolve(node)
                if isinstance(node, ast.Name) and value is not None:
                    assert meanings.setdefault(node.id, value) == value, (kernel, node.id)


def doubtful(x, *rest):
    (a, b), c = x
    c: list[int] = min(range(a), b, c)
    tail = x[1:]
    x[-1] = tail.pop()
    x.first.size = x[0].size if x else 2**31 - 1
    if x is None or x[0].shape or any(x) or isinstance(x, float):
        return f"{a:3}", {1: b}, math.prod(c), x.permute((1, 0)), 2147483648, inspect


def test_the_check_can_fail():
    assert not rejections(doubtful)
    found = "\n".join(doubts_about(doubtful))
    for expected in (
        *("star or", "unpacking", "Is syntax", "builtin any", "isinstance", "format spec"),
        *("more than two", "local annotation", "range outside", "in a header"),
        *("negative index", "list's slice", "anything but a name", "may skip", "a power"),
        *("dict key", "math.prod", "method permute", "32 bits", "module inspect"),
    ):
        assert expected in found
