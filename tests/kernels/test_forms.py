"""No kernel of ours uses a form that AWS's own kernels avoid, or hides its instructions.

The cases of `check` reach every instruction of every kernel, so a new kernel is covered by itself.
test_subset.py refuses the forms that can be seen in the source.
"""

import ast
import inspect
import os
from copy import deepcopy
from functools import cache, partial
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest

import nki_samples
from nki_samples import functional
from nki_samples._cli.bench import cli as bench
from nki_samples._cli.check import cli as check
from nki_samples._host.chip import OVERRIDE
from nki_samples._runtime import launch as launching
from nki_samples._runtime.backend import CORE_COUNT
from nki_samples._runtime.nki import Tensor, nisa, nki, nl
from nki_samples.emulator._reach import reachable
from nki_samples.emulator._subset import rejections
from nki_samples.emulator._trace import recording
from tests.kernels.test_subset import functions_of

pytestmark = pytest.mark.emulator

KERNELS = "nki_samples._kernels"
MOST_CONSTANTS = 2000
MOST_DMA_DIMENSIONS = 4  # the partitions included
DEEPEST_CALL = 4
# A scatter's sorted walk ends in linked sums, and each of the two takes that many.
DEEPEST_IN_A_SCATTER = 2 * DEEPEST_CALL
SCATTERS = ("atomic_rmw", "atomic_rmw_indirect_indices", "update_copy", "update_rows")
# These only allocate an instruction's result and issue it, so a call of one counts as that.
SHORTHANDS = f"{KERNELS}.shorthands"


def call(function, shape, *args, **options):
    if not hasattr(functional, function.__name__):
        function = partial(launching.launch, function)
    return partial(function, np.broadcast_to(np.float32(0), shape), *args, **options)


def awkward():
    """Calls that tempt a planner: every axis cut at once, long irregular axes, and cut rows."""
    return [
        call(nki_samples.interpolate_trilinear_2x_fwd, (1, 2, 3, 40, 6000), 2),
        call(functional.max_pool3d, (1, 3, 9, 7, 700), 2, channels_last=True),
        call(functional.max_pool3d, (2, 9, 9, 9, 3), 2, return_indices=True, channels_last=True),
        call(functional.avg_pool3d, (2, 5, 5, 5, 700), 3, 1, 1, channels_last=True),
        call(functional.interpolate, (2, 3, 5, 6, 9000), (7, 4, 10_000), mode="trilinear"),
        call(functional.interpolate, (1, 2, 44_101), 16_000, mode="linear"),
        call(functional.adaptive_max_pool1d, (1, 2, 44_101), 16_000),
        call(functional.max_pool2d, (1, 1, 4100, 4100), (2, 1), 1, 0, 2000, return_indices=True),
        call(functional.scatter, (3, 4106), np.int32([2, 0]), np.zeros((2, 4106), np.float32)),
        call(functional.gather, (3, 4106), np.int32([2, 0])),
    ]


def checked():
    return [partial(case.call, *case.inputs()) for case in check.all_cases()]


def benchmarked():
    cases = [case for cases in bench.all_cases().values() for case in cases]
    return (partial(case.call, *case.inputs()) for case in cases if case.dtype == "float32")


def launches_of(calls, chip, cores):
    """The kernel, arguments and instructions of each launch."""
    environment = patch.dict(os.environ, {OVERRIDE: chip, CORE_COUNT: cores})
    for function in calls:
        spy = patch.object(launching, "_call", wraps=launching._call)
        with environment, spy as called, patterns_of_views_refused(), recording() as launches:
            function()
        for made, launch in zip(called.call_args_list, launches, strict=True):
            yield *made.args[:2], [step for trace in launch.cores for step in trace]


def patterns_of_views_refused():
    """AWS's kernels only slice what `view` gives, and NKI 0.3's guide allows it no `ap`."""
    views, plain_view = {}, Tensor.view

    def view(tensor, dtype):
        result = plain_view(tensor, dtype)
        views[id(result)] = result
        return result

    def checked_method(method):
        def call(tensor, *args, **options):
            assert id(tensor) not in views, f"`{method.__name__}` of a `view`"
            return method(tensor, *args, **options)

        return call

    ap, reshape = checked_method(Tensor.ap), checked_method(Tensor.reshape)
    return patch.multiple(Tensor, view=view, ap=ap, reshape=reshape)


def faults(kernel, arguments, instructions):
    if any(argument is None for argument in leaves(arguments)):
        yield "None as an argument"
    if sum(not hasattr(leaf, "shape") for leaf in leaves(arguments)) > MOST_CONSTANTS:
        yield "too many constants"
    deepest = DEEPEST_IN_A_SCATTER if kernel.__name__ in SCATTERS else DEEPEST_CALL
    if depth(inspect.unwrap(kernel)) > deepest:
        yield "instructions too many calls deep"
    for step in instructions:
        if step.engine == "dma":
            yield from (f"{step}: {fault}" for fault in dma_faults(step))


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return leaves(list(vars(value).values())) if isinstance(value, nl.NKIObject) else [value]


def dma_faults(step):
    views = step.writes + step.reads
    if max(view.ndim for view in views) > MOST_DMA_DIMENSIONS:
        yield "too many dimensions"
    tiles = [view for view in views if view.allocation.on_chip]
    for view in (view for view in views if not view.allocation.on_chip):
        if view.vector_offset is not None:
            batched = view.vector_offset.shape[1] > 1  # which has no other form
            if view.ndim == 2 and view.shape[1] > view.strides[0] and not batched:
                yield "a 2-D indirect pattern wider than a row"
        elif tiles and step.name != "dma_transpose" and outermost_run(view) % tiles[0].shape[0]:
            yield "two HBM dimensions feed the partitions"


