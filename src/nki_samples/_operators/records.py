"""A record is a NamedTuple of an operator's constants, which PyTorch cannot take whole."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any


def flattened(record: Any, optional: Collection[str] = ()) -> Callable[..., Callable[..., Any]]:
    """For a method that takes a `record`: callers pass its fields, and its signature has them.

    Only the `optional` ones keep their defaults there.
    """
    fields = [
        field if field.name in optional else field.replace(default=field.empty)
        for field in inspect.signature(record).parameters.values()
    ]

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(method)
        parameters = list(signature.parameters.values())
        start = [parameter.annotation for parameter in parameters].index(record)
        end = start + len(fields)
        parameters[start : start + 1] = fields

        @wraps(method)
        def call(*arguments: Any) -> Any:
            return method(*arguments[:start], record(*arguments[start:end]), *arguments[end:])

        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return call

    return decorate
