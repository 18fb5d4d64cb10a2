"""Plans any operator that works an axis at a time, on the Vector and Scalar engines.

A `Band` says which sources make each output, and its `Outline` finds the runs in that. A `Way` is
those runs with a form of instructions. `planner.py` chooses the ways and the tiles of one launch,
and `splits.py` the launches of a call. An operator's `Arithmetic` says what is its own.
"""
