"""Notes the calls that `use_kernels(indexing=True)` takes, and the module that makes each."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from nki_samples._drop_in.estimate.notes import Notes
from nki_samples._drop_in.pytorch.block import taking_calls
from nki_samples._drop_in.pytorch.eager import Options


@contextmanager
def noting(notes: Notes) -> Iterator[None]:
    names: dict[torch.nn.Module, str] = {}

    def enter(module: torch.nn.Module, _: Any) -> None:
        if module not in names:
            for path, part in module.named_modules():
                names.setdefault(part, path.replace("_orig_mod.", "") or type(module).__name__)
        notes.modules.append(names[module])

    def leave(*_: Any) -> None:
        notes.modules.pop()

    with (
        torch.compiler.set_stance("force_eager"),  # A compiled model would hide its calls.
        register_module_forward_pre_hook(enter),
        register_module_forward_hook(leave, always_call=True),
        # On a device, autograd's own thread would not be observed.
        torch.autograd.set_multithreading_enabled(False),
        taking_calls(notes, Options(indexing=True)),
    ):
        yield
