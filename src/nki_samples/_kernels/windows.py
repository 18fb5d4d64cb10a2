"""The integer arithmetic that the kernels' loops rest on."""

from nki_samples._kernels.intervals import even_limit, share
from nki_samples._kernels.rules import ceil_div, product

__all__ = ["ceil_div", "even_limit", "product", "share"]
