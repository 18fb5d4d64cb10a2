"""How much Python a kernel may use: all of it under NKI 0.7's tracer, a subset under the parser.

The parser of NKI 0.3 to 0.6 interprets a kernel's source itself, so what runs here, and in AWS's
simulator, need not compile. Constructs whose fate is unknown are let through.
"""

import ast
import inspect
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from nki_samples.emulator._errors import NkiValidationError, kernel_line
from nki_samples.emulator._language import NKIObject
from nki_samples.emulator._reach import Source, parse, reachable
from nki_samples.emulator._trace import CORE

FRONTEND = "NKI_COMPILER_FRONTEND"

_LOOP = "build the result in a `for` loop"
_HELPER = "define a function at module level and pass it what it needs"
_REJECTED: dict[type[ast.AST], tuple[str, str]] = {
    ast.ListComp: ("a list comprehension", _LOOP),
    ast.SetComp: ("a set comprehension", _LOOP),
    ast.DictComp: ("a dict comprehension", _LOOP),
    ast.GeneratorExp: ("a generator expression", _LOOP),
    ast.Yield: ("a generator (`yield`)", "return a list"),
    ast.YieldFrom: ("a generator (`yield from`)", "return a list"),
    ast.Lambda: ("a `lambda`", _HELPER),
    ast.Try: ("`try`", "test the condition with `if`"),
    ast.TryStar: ("`try`", "test the condition with `if`"),
    ast.Raise: ("`raise`", "use `assert`"),
}
_TAKE_INNER_FUNCTIONS = {"fori_loop", "while_loop"}
_WATCHED = "@watched"  # a global that no program can spell

_known_rejections: WeakKeyDictionary[Callable[..., Any], list[str]] = WeakKeyDictionary()
_warned: WeakSet[Callable[..., Any]] = WeakSet()


