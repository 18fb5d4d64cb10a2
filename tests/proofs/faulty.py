"""The faults that were reported upstream, planted in our trip count. CrossHair must find both."""

import ast
import inspect

from nki_samples._kernels import interpolate


def _without_its_branch(function):
    module = ast.parse(inspect.getsource(function))
    branch, formula = module.body[0].body
    assert isinstance(branch, ast.If)
    module.body[0].body = [formula]
    names = dict(function.__globals__)
    exec(compile(module, "<planted>", "exec"), names)
    return names[function.__name__]


without_the_single_window = _without_its_branch(interpolate.window_count)


def any_chunk_can_be_counted(length: int, chunk: int) -> bool:
    """Without the kernels' assert that a chunk has two sources.

    pre: length >= 2 and chunk >= 1
    post: _
    """
    return interpolate.window_count(length, chunk) >= 1


def any_length_takes_a_trip(length: int, chunk: int) -> bool:
    """
    pre: length >= 1 and chunk >= 2
    post: _
    """
    return without_the_single_window(length, chunk) >= 1
