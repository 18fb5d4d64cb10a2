"""What an operator needs on torch-xla, whose tensors rely on PyTorch's functionalization.

That layer turns views and updates in place into copies, which are all that XLA has.
"""

from collections.abc import Callable
from typing import Any

import torch

from nki_samples._frameworks.torch_state import map_tensors
from nki_samples._host.arrays import copy
from nki_samples._host.torch_private import XLA
from nki_samples._operators.base import Array, Operator, Spec
from nki_samples._operators.indexing.rows import SCATTER_IN_PLACE


def functionalized(run: Callable[..., Any], *arguments: Any) -> Any:
    """Call `run` on ordinary XLA tensors. An operator gets bare ones, whose views are wrong."""
    private, key = XLA.names, torch.DispatchKey.Functionalize
    with private.excluding_key(key, False):
        if not private.tensor_keys(torch.empty(0, device="xla")).has(key):
            return run(*arguments)  # XLA_DISABLE_FUNCTIONALIZATION=1 gives XLA views of its own.
        results = run(*map_tensors(private.to_functional, arguments))
        # A clone, which costs XLA nothing, has any update that a view has yet to catch up with.
        return map_tensors(lambda result: private.from_functional(result.clone()), results)


class ScatterReturned(Operator):
    """`scatter_` as an operator that returns the updated table, for the caller to assign.

    Functionalization refuses one that updates an argument. XLA copies nothing for either step.
    """

    name = "scatter_returned"

    def run(self, table: Array, rows: Array, values: Array, op: str, unique: bool) -> Array:
        table = copy(table)
        SCATTER_IN_PLACE.run(table, rows, values, op, unique)
        return table

    def results(self, table: Array, *_: Any) -> Spec:
        return Spec(table.shape, table.dtype)


SCATTER_RETURNED = ScatterReturned()
