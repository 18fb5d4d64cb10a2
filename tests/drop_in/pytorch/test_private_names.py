"""What a user is told when torch lacks one of the private names that we need."""

import ast
import re

import pytest

from tests.support import ROOT

SOURCE = ROOT / "src/nki_samples"
PRIVATE = re.compile(r"(torch|sys.modules\['torch'\])[\w.]*\._[^_]")


def private_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    dotted = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]
    dotted += [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            dotted += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in dotted if PRIVATE.match(name)]


def test_one_file_holds_them_all():
    holders = [path.name for path in SOURCE.rglob("*.py") if private_names(path)]
    assert holders == ["torch_private.py"]


@pytest.mark.slow
def test_eager_mode_needs_no_dynamo(machine):
    program = """
        import sys
        sys.modules["torch._dynamo"] = None
        import torch, nki_samples
        x = torch.ones(2, 1, 4, 4, requires_grad=True)
        model = torch.nn.Sequential(torch.nn.Upsample(8), torch.nn.MaxPool2d(2))
        nki_samples.functional.avg_pool2d(x, 2).sum().backward()
        with nki_samples.use_kernels(indexing=True) as calls:
            model(x)[torch.tensor([1])].sum().backward()
        print(x.grad.sum().item(), calls.taken.total())
    """
    assert machine.output(program) == "24.0 6"


@pytest.mark.slow
def test_dynamo_may_first_meet_us_after_a_graph_break(machine):
    """In a backward pass of eager code, and in an operator that no function mode sees."""
    program = """
        import torch, nki_samples
        graphs, x = [], torch.ones(1, 1, 4, 4, requires_grad=True)
        compiled = torch.compile(backend=lambda graph, _: graphs.append(graph.code) or graph)
        loss = nki_samples.functional.avg_pool2d(x, 2).sum()
        compiled(lambda: loss.backward())()
        scripted = torch.jit.trace(torch.nn.AvgPool2d(2), x)
        untraced = torch.compiler.disable(lambda: scripted(x), recursive=False)
        with nki_samples.use_kernels() as calls:
            result = compiled(lambda: untraced())()
        print(x.grad.sum().item(), result.sum().item(), calls, len(graphs))
    """
    assert machine.output(program) == "4.0 4.0 avg_pool2d: 1 taken 1"


@pytest.mark.slow
def test_without_a_name_of_the_shortcuts_only_time_is_lost(machine):
    program = """
        import warnings, torch, torch._dynamo, nki_samples
        del torch.autograd._profiler_enabled
        with warnings.catch_warnings(record=True) as caught:
            print(nki_samples.functional.avg_pool2d(torch.ones(1, 1, 2, 2), 2).item())
        print(*[each.message for each in caught])
    """
    result, message = machine.output(program).splitlines()
    assert result == "1.0" and "_profiler_enabled" in message
    assert message.startswith("nki_samples cannot skip PyTorch's dispatcher with torch")


@pytest.mark.slow
def test_without_a_name_of_dynamos_only_compiled_calls_are_lost(machine):
    program = """
        import warnings, torch, torch._dynamo, nki_samples
        del torch._dynamo.eval_frame.skip_code
        pool, x = torch.nn.AvgPool2d(2), torch.ones(1, 1, 4, 4)
        with nki_samples.use_kernels() as calls, warnings.catch_warnings(record=True) as caught:
            pool(x)
            print(calls, any("use_kernels" in str(each.message) for each in caught))
            program = torch.export.export(pool, (x,))
            torch.compile(pool, backend="aot_eager", fullgraph=True)(x)
            print(calls, "nki_samples" in program.graph_module.code)
        print(*[each.message for each in caught if "use_kernels" in str(each.message)])
    """
    eager, exported, message = machine.output(program).splitlines()
    assert (eager, exported) == ("avg_pool2d: 1 taken False", "avg_pool2d: 1 taken False")
    assert message.startswith("use_kernels() cannot take compiled or exported calls with torch")
    assert "skip_code" in message and message.endswith("still takes eager ones")


@pytest.mark.slow
def test_without_a_name_of_eager_modes_functional_remains(machine):
    program = """
        import torch, nki_samples
        del torch._C._current_autograd_node
        print(nki_samples.functional.avg_pool2d(torch.ones(1, 1, 2, 2), 2).item())
        try:
            nki_samples.use_kernels()
        except ImportError as error:
            print(error)
    """
    result, message = machine.output(program).splitlines()
    assert result == "1.0" and "_current_autograd_node" in message
    assert message.startswith("use_kernels() can take neither eager nor compiled calls with torch")
