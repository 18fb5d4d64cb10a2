"""Every name that we need and torch does not promise to keep, grouped by what is lost without it.

A group loads when it is first needed. So eager code needs none of the compilers' names.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import torch


@dataclass
class PrivateNames:
    loss: str
    remedy: str
    paths: dict[str, str]  # by our name for each

    @cached_property
    def names(self) -> SimpleNamespace:
        try:
            found = {name: resolve_name(path) for name, path in self.paths.items()}
        except (ImportError, AttributeError) as missing:
            message = f"{self.loss} with torch {torch.__version__}: {missing}; {self.remedy}"
            raise ImportError(message) from missing
        return SimpleNamespace(**found)

    def names_or_warn(self) -> SimpleNamespace | None:
        try:
            return self.names
        except ImportError as error:
            warnings.warn(str(error), stacklevel=1)
            return None


SHORTCUT = PrivateNames(
    "nki_samples cannot skip PyTorch's dispatcher",
    "each call takes longer on the host",
    {
        "tensor_keys": "torch._C._dispatch_keys",
        "thread_keys": "torch._C._dispatch_tls_local_include_set",
        "is_profiling": "torch.autograd._profiler_enabled",
        "dual_level": "torch.autograd.forward_ad._current_level",
    },
)

TRACES = PrivateNames(
    "nki_samples cannot check the indices in a tensor",
    "install an earlier torch",
    {"is_fake": "torch._subclasses.fake_tensor.is_fake"},
)

XLA = PrivateNames(
    "nki_samples cannot take torch-xla's tensors",
    "install torch 2.9",
    {
        "tensor_keys": SHORTCUT.paths["tensor_keys"],
        "excluding_key": "torch._C._SetExcludeDispatchKeyGuard",
        "to_functional": "torch._to_functional_tensor",
        "from_functional": "torch._from_functional_tensor",
    },
)

EAGER = PrivateNames(
    "use_kernels() can take neither eager nor compiled calls",
    "call nki_samples.functional instead, or install an earlier torch",
    {
        "DispatchMode": "torch.utils._python_dispatch.TorchDispatchMode",
        "dispatch_modes": "torch.utils._python_dispatch._get_current_dispatch_mode_stack",
        "pop_dispatch_mode": "torch._C._pop_torch_dispatch_stack",
        "push_dispatch_mode": "torch._C._push_on_torch_dispatch_stack",
        "without_function_modes": "torch._C.DisableTorchFunction",
        "running_node": "torch._C._current_autograd_node",
        # A block replaces these while it is open.
        "run_backward": "torch.autograd._engine_run_backward",
        "checkpoint": "torch.utils.checkpoint._CheckpointFrame",
        "nearest": "torch._C._nn.upsample_nearest2d",
    },
)

COMPILERS = PrivateNames(
    "use_kernels() cannot take compiled or exported calls",
    "it still takes eager ones",
    {
        "skip_code": "torch._dynamo.eval_frame.skip_code",
        "without_side_effect": (
            "torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer"
        ),
        "dynamo_state": "torch._dynamo.symbolic_convert.tls",
        "add_finalizer": "torch._dynamo.output_graph.OutputGraph.add_graph_finalizer",
        "unrecorded": "torch.fx.experimental.proxy_tensor.disable_proxy_modes_tracing",
        "DependsOnData": "torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode",
    },
)
if torch.__version__ < "2.10":
    COMPILERS.paths["build_guards"] = "torch._dynamo.convert_frame.CheckFunctionManager"

#: The package that calls compiled graphs. Should it move, `calls` would list their operators twice.
RUNS_GRAPHS = "torch._functorch._aot_autograd"


def replace(path: str, value: Any) -> None:
    """Give a dotted name another value."""
    owner, _, name = path.rpartition(".")
    setattr(resolve_name(owner), name, value)


def in_dual_level() -> bool:
    """`SHORTCUT` finds this variable, but cannot follow its value."""
    return torch.autograd.forward_ad._current_level >= 0


def assert_in_graph(condition: torch.Tensor, message: str) -> None:
    """Only an export calls this, and Dynamo cannot trace the loading of a group."""
    torch._assert_async(condition, message)
