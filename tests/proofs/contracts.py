"""What CrossHair proves of the functions that the kernels call, for all integers.

Each function states its preconditions and returns whether its claim holds. An exception, such as
a division by zero, refutes it too.
"""

from nki_samples._kernels.intervals import even_limit, share
from nki_samples._kernels.rules import ceil_div


def ceil_div_rounds_up(length: int, step: int) -> bool:
    """
    pre: length >= 0 and step >= 1
    post: _
    """
    return 0 <= ceil_div(length, step) * step - length < step


def an_even_limit_is_within_the_limit(length: int, limit: int) -> bool:
    """
    pre: length >= 1 and limit >= 1
    post: _
    """
    return 1 <= even_limit(length, limit) <= limit


def the_first_share_starts_at_zero_and_the_last_ends(length: int, parts: int) -> bool:
    """
    pre: length >= 0 and parts >= 1
    post: _
    """
    return share(length, parts, 0)[0] == 0 and share(length, parts, parts - 1)[1] == length


def each_share_starts_where_the_last_ended(length: int, parts: int, index: int) -> bool:
    """
    pre: length >= 0 and 1 <= index < parts
    post: _
    """
    start, stop = share(length, parts, index)
    return share(length, parts, index - 1)[1] == start <= stop
