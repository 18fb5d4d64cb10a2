"""The cases of `check` reach every kernel and instruction, so that `--compile-only` misses none.

A failure lists the lines that need a case in `_cli/cases/`.
"""

import ast
import os
from unittest.mock import patch

import pytest

from nki_samples._cli.check.cli import all_cases
from nki_samples._runtime.backend import Target
from nki_samples.emulator._trace import recording
from tests.support import ROOT

pytestmark = pytest.mark.emulator

KERNELS = ROOT / "src/nki_samples/_kernels"
# What the GitHub workflow compiles for.
TARGETS = [Target("trn1", 1), Target("trn2", 2), Target("trn3", 2)]


@pytest.fixture(scope="module")
def reached():
    """The names of the kernels launched, and the file and line of each instruction issued."""
    kernels, lines = set(), set()
    for target in TARGETS:
        for case in all_cases():
            with patch.dict(os.environ, target.variables()), recording() as made:
                case.call(*case.inputs())
            assert made, f"{case.name} launches nothing"
            kernels.update(launch.kernel for launch in made)
            traces = [trace for launch in made for trace in launch.cores]
            lines.update((step.file, step.line) for trace in traces for step in trace)
    return kernels, {(file.rpartition("_kernels")[2][1:], line) for file, line in lines}


def is_kernel(node):
    return "nki.jit" in map(ast.unparse, getattr(node, "decorator_list", []))


def is_instruction(node):
    name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    return name.startswith("nisa.") and not name.startswith("nisa.get_")


@pytest.mark.parametrize(
    "file", sorted(str(path.relative_to(KERNELS)) for path in KERNELS.rglob("[!_]*.py"))
)
def test_every_kernel_and_instruction(reached, file):
    kernels, lines = reached
    nodes = list(ast.walk(ast.parse((KERNELS / file).read_text())))
    missed = [node.name for node in filter(is_kernel, nodes) if node.name not in kernels]
    missed += [n.lineno for n in filter(is_instruction, nodes) if (file, n.lineno) not in lines]
    assert not missed, f"no case of check reaches these kernels or lines of {file}: {missed}"
