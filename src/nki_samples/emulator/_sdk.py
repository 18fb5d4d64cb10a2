"""What stands in for AWS's SDK, and how it is put where other people's kernels look for that."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from nki_samples.emulator import _isa as nisa
from nki_samples.emulator import _language as nl
from nki_samples.emulator import _nki as nki
from nki_samples.emulator._errors import missing_names
from nki_samples.emulator._numbers import NUMPY
from nki_samples.emulator._tensor import Tensor

_COLLECTIVES = """ReplicaGroup all_gather all_gather_v all_reduce all_to_all all_to_all_v
collective_permute collective_permute_implicit
collective_permute_implicit_current_processing_rank_id collective_permute_implicit_reduce
rank_id reduce_scatter"""


def install() -> None:
    """Make `nki`, with `nki.isa`, `nki.language` and its other modules, import the emulator.

    Call it before importing a kernel. It raises `RuntimeError` if another `nki` is imported.
    """
    if (present := sys.modules.get("nki")) is not None:
        if getattr(present, "jit", None) is nki.jit:
            return
        raise RuntimeError(
            f"install() must come before any import of the real nki, got {present!r} already "
            "imported; the emulator does not shadow it"
        )
    collective = missing_names("nki.collectives", _COLLECTIVES)
    children = {
        "isa": nisa,
        "language": nl,
        "typing": _module("nki.typing", tensor=Tensor, mutable_tensor=Tensor),
        "dtype": _module("nki.dtype", bool_=nl.bool_, **{name: name for name in NUMPY}),
        "collectives": _module("nki.collectives", __getattr__=collective),
    }
    sys.modules["nki"] = _module("nki", **children, jit=nki.jit, simulate=nki.simulate)
    sys.modules.update({f"nki.{name}": child for name, child in children.items()})
    sys.modules["nki.isa.constants"] = nisa.constants


def _module(name: str, **content: object) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(content)
    return module