def outermost_run(view):
    """The length of the first dimension, with those after it that continue it evenly."""
    dimensions = [pair for pair in zip(view.shape, view.strides, strict=True) if pair[0] > 1]
    length = dimensions[0][0] if dimensions else 1
    for (_, outer_stride), (count, stride) in pairwise(dimensions):
        if outer_stride != count * stride:
            break
        length *= count
    return length


@cache
def depth(function):
    """How many calls lie between a function and its deepest instruction, or -1 if it has none."""
    source, deepest = reachable(function)[0], -1
    for node in source.nodes():
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func)
            if name.startswith("nisa.") and not name.startswith("nisa.get_"):
                deepest = max(deepest, 0)
            for callee in callees(source, node.func):
                if depth(callee) >= 0:
                    is_instruction = callee.__module__ == SHORTHANDS and depth(callee) == 0
                    deepest = max(deepest, 0 if is_instruction else depth(callee) + 1)
    return deepest


def callees(source, called):
    """The functions of ours that a call may run. A method may be that of any class."""
    ours = functions_of(KERNELS)
    value = inspect.unwrap(source.resolve(called))
    if value is None and isinstance(called, ast.Attribute):
        return [method for method in filter(is_method, ours) if method.__name__ == called.attr]
    function = value.__init__ if isinstance(value, type) else value
    return [function] if function in ours else []


def is_method(function):
    return "." in function.__qualname__


@pytest.mark.parametrize(
    ("calls", "chip", "cores"),
    [
        (checked, "trn1", "1"),
        (checked, "trn2", "2"),
        (awkward, "trn1", "1"),
        pytest.param(awkward, "trn2", "2", marks=pytest.mark.slow),
        pytest.param(benchmarked, "trn2", "1", marks=pytest.mark.slow),
    ],
)
def test_no_banned_form(calls, chip, cores):
    found = {
        f"{kernel.__name__}: {fault}"
        for kernel, *launch in launches_of(calls(), chip, cores)
        for fault in faults(kernel, *launch)
    }
    assert not found, "\n".join(sorted(found))


@pytest.mark.parametrize(
    "name", ["interpolate_bilinear_2x_fwd", "interpolate_trilinear_2x_fwd", "tensor_avgpool_kernel"]
)
def test_the_named_kernels_are_shallower_still(name):
    assert 0 < depth(inspect.unwrap(getattr(nki_samples, name))) <= 2


class Watched(ast.NodeTransformer):
    """Spells `a == b` as `(left := a) == compared(left, b)`, and likewise `!=`, `<=` and `>`."""

    def visit_Compare(self, node):
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        for at, op in enumerate(node.ops):
            if isinstance(op, ast.Eq | ast.NotEq | ast.LtE | ast.Gt):
                name = f"left_{node.lineno}_{node.col_offset}_{at}"
                operands[at] = ast.NamedExpr(ast.Name(name, ast.Store()), operands[at])
                pair = [ast.Name(name, ast.Load()), operands[at + 1]]
                operands[at + 1] = ast.Call(ast.Name("compared", ast.Load()), pair, [])
        return ast.copy_location(ast.Compare(operands[0], node.ops, operands[1:]), node)


@pytest.mark.slow
def test_no_float_is_compared_with_an_equal_integer(monkeypatch):
    """To the parser's predecessor they differ, and then the first is the greater."""
    found = set()

    def compared(left, right):
        if {type(left), type(right)} == {int, float} and left == right:
            found.add(inspect.currentframe().f_back.f_code.co_name)
        return right

    rejections(*functions_of(KERNELS))  # This respells them too, once and for good.
    for function in functions_of(KERNELS):
        tree = Watched().visit(deepcopy(reachable(function)[0].tree))
        module = ast.fix_missing_locations(ast.Module([tree], []))
        constants = compile(module, function.__code__.co_filename, "exec").co_consts
        monkeypatch.setattr(function, "__code__", next(filter(inspect.iscode, constants)))
        monkeypatch.setitem(function.__globals__, "compared", compared)
    assert list(launches_of(checked(), "trn2", "2"))
    assert not found


@nki.jit
def banned(table, rows, constants, nothing):
    result = nl.ndarray((6, 8), dtype=table.dtype, buffer=nl.shared_hbm)
    tile = nl.ndarray((6, 8), dtype=table.dtype, buffer=nl.sbuf)
    starts = nl.ndarray((6, 1), dtype=rows.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=starts, src=rows)
    nisa.dma_copy(dst=tile, src=table.ap(pattern=[[40, 2], [8, 3], [1, 8]]))
    nisa.dma_copy(dst=tile, src=table.ap(pattern=[[4, 6], [1, 8]], vector_offset=starts))
    nisa.dma_copy(dst=tile, src=table.ap(pattern=[[4, 6], [20, 2], [9, 2], [3, 2], [1, 1]]))
    nisa.dma_copy(dst=result, src=tile)
    return result


def test_each_form_is_found():
    arguments = np.zeros((20, 4), np.float32), np.zeros((6, 1), np.int32), ((0, 1),) * 1001, None
    (launch,) = launches_of([partial(launching.launch, banned, *arguments)], "trn1", "1")
    assert [fault.rpartition(": ")[2] for fault in faults(*launch)] == [
        "None as an argument",
        "too many constants",
        "two HBM dimensions feed the partitions",
        "a 2-D indirect pattern wider than a row",
        "too many dimensions",
    ]
