"""Imports point one way: down the package's layers, and never in a circle."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT

# Each part of the package may import only from the parts after it.
LAYERS = """
    __main__ tutorials _cli _drop_in functional torch_ops _frameworks _operators
    _kernels _runtime emulator _host _reference
""".split()
SOURCE = ROOT / "src/nki_samples"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
    if path != SOURCE / "__init__.py"  # which loads each public name on first use
}


def names_imported(nodes):
    """Every dotted name, those given to `import_module` included."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports must be absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(
            r"nki_samples\.[\w.]+", str(node.value)
        ):
            yield node.value


def modules_imported(nodes):
    ours = [
        name.partition(".")[2] for name in names_imported(nodes) if name.startswith("nki_samples.")
    ]
    return {name if name in FILES else name.rpartition(".")[0] for name in ours} & FILES.keys()


TREES = {module: ast.parse(path.read_text()) for module, path in FILES.items()}
IMPORTS = {module: modules_imported(ast.walk(tree)) for module, tree in TREES.items()}


def part(module):
    return module.partition(".")[0]


def imports_from_outside(layer):
    """Pairs of a module in the layer, and a module of another that it imports."""
    inside = [module for module in FILES if part(module) == layer]
    return {
        (module, other) for module in inside for other in IMPORTS[module] if part(other) != layer
    }


def test_every_part_has_its_layer():
    assert set(map(part, FILES)) == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    above = LAYERS[: LAYERS.index(layer)]
    assert not {pair for pair in imports_from_outside(layer) if part(pair[1]) in above}


@pytest.mark.parametrize("layer", LAYERS)
def test_no_circle_within_a_layer(layer):
    graph = {module: IMPORTS[module] for module in FILES if part(module) == layer}
    TopologicalSorter(graph).prepare()  # raises CycleError, which lists the circle


def test_kernels_reach_nki_through_one_module():
    assert {other for _, other in imports_from_outside("_kernels")} == {"_runtime.nki"}


def test_what_runs_on_a_device_reaches_the_emulator_through_one_module():
    pairs = {pair for layer in LAYERS if layer != "_cli" for pair in imports_from_outside(layer)}
    assert {module for module, other in pairs if part(other) == "emulator"} == {
        "_runtime.nki",
        "_drop_in.estimate.model",  # in another process, where the kernels are bound to AWS's nki
    }


def test_references_import_numpy_alone():
    assert not imports_from_outside("_reference")
    trees = [tree for module, tree in TREES.items() if part(module) == "_reference"]
    packages = {part(name) for tree in trees for name in names_imported(ast.walk(tree))}
    assert not packages & {"torch", "jax"}


def test_a_name_means_one_class():
    classes = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in classes.items() if count > 1] == []
