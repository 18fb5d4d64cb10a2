"""Launch the kernels that share a gradient among ties, on arrays of one shape."""

from nki_samples._operators.indexing.run import equal, weigh

__all__ = ["equal", "weigh"]