def check_python(kernel: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    if _frontend() == "tracer":
        return
    with_code = [arg for arg in arguments.values() if callable(arg) or isinstance(arg, NKIObject)]
    if not with_code and kernel not in _known_rejections:
        _known_rejections[kernel] = rejections(kernel)
    found = rejections(kernel, *with_code) if with_code else list(_known_rejections[kernel])
    for name, value in arguments.items():
        if isinstance(value, list):
            found.append(f"{kernel.__name__}: {name} must be a tuple or an array, got a list")
    report(kernel, found)


def _frontend() -> str:
    frontend = os.environ.get(FRONTEND, "")
    if frontend not in ("", "custom", "tracer"):
        raise ValueError(f"{FRONTEND} must be custom or tracer, got {frontend!r}")
    return frontend


def report(kernel: Callable[..., Any], found: list[str]) -> None:
    """Warn once of what the parser would refuse, refuse it, or say nothing, as `FRONTEND` asks."""
    problems = "\n".join(dict.fromkeys(found))
    if problems and _frontend() == "custom":
        raise NkiValidationError(problems)
    if problems and not _frontend() and kernel not in _warned:
        warnings.warn(
            f"{kernel.__name__} needs NKI 0.7's tracer; the parser of NKI 0.3 to 0.6 would refuse "
            f"it. {FRONTEND}=tracer silences this, and custom makes it an error.\n{problems}",
            stacklevel=4,
        )
        _warned.add(kernel)


def rejections(function: object, *arguments: object) -> list[str]:
    """A message for each rejected construct that the kernel reaches.

    Functions and objects among the launch's `arguments` are followed too. From now on their
    slices are watched, since only a trace can judge those.
    """
    sources = reachable(function, *arguments)
    for source in sources:
        _watch_slices(source)
    problems = (
        f"{source.function.__code__.co_filename}:{line}: in {source.function.__name__}: "
        f"the NKI compiler rejects {construct}; {remedy}"
        for source in sources
        for line, construct, remedy in _rejected(source)
    )
    return list(dict.fromkeys(problems))


def _rejected(source: Source) -> Iterator[tuple[int, str, str]]:
    """The line, the name and the remedy of each rejected construct in one function."""
    if source.tree is None:
        line = source.function.__code__.co_firstlineno
        yield line, "a function without source, such as one made by `exec`", "define it in a file"
        return
    nodes = list(source.nodes())
    inner = {node.name for node in nodes[1:] if isinstance(node, ast.FunctionDef)}
    loop_bodies = {body for node in nodes for body in _loop_bodies(node)}
    captured = {
        name for name, value in source.captured().items() if not isinstance(value, ModuleType)
    }
    for node in nodes:
        line = getattr(node, "lineno", 0)
        if type(node) in _REJECTED:
            yield line, *_REJECTED[type(node)]
        elif isinstance(node, ast.FunctionDef):
            for parameter in node.args.kwonlyargs:
                construct = f"the keyword-only parameter `{parameter.arg}`"
                yield parameter.lineno, construct, "drop the `*`"
        elif isinstance(node, ast.For) and isinstance(node.target, ast.Tuple | ast.List):
            yield line, "a tuple as the target of `for`", "unpack inside the loop"
        elif isinstance(node, ast.Assign) and any(map(_unpacks_into_subscript, node.targets)):
            yield line, "unpacking into a subscript", "assign each element by itself"
        elif isinstance(node, ast.AnnAssign) and _means_any(source, node.annotation):
            yield line, "a local variable annotated `Any` or `Tensor`", "drop the annotation"
        elif isinstance(node, ast.Name) and node.id in captured:
            yield line, f"a closure (`{node.id}` belongs to an enclosing function)", _HELPER
        elif isinstance(node, ast.Name) and node.id in inner and node not in loop_bodies:
            yield line, f"calling the nested function `{node.id}`", _HELPER


def _means_any(source: Source, annotation: ast.expr) -> bool:
    """`Tensor` is the usual alias of `Any`, since NKI's own class has moved between releases."""
    return any(
        source.resolve(node) is Any or getattr(node, "id", None) in ("Any", "Tensor")
        for node in ast.walk(annotation)
    )


def _loop_bodies(node: ast.AST) -> list[ast.expr]:
    """The arguments of a device loop, the one place where a nested function is accepted."""
    if not isinstance(node, ast.Call):
        return []
    if ast.unparse(node.func).rpartition(".")[2] not in _TAKE_INNER_FUNCTIONS:
        return []
    return [*node.args, *(keyword.value for keyword in node.keywords)]


def _unpacks_into_subscript(target: ast.expr) -> bool:
    return isinstance(target, ast.Tuple | ast.List) and any(
        isinstance(element, ast.Subscript) or _unpacks_into_subscript(element)
        for element in target.elts
    )


def _watch_slices(source: Source) -> None:
    """Notice a list or tuple sliced past its end, which the parser refuses and Python clips.

    Lengths are known only while a kernel is traced, and Python has no hook for slicing. So a
    function is given the code of its own source with `xs[a:b]` spelt as `_watched(xs)[a:b]`.
    Code that is not what its file now compiles to is left alone.
    """
    function = source.function
    if _slicings(source.nodes()):
        text = "".join(inspect.findsource(function.__code__)[0])
        if watching := _respelt(text, function.__code__.co_filename).get(function.__code__):
            function.__globals__[_WATCHED] = _watched
            function.__code__ = watching


def _slicings(nodes: Iterator[ast.AST]) -> list[ast.Subscript]:
    subscripts = [node for node in nodes if isinstance(node, ast.Subscript)]
    return [s for s in subscripts if isinstance(s.slice, ast.Slice) and isinstance(s.ctx, ast.Load)]


@cache
def _respelt(text: str, file: str) -> dict[CodeType, CodeType]:
    """For the code of each of a file's functions, the same with its slices watched."""
    module = parse(text)
    plain = _functions(compile(module, file, "exec", dont_inherit=True))
    for node in _slicings(ast.walk(module)):
        node.value = ast.Call(ast.Name(_WATCHED, ast.Load()), [node.value], [])
    watching = compile(ast.fix_missing_locations(module), file, "exec", dont_inherit=True)
    return dict(zip(plain, _functions(watching), strict=True))


def _functions(code: CodeType) -> list[CodeType]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return inner + [function for outer in inner for function in _functions(outer)]


def _watched(value: Any) -> Any:
    core = CORE.get()
    return _Watched(value, core.rejected) if core and isinstance(value, list | tuple) else value


@dataclass
class _Watched:
    items: Sequence[Any]
    problems: list[str]

    def __getitem__(self, key: slice) -> Sequence[Any]:
        result, length = self.items[key], len(self.items)
        if max(abs(key.start or 0), abs(key.stop or 0)) > length:
            file, line = kernel_line()
            self.problems.append(
                f"{file}:{line}: the NKI compiler rejects a slice past the end of a list or "
                "tuple; clip its bounds with `min`"
            )
        return result
