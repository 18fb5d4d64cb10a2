"""Unmodified PyTorch code that is compiled or exported inside `use_kernels`."""

import re
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from nki_samples import functional, use_kernels
from tests.drop_in.pytorch.support import (
    Compiler,
    Module,
    data,
    every_layer,
    ours,
    result_and_gradient,
    theirs,
)
from tests.functional.spatial.oracles import random_like
from tests.support import assert_close

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*run slowly")]


def network(x):
    larger = F.interpolate(x, scale_factor=1.5, mode="bilinear")
    return F.adaptive_avg_pool2d(F.avg_pool2d(larger.sin(), 2), 1)


def assert_same(layer, plain, x):
    pairs = zip(result_and_gradient(layer, x), result_and_gradient(plain, x), strict=True)
    for actual, expected in pairs:
        assert actual.dtype == expected.dtype
        assert_close(actual, expected)


@every_layer
def test_compile_forward_and_backward(dims, layer):
    compiler = Compiler()
    with use_kernels() as calls:
        actual = result_and_gradient(compiler(layer), data(dims))
    for found, expected in zip(actual, result_and_gradient(layer, data(dims)), strict=True):
        assert_close(found, expected)
    forward, backward = compiler.graphs
    assert ours(forward) and ours(backward) and not theirs(forward + backward)
    assert (calls.taken.total(), calls.left.total()) == (1, 0)


@every_layer
@pytest.mark.parametrize("strict", [False, True])
def test_export(dims, layer, strict):
    with use_kernels() as calls:
        program = torch.export.export(Module(layer), (data(dims),), strict=strict)
    assert ours(program.graph_module.code) and not theirs(program.graph_module.code)
    # torch 2.9's strict export traces a built-in layer twice.
    assert calls.taken.total() in ((1, 2) if strict else (1,)) and not calls.left
    assert_same(program.module(), layer, data(dims))


def test_an_exported_size_stays_symbolic():
    height = {2: torch.export.Dim.DYNAMIC}
    with use_kernels():
        program = torch.export.export(Module(network), (data(),), dynamic_shapes=(height,))
    assert len(ours(program.graph_module.code)) == 3
    assert_same(program.module(), network, data().repeat(1, 1, 3, 1))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_batch_needs_no_upper_bound(strict):
    def model(x):
        warped = F.grid_sample(x, x[..., :2], align_corners=False)
        return functional.gather(network(F.max_pool2d(warped, 3, 1, 1)), [1, 0], dim=1)

    batch = {0: torch.export.Dim("batch")}
    with use_kernels() as calls:
        program = torch.export.export(
            Module(model), (data(),), dynamic_shapes=(batch,), strict=strict
        )
    assert calls.taken.total() == 5
    assert_same(program.module(), model, data().repeat(3, 1, 1, 1))


@pytest.mark.parametrize("dynamic", [None, True])
@torch._dynamo.config.patch(automatic_dynamic_shapes=True)  # which torch-xla turns off
def test_compile_as_shapes_change(dynamic):
    compiler = Compiler()
    compiled = compiler(
        nn.Sequential(nn.Upsample(scale_factor=1.5), Module(network)), dynamic=dynamic
    )
    for side in range(6, 14):
        x = torch.randn(2, 3, side, side + 5)
        with use_kernels():
            actual = compiled(x)
        assert_close(actual, network(F.interpolate(x, scale_factor=1.5)))
    assert set(compiler.ours()) == {4} and len(compiler.graphs) <= 4


def test_compile_as_arguments_change():
    def resize(x, scale, kernel):
        return F.avg_pool2d(F.interpolate(x, scale_factor=scale, mode="bilinear"), kernel)

    compiler = Compiler()
    for arguments in [(1.5, 2), (2.5, 3), (0.8, 4)]:
        with use_kernels():
            actual = compiler(resize)(data(), *arguments)
        assert_close(actual, resize(data(), *arguments))
    assert set(compiler.ours()) == {2}


@pytest.mark.parametrize("first_inside", [False, True])
def test_a_function_has_one_graph_inside_blocks_and_one_outside(first_inside):
    compiler = Compiler()
    compiled = compiler(network)
    for inside in 3 * [first_inside, not first_inside]:
        with use_kernels() if inside else warnings.catch_warnings():
            compiled(data())
    assert compiler.ours() == ([3, 0] if first_inside else [0, 3])


def test_assume_finite_has_a_graph_of_its_own():
    compiler = Compiler()
    for assume_finite in (False, True):
        with use_kernels(assume_finite=assume_finite):
            result_and_gradient(compiler(nn.Upsample(9, mode="bilinear")), data())
    flags = [bool(re.search(r"nki_samples.*False, True\);", code)) for code in compiler.graphs]
    assert flags == [False, False, True, True]


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_other_back_ends(backend):
    torch.compiler.reset()
    compiled = torch.compile(network, backend=backend, fullgraph=True)
    with use_kernels(), torch.profiler.profile() as profile:
        actual = result_and_gradient(compiled, data())
    for found, expected in zip(actual, result_and_gradient(network, data()), strict=True):
        assert_close(found, expected)
    assert sum(event.name == "nki_samples::resample" for event in profile.events()) >= 6


