"""Arithmetic and rules that need no NKI. Kernels assert a `_problem`; `functional` raises it."""


def ceil_div(length: int, step: int) -> int:
    return length // step + min(length % step, 1)


def product(counts: list[int] | tuple[int, ...]) -> int:
    total = 1
    for count in counts:
        total *= count
    return total


def size_problem(name: str, shape: tuple[int, ...], itemsize: int) -> str:
    """DMA offsets have 32 bits, so a tensor stays under 4 GiB. Only the host passes bytes."""
    # The compiler's integers have 32 bits too: divide the limit, never multiply the shape.
    room = (2**30 - 1) * (4 // itemsize) + (4 // itemsize - 1)
    for length in shape:
        room = room // max(length, 1)
    if room == 0 and 0 not in shape:
        return f"{name} must be smaller than 4 GiB, got shape {shape} of {itemsize}-byte elements"
    return ""
