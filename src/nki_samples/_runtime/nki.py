"""The one place that picks AWS's nki or the emulator. Importing it fixes the back end."""

from typing import TYPE_CHECKING, Any

from nki_samples._runtime.backend import fix_backend, nki_release

__all__ = ["Tensor", "nisa", "nki", "nki_release", "nl"]

if TYPE_CHECKING or fix_backend() == "emulator":  # mypy checks kernels by its signatures.
    from nki_samples.emulator._sdk import Tensor, nisa, nki, nl
else:
    import nki
    import nki.isa as nisa
    import nki.language as nl

    Tensor = Any  # AWS's tensor class has moved between releases