def test_graph_breaks_count_each_call_once():
    def inner(x):
        x = F.avg_pool2d(x, 2)
        torch._dynamo.graph_break()
        return F.interpolate(x, size=5)

    compiler = Compiler()
    with use_kernels() as calls:
        compiler(lambda x: inner(F.interpolate(x, size=8)) + 1, fullgraph=False)(data())
    assert calls.taken == {"interpolate": 2, "avg_pool2d": 1}
    assert sum(compiler.ours()) == 3


def test_a_size_that_depends_on_data_goes_to_pytorch():
    def resize(x, size):
        return F.interpolate(F.interpolate(x, (torch.tensor(3), 4)), (size[0], size[1]))

    size = torch.tensor([7, 9])
    with torch._dynamo.config.patch(capture_scalar_outputs=True), use_kernels() as calls:
        with pytest.warns(match="to PyTorch.*data-dependent"):
            actual = Compiler()(resize)(data(), size)
    assert_close(actual, resize(data(), size))
    assert (calls.taken.total(), calls.left.total()) == (1, 1)


@pytest.mark.parametrize(
    "layer", [nn.AvgPool3d(2), nn.Upsample(4, mode="trilinear"), nn.AdaptiveAvgPool3d(1)], ids=str
)
@pytest.mark.parametrize("export", [False, True])
def test_autocast_and_layout_are_pytorchs(layer, export):
    x = data(3).bfloat16().contiguous(memory_format=torch.channels_last_3d)
    model = Module(torch.autocast("cpu", torch.bfloat16)(layer.forward))
    with use_kernels() as calls:
        actual = (torch.export.export(model, (x,)).module() if export else Compiler()(model))(x)
    expected = model(x)
    assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride())
    assert calls.taken.total() == 1


def test_activation_checkpointing():
    compiler = Compiler()
    compiled = compiler(lambda x: checkpoint(network, x, use_reentrant=False))
    with use_kernels():
        actual = result_and_gradient(compiled, data())
    for found, expected in zip(actual, result_and_gradient(network, data()), strict=True):
        assert_close(found, expected)
    assert not theirs("".join(compiler.graphs))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_compiled_code_reruns_the_same_graph(reentrant):
    compiler = Compiler()
    compiled = compiler(network)
    with use_kernels():
        actual = result_and_gradient(
            lambda x: checkpoint(compiled, x, use_reentrant=reentrant), data()
        )
    assert_close(actual[1], result_and_gradient(network, data())[1])
    assert set(compiler.ours()) == {3}


def test_a_checkpoint_around_compiled_code_reruns_it_after_the_block():
    compiler, x = Compiler(), data().requires_grad_()
    with use_kernels():
        result = checkpoint(compiler(network), x, use_reentrant=False)
    result.backward(random_like(result))
    assert_close(x.grad, result_and_gradient(network, x)[1])
    assert compiler.ours() == [3, 3]


def test_a_view_of_a_tensor_that_was_updated():
    def function(x):
        view = (whole := x.sin())[:1]
        whole += 1
        return F.avg_pool2d(view, 2)

    with use_kernels():
        assert_same(Compiler()(function), function, data())


def test_pooling_within_another_function_is_listed():
    with use_kernels() as calls:
        torch.export.export(nn.LPPool2d(2, 2), (data(),))
    assert not calls.taken and [name for name, _ in calls.left] == ["lp_pool2d"]


def test_assume_finite_reaches_max_pooling():
    with use_kernels(assume_finite=True):
        program = torch.export.export(nn.MaxPool2d(2), (data(),))
    assert re.search(r"nki_samples.max_pool.*False, True\)", program.graph_module.code)


def test_compile_a_gradient():
    gradient = torch.func.grad(lambda x: network(x).square().sum())
    compiler = Compiler()
    with use_kernels():
        actual = compiler(gradient)(data())
    assert_close(actual, gradient(data()))
    assert compiler.ours() == [6]


class Picture(torch.Tensor):
    pass


@pytest.mark.parametrize("export", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_what_the_kernels_cannot_take_goes_to_pytorch_with_one_warning(dtype, export):
    x = data().mul(50).abs().to(getattr(torch, dtype))
    model = nn.Sequential(nn.Upsample(9), nn.Upsample(4))
    with use_kernels() as calls, pytest.warns(match=f"to PyTorch.*got {dtype}") as caught:
        traced = torch.export.export(model, (x,)).module() if export else Compiler()(model)
        actual = None if export else traced(x)
    assert torch.equal(traced(x) if export else actual, model(x))
    assert sum("to PyTorch" in str(warning.message) for warning in caught) == 1
    assert (calls.taken.total(), calls.left.total()) == (0, 2)


def test_a_tensor_subclass_keeps_its_type():
    torch.compiler.reset()
    with use_kernels(), pytest.warns(match="got Picture"):
        actual = torch.compile(network, backend="eager")(data().as_subclass(Picture))
    assert type(actual) is Picture
    assert_close(actual, network(data()))


def test_an_invalid_call_gets_pytorchs_own_error():
    with use_kernels(), pytest.raises(RuntimeError, match="pad should be at most half"):
        torch.export.export(nn.AvgPool2d(2, padding=2), (data(),))
